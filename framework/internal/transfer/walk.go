package transfer

import (
	"context"
	"slices"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// A lane is asked for twice as many messages as it gave to the last window, within these.
const (
	minQuota = 16
	maxQuota = 1024
)

// lifeOrder is the order in which a message passes through the statuses. Reading them in it misses none that moves on.
var lifeOrder = [...]transports.Status{transports.Delayed, transports.Blocked, transports.Ready, transports.Running, transports.Dead}

// lane is what a store can read in the order of sending: the messages with one status and one priority.
type lane struct {
	status   transports.Status
	priority int8
}

// walk reads all of a queue in the order of sending, which is the order of each key, one window of positions at a time.
type walk struct {
	store transports.Inspector
	queue transports.Queue
	// twice has each window read again, which finds the messages that a worker gave back during the first reading.
	twice bool
	// leastQuota is minQuota, or enough for all of a small queue, which then takes one window.
	leastQuota int

	after  transports.Position
	ended  bool
	gave   map[lane]int
	window []*transports.Stored
	// horizon, if not nil, is the position past which some lane has not been read.
	horizon *transports.Position
}

// next gives the next window, which is empty at the end.
func (w *walk) next(ctx context.Context) ([]*transports.Stored, error) {
	if w.ended {
		return nil, nil
	}
	w.window, w.horizon = nil, nil
	err := w.readLanes(ctx)
	if err == nil && w.twice {
		err = w.readLanes(ctx)
	}
	if err != nil {
		return nil, err
	}
	if w.ended = w.horizon == nil; !w.ended {
		w.after = *w.horizon
		w.window = slices.DeleteFunc(w.window, func(m *transports.Stored) bool { return m.Position.Compare(w.after) > 0 })
	}
	slices.SortStableFunc(w.window, func(x, y *transports.Stored) int { return x.Position.Compare(y.Position) })
	w.gave = map[lane]int{}
	latest := w.window[:0]
	for i, m := range w.window {
		if i+1 == len(w.window) || w.window[i+1].Position != m.Position {
			latest = append(latest, m)
			w.gave[lane{m.Status, m.Priority}]++
		}
	}
	return latest, nil
}

func (w *walk) readLanes(ctx context.Context) (err error) {
	for _, status := range lifeOrder {
		for priority := int8(message.MaxPriority); priority >= message.MinPriority; {
			if priority, err = w.readLane(ctx, lane{status, priority}); err != nil {
				return err
			}
		}
	}
	return nil
}

// readLane adds a lane's next messages to the window, and gives the next lower priority that may have any.
func (w *walk) readLane(ctx context.Context, l lane) (lower int8, err error) {
	quota, after := min(max(2*w.gave[l], w.leastQuota), maxQuota), w.after
	for read := 0; ; {
		limit := quota - read
		if w.gave[l] == 0 && read == 0 {
			limit = 1 // most lanes are empty, and the store then goes on to the next
		}
		page, err := w.store.Browse(ctx, w.queue, l.status, &transports.Stored{Entry: transports.Entry{Priority: l.priority}, Position: after}, limit)
		if err != nil || len(page) == 0 {
			return message.MinPriority - 1, err
		}
		for i := range page {
			if page[i].Priority != l.priority {
				return page[i].Priority, nil
			}
			w.window, after = append(w.window, &page[i]), page[i].Position
		}
		if w.horizon != nil && after.Compare(*w.horizon) >= 0 {
			return l.priority - 1, nil
		} else if read += len(page); read >= quota {
			w.horizon = &after
			return l.priority - 1, nil
		}
	}
}

func sizeOf(s *transports.Stats) int64 { return s.Ready + s.Blocked + s.Delayed + s.Running + s.Dead }

// inUse is true of a queue whose messages a worker may be changing.
func inUse(s *transports.Stats) bool { return len(s.Members) > 0 && (s.Running > 0 || !s.Paused) }

// eachWindow visits every message of a queue that had the given stats.
func eachWindow(ctx context.Context, store transports.Inspector, q transports.Queue, stats *transports.Stats, visit func([]*transports.Stored) error) error {
	w := walk{store: store, queue: q, twice: len(stats.Members) > 0 || stats.Running > 0, leastQuota: minQuota}
	if size := sizeOf(stats); size < maxQuota {
		w.leastQuota = max(int(size)+1, minQuota)
	}
	// Past this many, all are newer than the stats, and a sender could keep it going for ever.
	for left := 2 * sizeOf(stats); left > 0; {
		window, err := w.next(ctx)
		if err != nil || len(window) == 0 {
			return err
		} else if err := visit(window); err != nil {
			return err
		}
		left -= int64(len(window))
	}
	return nil
}
