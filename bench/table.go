package main

import (
	"fmt"
	"io"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// table is a section with its results.
type table struct {
	section
	lines []line
}

// line is a row with its results.
type line struct {
	row
	cells []*cell
}

// cell is what one entrant did in one row.
type cell struct {
	entrant
	messages int
	samples  map[metric][]float64
	err      error
}

func (l line) cell(label string) *cell {
	if i := slices.IndexFunc(l.cells, func(c *cell) bool { return c.label == label }); i >= 0 {
		return l.cells[i]
	}
	return nil
}

// median has no value for an entrant that did not run, or failed in any round.
func (l line) median(label string, m metric) (value float64, ok bool) {
	c := l.cell(label)
	if c == nil || c.err != nil || len(c.samples[m]) == 0 {
		return 0, false
	}
	return quantile(c.samples[m], 0.5), true
}

func (t table) failures() (errs []error) {
	for _, l := range t.lines {
		for _, c := range l.cells {
			if c.err != nil {
				errs = append(errs, fmt.Errorf("%s, %s: %w", l.name, c.label, c.err))
			}
		}
	}
	return errs
}

func writePreamble(out io.Writer, o options) {
	fmt.Fprintf(out, "%s on %s/%s, %d cores, scale %v. A ratio in brackets is the row's first figure divided by that one.\n",
		runtime.Version(), runtime.GOOS, runtime.GOARCH, runtime.NumCPU(), o.scale)
}

func (t table) writeMarkdown(out io.Writer) {
	var labels []string
	for _, l := range t.lines {
		for _, c := range l.cells {
			if !slices.Contains(labels, c.label) {
				labels = append(labels, c.label)
			}
		}
	}
	method := fmt.Sprintf("Medians of %d rounds.", t.rounds)
	if t.rounds == 1 {
		method = "One round."
	}
	fmt.Fprintf(out, "\n## %s\n\n%s\n\n", t.title, strings.TrimSpace(method+" "+t.note))
	fmt.Fprintf(out, "| row | unit | %s | goals |\n|---|---|%s---|\n", strings.Join(labels, " | "), strings.Repeat("--:|", len(labels)))
	for _, l := range t.lines {
		for _, m := range l.metrics {
			fields := []string{l.name, string(m)}
			for _, label := range labels {
				fields = append(fields, l.describe(label, m))
			}
			fmt.Fprintf(out, "| %s | %s |\n", strings.Join(fields, " | "), strings.Join(l.verdicts(m), "; "))
		}
	}
}

func (l line) describe(label string, m metric) string {
	if c := l.cell(label); c != nil && c.err != nil {
		return "**failed**"
	}
	value, ok := l.median(label, m)
	if !ok {
		return ""
	}
	if first, ok := l.median(l.cells[0].label, m); ok && label != l.cells[0].label && value != 0 {
		return fmt.Sprintf("%s (%sx)", figure(value), figure(first/value))
	}
	return figure(value)
}

// verdicts leaves out the goals whose entrants have no figure.
func (l line) verdicts(m metric) (verdicts []string) {
	for _, g := range l.goals {
		value, ok := l.median(g.of, m)
		if g.metric != m || !ok {
			continue
		}
		text, unit := figure(value), ""
		if g.beside != "" {
			other, ok := l.median(g.beside, m)
			if !ok {
				continue
			}
			value, unit = value/other, "x"
			text = figure(value) + "x " + g.beside
		}
		if g.of != l.cells[0].label {
			text = g.of + " " + text
		}
		relation, met, verdict := "≥", value >= g.bound, "met"
		if g.atMost {
			relation, met = "≤", value <= g.bound
		}
		if !met {
			verdict = "**missed**"
		}
		verdicts = append(verdicts, fmt.Sprintf("%s, goal %s %s%s: %s", text, relation, humanize.Commaf(g.bound), unit, verdict))
	}
	return verdicts
}

// figure rounds to three digits, which is more than a benchmark can repeat.
func figure(value float64) string {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'e', 2, 64), 64)
	return humanize.Commaf(rounded)
}

func count(n int) string { return humanize.Comma(int64(n)) }
