// Package input reads what people type, so that the command, the console and the environment all read it alike.
//
// The error of a function that reads one value begins "it takes". It names neither the field nor the text, which the
// caller adds in its own way.
package input

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// Duration reads a duration of 0 or more, in Go's units and also in days (d) and weeks (w). Empty text is an error.
func Duration(text string) (time.Duration, error) {
	d, err := str2duration.ParseDuration(text)
	if err != nil || d < 0 {
		return 0, errors.New("it takes a duration such as 500ms, 30s, 1h30m or 7d")
	}
	return d, nil
}

var timeLayouts = []string{time.RFC3339, "2006-01-02T15:04Z07:00", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly}

// Time reads a date, or a date and a time with a "T" or a space between them. One that names no zone is in zone.
func Time(text string, zone *time.Location) (time.Time, error) {
	for _, layout := range timeLayouts {
		if t, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), zone); err == nil {
			return t, nil
		}
	}
	return time.Time{}, errors.New(`it takes a time such as 2030-01-31T09:00:00Z, or a local one such as "2030-01-31 09:00"`)
}

// Since reads a moment in the past: a Duration before now, or a Time in now's zone.
func Since(text string, now time.Time) (time.Time, error) {
	if ago, err := Duration(text); err == nil {
		return now.Add(-ago), nil
	}
	since, err := Time(text, now.Location())
	if err != nil {
		return since, fmt.Errorf("%w, or how long ago, such as 2h", err)
	}
	return since, nil
}

// Timestamp gives what Time reads, and "" for the zero time. Unlike Time.MarshalJSON it takes any year.
func Timestamp(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339Nano)
}
