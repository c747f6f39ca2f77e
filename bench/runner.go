package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/google/pprof/profile"
)

// trialTimeout ends a measurement that hangs. One that merely stalls gives up sooner by itself.
const trialTimeout = 10 * time.Minute

// runner orders the measurements, each of which a child process makes.
type runner struct {
	options
	progress io.Writer
	profiles []*profile.Profile
}

func (r *runner) runSection(ctx context.Context, s section) table {
	t := table{section: s}
	t.rounds = cmp.Or(r.rounds, s.rounds)
	for _, row := range s.rows {
		if ctx.Err() == nil {
			t.lines = append(t.lines, r.runRow(ctx, row, t.rounds))
		}
	}
	return t
}

func (r *runner) runRow(ctx context.Context, row row, rounds int) line {
	l := line{row: row}
	for _, e := range row.entrants {
		messages := scaled(row.workloadOf(e).messages, r.scale)
		l.cells = append(l.cells, &cell{entrant: e, messages: messages, samples: map[metric][]float64{}})
	}
	if row.once {
		rounds = 1
	}
	for round := range rounds {
		for i := range l.cells {
			// Each round begins with another entrant, so that none always follows the same one.
			c := l.cells[(i+round)%len(l.cells)]
			if c.err != nil || ctx.Err() != nil {
				continue
			}
			status := r.sample(ctx, row, c, round == 0)
			fmt.Fprintf(r.progress, "%s | %s | round %d: %s\n", row.name, c.label, round+1, status)
		}
	}
	return l
}

// sample adds one measurement to c. With calibrate it first raises the count until one lasts long enough.
func (r *runner) sample(ctx context.Context, row row, c *cell, calibrate bool) (status string) {
	load := row.workloadOf(c.entrant)
	target := time.Duration(r.scale * float64(time.Second))
	for {
		result, err := r.measure(ctx, row, c)
		if err != nil {
			c.err = err
			return "FAILED: " + err.Error()
		}
		if calibrate && !load.fixed && result.Elapsed < target*6/10 && c.messages < load.mostMessages() {
			growth := min(100, 1.1*float64(target)/float64(max(result.Elapsed, 1)))
			c.messages = min(load.mostMessages(), int(float64(c.messages)*growth)+1)
			continue
		}
		for _, m := range row.metrics {
			value, ok := result.Values[m]
			if !ok {
				c.err = fmt.Errorf("the scenario did not measure %q", m)
				return "FAILED: " + c.err.Error()
			}
			c.samples[m] = append(c.samples[m], value)
			status += fmt.Sprintf("%s %s; ", figure(value), m)
		}
		for _, m := range []metric{clientCPU, redisCPU} {
			if value, ok := result.Values[m]; ok {
				status += fmt.Sprintf("%s %s; ", figure(value), m)
			}
		}
		return status + fmt.Sprintf("%s messages in %.2f s", count(c.messages), result.Elapsed.Seconds())
	}
}

func (r *runner) measure(ctx context.Context, row row, c *cell) (result, error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	dir, err := os.MkdirTemp("", "onmessage-bench-")
	if err != nil {
		return result{}, err
	}
	defer os.RemoveAll(dir)

	process, err := spawn(ctx, order{
		Role: roleTrial, Row: row.name, Entrant: c.label, Messages: c.messages, Scale: r.scale, Dir: dir,
		Profile: r.cpuProfile != "" && c.system.ours,
	})
	if err != nil {
		return result{}, err
	}
	defer process.stop()
	res, err := process.read()
	if err != nil || len(res.Profile) == 0 {
		return res, err
	}
	p, err := profile.Parse(bytes.NewReader(res.Profile))
	if err == nil {
		r.profiles = append(r.profiles, p)
	}
	return res, err
}

func (r *runner) writeProfile() error {
	if r.cpuProfile == "" {
		return nil
	}
	merged, err := profile.Merge(r.profiles)
	if err != nil {
		return fmt.Errorf("-cpuprofile: %w", err)
	}
	var data bytes.Buffer
	return errors.Join(merged.Write(&data), os.WriteFile(r.cpuProfile, data.Bytes(), 0o666))
}

func scaled(n int, scale float64) int {
	if n == 0 {
		return 0
	}
	return max(int(float64(n)*scale), min(n, 4))
}
