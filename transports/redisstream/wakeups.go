package redisstream

import (
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// pingAfter is the silence after which the subscription is checked. Until a stall is found, heartbeats stand in.
const pingAfter = 20 * time.Second

// wakeups is the one subscription that all of a transport's consumers share. On a cluster, PUBLISH reaches every node.
type wakeups struct {
	mu        sync.Mutex
	consumers map[string][]*consumer
	listening chan struct{} // closed when the goroutine has ended
	changed   chan struct{}
}

func (w *wakeups) add(t *Transport, c *consumer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if t.life.Err() != nil {
		return
	}
	if w.consumers == nil {
		w.consumers, w.listening, w.changed = map[string][]*consumer{}, make(chan struct{}), make(chan struct{}, 1)
		go w.listen(t)
	}
	w.consumers[c.prefix] = append(w.consumers[c.prefix], c)
	w.noteChange()
}

func (w *wakeups) remove(c *consumer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if rest := slices.DeleteFunc(w.consumers[c.prefix], func(other *consumer) bool { return other == c }); len(rest) > 0 {
		w.consumers[c.prefix] = rest
	} else {
		delete(w.consumers, c.prefix)
		w.noteChange()
	}
}

func (w *wakeups) noteChange() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}

func (w *wakeups) stir(channel string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.consumers[channel] {
		c.stir()
	}
}

// close waits for the goroutine. The transport's life has ended.
func (w *wakeups) close() {
	w.mu.Lock()
	listening := w.listening
	w.mu.Unlock()
	if listening != nil {
		<-listening
	}
}

func (w *wakeups) listen(t *Transport) {
	defer close(w.listening)
	for failures := 0; pause(t.life, failures); failures++ {
		began := time.Now()
		w.session(t)
		if time.Since(began) > time.Second {
			failures = 0
		}
	}
}

// session keeps one connection subscribed to the consumers' channels, until it fails.
func (w *wakeups) session(t *Transport) {
	sub := t.client.Subscribe(t.life)
	var ended chan struct{}
	defer func() {
		if _ = sub.Close(); ended != nil {
			<-ended
		}
	}()
	subscribed := map[string]bool{}
	for {
		w.mu.Lock()
		added := slices.DeleteFunc(slices.Collect(maps.Keys(w.consumers)), func(channel string) bool { return subscribed[channel] })
		removed := slices.DeleteFunc(slices.Collect(maps.Keys(subscribed)), func(channel string) bool { return w.consumers[channel] != nil })
		w.mu.Unlock()
		if len(added) > 0 && sub.Subscribe(t.life, added...) != nil || len(removed) > 0 && sub.Unsubscribe(t.life, removed...) != nil {
			if t.cluster != nil {
				t.cluster.ReloadState(t.life)
			}
			return
		}
		for _, channel := range added {
			subscribed[channel] = true
		}
		for _, channel := range removed {
			delete(subscribed, channel)
		}
		if ended == nil && len(subscribed) > 0 {
			ended = make(chan struct{})
			go w.receive(t, sub, ended)
		}
		select {
		case <-w.changed:
		case <-ended:
			return
		case <-t.life.Done():
			return
		}
	}
}

func (w *wakeups) receive(t *Transport, sub *redis.PubSub, ended chan struct{}) {
	defer close(ended)
	for wait := pingAfter; ; {
		received, err := sub.ReceiveTimeout(t.life, wait)
		if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() && wait == pingAfter {
			wait, err = pingAfter/4, sub.Ping(t.life)
		} else {
			wait = pingAfter
		}
		if err != nil {
			if hasPrefix(err, "NOPERM") {
				t.log.Warn("redis refuses the wake-up channels, so idle workers notice messages late; allow &NAMESPACE|* in the ACL", "error", err)
				<-t.life.Done()
			}
			return
		}
		switch m := received.(type) {
		case *redis.Message:
			w.stir(m.Channel)
		case *redis.Subscription:
			w.stir(m.Channel) // for what was published before it took hold
		}
	}
}
