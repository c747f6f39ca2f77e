package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/pprof"
	"strconv"
	"syscall"
	"time"
)

// scenario drives one system through a workload and notes its figures. It is written once for all systems.
type scenario func(ctx context.Context, t *trial) error

// trial is one measurement.
type trial struct {
	order    order
	scenario scenario
	system   system
	load     workload
	site     *site
	result   result
}

func newTrial(o order) (*trial, error) {
	r, e, err := findEntrant(o.Row, o.Entrant)
	if err != nil {
		return nil, err
	}
	load := r.workloadOf(e)
	load.messages, load.parked = o.Messages, scaled(load.parked, o.Scale)
	load.idleSchedules = scaled(load.idleSchedules, o.Scale)
	return &trial{order: o, scenario: r.scenario, system: e.system, load: load, result: result{Values: map[metric]float64{}}}, nil
}

func (t *trial) run(ctx context.Context) (err error) {
	if t.site, err = t.system.launch(ctx, t.order.Dir, t.load.server); err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	defer t.site.stop()
	t.order.Address = t.site.address
	return t.scenario(ctx, t)
}

func (t *trial) note(m metric, value float64) { t.result.Values[m] = value }

// with connects to the system for as long as use runs.
func (t *trial) with(ctx context.Context, w workload, use func(client) error) error {
	c, err := t.system.dial(ctx, t.order.Address, w)
	if err != nil {
		return fmt.Errorf("connect: %w", err)
	}
	return errors.Join(use(c), c.close())
}

// timed runs the measured part, which says when it ended, and notes its rates.
func (t *trial) timed(ctx context.Context, part func() (end time.Time, err error)) error {
	if t.load.server.slowLog {
		if err := t.site.redis.Client().SlowLogReset(ctx).Err(); err != nil {
			return err
		}
	}
	runtime.GC()
	if t.order.Profile {
		var data bytes.Buffer
		if err := pprof.StartCPUProfile(&data); err != nil {
			return err
		}
		defer func() {
			pprof.StopCPUProfile()
			t.result.Profile = data.Bytes()
		}()
	}

	cpuBefore := t.cpuTimes(ctx)
	start := time.Now()
	end, err := part()
	if err != nil {
		return err
	}
	for m, seconds := range t.cpuTimes(ctx) {
		t.note(m, (seconds-cpuBefore[m])*1e6/float64(t.load.messages*t.load.copies()))
	}
	t.result.Elapsed = end.Sub(start)
	perSecond := float64(t.load.messages) / t.result.Elapsed.Seconds()
	t.note(rate, perSecond)
	t.note(deliveryRate, perSecond*float64(t.load.copies()))

	if t.load.server.slowLog {
		longest, err := t.site.longestScript(ctx)
		t.note(longestScript, milliseconds(longest))
		return err
	}
	return nil
}

// cpuTimes gives the seconds that this process has computed for, and a single Redis.
func (t *trial) cpuTimes(ctx context.Context) map[metric]float64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for bad arguments
	times := map[metric]float64{clientCPU: time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()}
	if t.site.redis != nil {
		info := t.site.redis.Client().InfoMap(ctx, "CPU")
		for _, field := range []string{"used_cpu_user", "used_cpu_sys"} {
			if seconds, err := strconv.ParseFloat(info.Item("CPU", field), 64); err == nil {
				times[redisCPU] += seconds
			}
		}
	}
	return times
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// stallTimeout is how long a count may stand still before its measurement fails.
const stallTimeout = 20 * time.Second

// countDown polls until nothing is left, and gives the time at which the last poll began.
func countDown(ctx context.Context, what string, left func() (int64, error)) (time.Time, error) {
	var last int64
	changed := time.Now()
	for {
		now := time.Now()
		n, err := left()
		switch {
		case err != nil || n == 0:
			return now, err
		case n != last:
			last, changed = n, now
		case now.Sub(changed) > stallTimeout:
			return now, fmt.Errorf("stalled with %d %s", n, what)
		}
		if err := sleep(ctx, max(2*time.Millisecond, time.Since(now))); err != nil {
			return now, err
		}
	}
}
