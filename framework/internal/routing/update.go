package routing

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// writer has one goroutine of a process at a time change a shard's table, and take along the changes of all that wait.
// Racing for the table instead would cost time in the square of their number.
type writer struct {
	writing wait.Mutex
	// reads counts the reads of the table that Finish has begun. finished is the last that left it nothing to do,
	// and writing guards it.
	reads    atomic.Uint64
	finished uint64

	mu      sync.Mutex
	pending []*update
}

// update is one call of Update. The writer's mu guards it.
type update struct {
	change func(*Rules) (bool, error)
	table  *Table // set once it is done
	err    error
}

func (r *Router) writerOf(shard transports.Shard) *writer {
	w, known := r.writers.Load(shard)
	if !known {
		w, _ = r.writers.LoadOrStore(shard, &writer{writing: wait.NewMutex()})
	}
	return w.(*writer)
}

// Update stores what change makes of a copy of the rules, if it reports a change. change runs again after a conflict,
// perhaps on another goroutine, but not after Update has returned.
func (r *Router) Update(ctx context.Context, shard transports.Shard, change func(*Rules) (bool, error)) (*Table, error) {
	w, u := r.writerOf(shard), &update{change: change}
	w.mu.Lock()
	w.pending = append(w.pending, u)
	w.mu.Unlock()
	err := w.writing.Lock(ctx)
	if err == nil {
		for conflicts := 0; err == nil && !w.isDone(u); conflicts++ {
			// A random pause, or the processes that conflicted would retry together and conflict again.
			if conflicts > 1 {
				wait.Sleep(ctx, rand.N(time.Millisecond<<min(conflicts, 8)), nil)
			}
			err = r.writePending(ctx, shard, w)
		}
		w.writing.Unlock()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if u.table == nil {
		w.pending = slices.DeleteFunc(w.pending, func(other *update) bool { return other == u })
		return nil, err
	}
	return u.table, u.err
}

func (w *writer) isDone(u *update) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return u.table != nil
}

// writePending tries once. After a conflict or an error, the updates are still pending.
func (r *Router) writePending(ctx context.Context, shard transports.Shard, w *writer) error {
	// Take only the updates that came before the read. One that finds nothing to change is not guarded by a commit,
	// so it must not be judged by a table older than itself.
	w.mu.Lock()
	came := map[*update]bool{}
	for _, u := range w.pending {
		came[u] = true
	}
	w.mu.Unlock()
	tables, err := r.Load(ctx, shard)
	if err != nil {
		return err
	}
	table, rules, changed := tables[0], tables[0].Clone(), false
	w.mu.Lock()
	for _, u := range w.pending {
		if came[u] {
			var changes bool
			changes, u.err = u.change(rules)
			changed = changed || changes
		}
	}
	w.mu.Unlock()
	if changed {
		if table, err = r.replace(ctx, table, rules); table == nil {
			return err
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for u := range came {
		u.table = table
	}
	w.pending = slices.DeleteFunc(w.pending, func(u *update) bool { return came[u] })
	return nil
}

// replace gives nil if old is no longer the stored table.
func (r *Router) replace(ctx context.Context, old *Table, rules *Rules) (*Table, error) {
	shard, b := old.Guard.Key.Shard, new(transports.Batch)
	version, err := old.Replace(b, rules)
	if err != nil {
		return nil, err
	}
	table, err := newTable(shard, version, rules)
	if err != nil {
		return nil, err
	}
	addTombstones(b, table.follow(old))
	result, err := r.store.Commit(ctx, b)
	if err != nil || result.GuardFailed {
		return nil, err
	}
	r.tables.Store(shard, table)
	return table, nil
}

// Finish gives step the stored table, for as long as it asks for that again. It is for work that the table lists, and
// whose progress is committed with something else. No other goroutine of this process writes the table meanwhile.
// Any caller's step must do all of that work, since one that has waited while another finished does not read the table.
func (r *Router) Finish(ctx context.Context, shard transports.Shard, step func(*Table) (again bool, err error)) error {
	w := r.writerOf(shard)
	came := w.reads.Load()
	if err := w.writing.Lock(ctx); err != nil {
		return err
	}
	defer w.writing.Unlock()
	for w.finished <= came {
		read := w.reads.Add(1)
		tables, err := r.Load(ctx, shard)
		if err != nil {
			return err
		}
		if again, err := step(tables[0]); err != nil {
			return err
		} else if !again {
			w.finished = read
		}
	}
	return nil
}
