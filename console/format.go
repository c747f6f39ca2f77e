package console

import (
	"math"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

func number(n int64) string { return humanize.Comma(n) }

func size(bytes int) string { return humanize.IBytes(uint64(bytes)) }

func plural(n int64, noun string) string {
	return number(n) + " " + english.PluralWord(int(n), noun, "")
}

// compact shortens a count for a tight place: 12,345 becomes "12.3k".
func compact(n int64) string {
	if n < 10_000 {
		return number(n)
	}
	return strings.ReplaceAll(humanize.SIWithDigits(float64(n), 1, ""), " ", "")
}

// decimal keeps fractions only where they matter.
func decimal(v float64) string {
	switch {
	case math.Abs(v) >= 10:
		return compact(int64(math.Round(v)))
	case math.Abs(v) >= 0.1:
		return humanize.Ftoa(math.Round(v*10) / 10)
	}
	return strconv.FormatFloat(v, 'g', 1, 64)
}

func rate(perSecond float64) string { return decimal(perSecond) + "/s" }

func percent(share float64) string { return decimal(share*100) + "%" }

// span gives a duration in the one unit that suits it.
func span(d time.Duration) string {
	const day = 24 * time.Hour
	in := func(unit time.Duration, name string) string {
		return decimal(float64(d)/float64(unit)) + "\u00a0" + name
	}
	switch {
	case d <= 0:
		return "0"
	case d < time.Millisecond:
		return in(time.Microsecond, "µs")
	case d < time.Second:
		return in(time.Millisecond, "ms")
	case d < time.Minute:
		return in(time.Second, "s")
	case d < time.Hour:
		return in(time.Minute, "min")
	case d < 2*day:
		return in(time.Hour, "h")
	}
	return in(day, "days")
}

func relative(t time.Time) string {
	d := time.Since(t).Round(time.Second)
	if d.Abs() > time.Minute {
		d = d.Round(time.Minute)
	}
	switch {
	case d > 0:
		return span(d) + " ago"
	case d < 0:
		return "in " + span(-d)
	}
	return "just now"
}

func instant(t time.Time) string { return t.UTC().Format("2006-01-02 15:04:05.000 UTC") }

// clip cuts text to at most limit characters, of which the last is then an ellipsis.
func clip(limit int, text string) string {
	count := 0
	for i := range text {
		if count++; count == limit {
			if _, width := utf8.DecodeRuneInString(text[i:]); i+width < len(text) {
				return text[:i] + "…"
			}
		}
	}
	return text
}
