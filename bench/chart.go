package main

import (
	"bytes"
	_ "embed"
	"html/template"
	"os"
)

//go:embed chart.svg.tmpl
var chartSource string

var chartTemplate = template.Must(template.New("chart").Parse(chartSource))

// The chart's measures, in pixels.
const (
	chartMargin  = 20
	panelWidth   = 430
	panelHeading = 42
	longestBar   = 220
	barPitch     = 23
)

type chart struct {
	Width, Height int
	Panels        []panel
}

type panel struct {
	X, Y        int
	Title, Unit string
	Bars        []bar
}

type bar struct {
	Y, Length     int
	Label, Figure string
	Ours          bool
}

// writeChart draws each row's first metric as bars, two rows abreast.
func writeChart(path string, t table) error {
	c := chart{Width: 2*panelWidth + chartMargin}
	for i, l := range t.lines {
		height := panelHeading + len(l.cells)*barPitch + chartMargin
		p := newPanel(l)
		p.X, p.Y = chartMargin+i%2*panelWidth, chartMargin+i/2*height
		c.Panels, c.Height = append(c.Panels, p), p.Y+height
	}
	var svg bytes.Buffer
	if err := chartTemplate.Execute(&svg, c); err != nil {
		return err
	}
	return os.WriteFile(path, svg.Bytes(), 0o666)
}

func newPanel(l line) panel {
	m := l.metrics[0]
	p := panel{Title: l.name, Unit: string(m) + "; higher is better"}
	if m == medianLatency {
		p.Unit = string(m) + "; lower is better"
	}
	var largest float64
	for _, c := range l.cells {
		value, _ := l.median(c.label, m)
		largest = max(largest, value)
	}
	for i, c := range l.cells {
		b := bar{Y: panelHeading + i*barPitch, Label: c.system.title, Figure: "failed", Ours: c.system.ours}
		if value, ok := l.median(c.label, m); ok {
			b.Figure, b.Length = figure(value), max(1, int(longestBar*value/largest))
		}
		p.Bars = append(p.Bars, b)
	}
	return p
}
