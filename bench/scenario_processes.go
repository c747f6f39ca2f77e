package main

import (
	"context"
	"path/filepath"
	"time"

	"github.com/prometheus/procfs"
)

func (t *trial) sharedTally() (*tally, error) {
	return sharedTally(filepath.Join(t.order.Dir, "tally"), t.load)
}

// drainInProcesses is drain with workers in processes of their own, and notes the largest one's memory.
// They are this program, so that figure includes what the peers' packages take to load.
func drainInProcesses(ctx context.Context, t *trial) error {
	if err := t.fill(ctx, t.load); err != nil {
		return err
	}
	arrivals, err := t.sharedTally()
	if err != nil {
		return err
	}
	if err := t.with(ctx, t.load, func(c client) error { return t.timeWorkers(ctx, c, arrivals) }); err != nil {
		return err
	}
	return arrivals.check()
}

func (t *trial) timeWorkers(ctx context.Context, c client, arrivals *tally) error {
	o := t.order
	o.Role = roleWorker
	var workers []*child
	for range t.load.processes {
		worker, err := spawn(ctx, o)
		if err != nil {
			return err
		}
		defer worker.stop()
		if _, err := worker.read(); err != nil {
			return err
		}
		workers = append(workers, worker)
	}

	err := t.timed(ctx, func() (time.Time, error) {
		for _, worker := range workers {
			if err := worker.release(); err != nil {
				return time.Time{}, err
			}
		}
		for _, worker := range workers {
			if _, err := worker.read(); err != nil {
				return time.Time{}, err
			}
		}
		return arrivals.finish(ctx, c)
	})
	if err != nil {
		return err
	}
	// Only Linux tells. Elsewhere the rows that show this figure fail for the lack of it.
	for _, worker := range workers {
		if peak, err := peakResident(worker.cmd.Process.Pid); err == nil {
			t.note(peakMemory, max(t.result.Values[peakMemory], float64(peak)/(1<<20)))
		}
	}
	return nil
}

// peakResident does not use getrusage, whose figure starts from that of the parent.
func peakResident(pid int) (bytes uint64, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return 0, err
	}
	status, err := process.NewStatus()
	return status.VmHWM, err
}

// serveWorker answers once when it is connected, and again when it has been released and consumes.
func serveWorker(ctx context.Context, p parent, t *trial) error {
	arrivals, err := t.sharedTally()
	if err != nil {
		return err
	}
	return t.with(ctx, t.load, func(c client) error {
		if err := p.tell(result{}); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-p.released:
		}
		if err := c.consume(ctx, arrivals.handler(nil)); err != nil {
			return err
		}
		err := p.tell(result{})
		<-ctx.Done()
		return err
	})
}
