package sqlite

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/transports"
)

const (
	pollPeriod = 20 * time.Millisecond
	// keptSignals is how many signals stay at least. A process that misses one wakes all its consumers.
	keptSignals = 512
)

// watcher wakes consumers: directly for this transport's commits, and by polling for those of others.
type watcher struct {
	mu        sync.Mutex
	consumers map[int64][]*consumer // by queue id
	polling   bool
	stopped   bool
	poller    sync.WaitGroup
	follower  follower
}

// addSignal tells other processes which queues this transaction changed.
func (tx *txn) addSignal(origin int64, queues []int64) {
	var list []byte
	for _, id := range queues {
		list = binary.AppendVarint(list, id)
	}
	if id := tx.insert("add_signal", origin, list); id%keptSignals == 0 {
		tx.exec("trim_signals", id-keptSignals)
	}
}

func (t *Transport) watch(c *consumer) {
	w := &t.watcher
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.consumers == nil {
		w.consumers = map[int64][]*consumer{}
	}
	w.consumers[c.queueID] = append(w.consumers[c.queueID], c)
	if t.path != "" && !w.polling && !w.stopped {
		w.polling = true
		w.poller.Go(t.poll)
	}
}

func (w *watcher) forget(c *consumer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if rest := slices.DeleteFunc(w.consumers[c.queueID], func(other *consumer) bool { return other == c }); len(rest) > 0 {
		w.consumers[c.queueID] = rest
	} else {
		delete(w.consumers, c.queueID)
	}
}

func (w *watcher) wake(queues []int64, ownCommit bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, id := range queues {
		for _, c := range w.consumers[id] {
			if ownCommit && len(w.consumers[id]) == 1 { // of several, most would find nothing
				c.expectsWork.Store(true)
			}
			c.woken.Raise()
		}
	}
}

func (w *watcher) wakeAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, consumers := range w.consumers {
		for _, c := range consumers {
			c.woken.Raise()
		}
	}
}

// disown parts the consumers from their queues, whose ids mean nothing in another file. No transaction may be running.
func (w *watcher) disown() {
	w.mu.Lock()
	defer w.mu.Unlock()
	const noQueue = 0
	var all []*consumer
	for _, consumers := range w.consumers {
		all = append(all, consumers...)
	}
	clear(w.consumers)
	for _, c := range all {
		c.queueID = noQueue
		w.consumers[noQueue] = append(w.consumers[noQueue], c)
	}
}

func (w *watcher) stop() {
	w.mu.Lock()
	w.stopped = true
	w.mu.Unlock()
	w.poller.Wait()
	w.wakeAll()
}

func (w *watcher) keepPolling() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.polling = len(w.consumers) > 0
	return w.polling
}

// poll follows other processes' signals while there are consumers.
func (t *Transport) poll() {
	f := &t.watcher.follower
	defer f.disconnect()
	ticker := time.NewTicker(pollPeriod)
	defer ticker.Stop()
	for warned := false; t.watcher.keepPolling(); {
		err := f.catchUp(t)
		if errors.Is(err, errReplaced) {
			ctx, cancel := context.WithTimeout(context.Background(), lockPatience)
			err = t.followFile(ctx)
			cancel()
		}
		if err != nil && !isLocked(err) && !errors.Is(err, transports.ErrClosed) && !warned {
			t.logger.Warn("cannot watch for other processes' messages; still trying", "error", t.explain(err))
		}
		warned = err != nil
		select {
		case <-ticker.C:
		case <-t.closed:
			return
		}
	}
}

// follower reads signals on a connection of its own, since data_version means nothing across connections.
type follower struct {
	mu sync.Mutex
	*conn
	version, lastSignal int64
}

func (f *follower) disconnect() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.conn != nil {
		_ = f.close()
	}
	f.conn, f.version, f.lastSignal = nil, 0, 0
}

func (f *follower) catchUp(t *Transport) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !t.inPlace() {
		return errReplaced
	}
	if f.conn == nil {
		if f.conn, err = t.connectReader(); err != nil {
			return err
		}
	}
	version := f.first("data_version").int(0)
	if version == f.version {
		return f.takeError()
	}
	var changed []int64
	missed := false
	for r := range f.query("signals_after", f.lastSignal) {
		missed = missed || r.int(0) != f.lastSignal+1
		f.lastSignal = r.int(0)
		for list := wire.NewReader(r.bytes(2)); r.int(1) != t.origin && list.More(); {
			changed = append(changed, list.Int())
		}
	}
	t.watcher.wake(changed, false)
	if missed {
		t.watcher.wakeAll()
	}
	if f.err == nil {
		f.version = version
	}
	return f.takeError()
}
