package sqlite

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// consumer is one member of one queue.
type consumer struct {
	t    *Transport
	name transports.Queue
	// queueID tells the queue that it joined from a later one of the same name.
	queueID int64
	owner   string
	lease   time.Duration
	woken   wait.Signal
	// expectsWork says that its last fetch left some, or that this process has since changed its queue.
	expectsWork atomic.Bool
	// messages is reused by each Fetch.
	messages []transports.Stored
	shown    cursor
}

// Join implements transports.Transport.
func (t *Transport) Join(ctx context.Context, m transports.Member) (transports.Consumer, error) {
	c := &consumer{t: t, name: m.Queue, owner: m.Owner, lease: m.Lease, woken: wait.NewSignal()}
	err := t.write(ctx, lazy, func(tx *txn) {
		q := tx.declare(m.Queue)
		q.attended, c.queueID = tx.now, q.id
		tx.exec("add_member", q.id, m.Owner, tx.now+millis(m.Lease), m.Info)
	})
	if err != nil {
		return nil, err
	}
	t.watch(c)
	return c, nil
}

func (c *consumer) Wake() <-chan struct{} { return c.woken }

func (c *consumer) Close(ctx context.Context) error {
	c.t.watcher.forget(c)
	return c.t.write(ctx, lazy, func(tx *txn) { tx.exec("delete_member", c.queueID, c.owner) })
}

// joined gives the queue that c joined, or nil if that is gone.
func (c *consumer) joined(tx *txn) *queue {
	if q := tx.queue(c.name); q != nil && q.id == c.queueID {
		return q
	}
	return nil
}

// asMember makes a transaction's body that runs fn only while c is a member.
func (c *consumer) asMember(fn func(*queue)) func(*txn) {
	return func(tx *txn) {
		if q := c.joined(tx); q != nil && tx.first("is_member", q.id, c.owner) != nil {
			fn(q)
		} else {
			tx.fail(transports.ErrNotMember)
		}
	}
}

// Heartbeat implements transports.Transport.
func (t *Transport) Heartbeat(ctx context.Context, beats []transports.Beat) ([]transports.Pulse, error) {
	pulses := make([]transports.Pulse, len(beats))
	err := t.write(ctx, urgent, func(tx *txn) {
		// All are renewed before any judges, so that none evicts another that beats in the same call.
		for i, b := range beats {
			pulses[i] = t.renew(tx, b)
		}
		for i, b := range beats {
			if p := &pulses[i]; p.Err == nil && p.Standing != transports.Gone {
				c := b.Consumer.(*consumer)
				q := c.joined(tx)
				if b.Judge && p.Standing == transports.Alive && tx.exec("evict_members", q.id, tx.now) > 0 {
					q.wake = true
				}
				p.Holding, p.Abandoned = q.holders(c.owner)
			}
		}
	})
	if err != nil {
		return nil, err
	}
	return pulses, nil
}

func (t *Transport) renew(tx *txn, b transports.Beat) transports.Pulse {
	c, ok := b.Consumer.(*consumer)
	if !ok || c.t != t {
		return transports.Pulse{Err: errors.New("the consumer belongs to another transport")}
	}
	q := c.joined(tx)
	if q == nil {
		return transports.Pulse{Standing: transports.Gone}
	}
	if tx.exec("renew_member", q.id, c.owner, tx.now+millis(c.lease+b.Extension), b.Info) == 0 {
		return transports.Pulse{Standing: transports.Evicted}
	}
	q.attended = tx.now
	if len(b.Sample) > 0 {
		q.sample++
		tx.exec("add_sample", q.id, q.sample, tx.now, b.Sample)
		q.trimSamples()
	}
	return transports.Pulse{Standing: transports.Alive}
}

// holders reports whether owner holds messages, and lists those that hold some without being members.
func (q *queue) holders(owner string) (holding bool, abandoned []string) {
	if q.count[transports.Running] == 0 {
		return false, nil
	}
	for r := range q.tx.query("holders", q.id) {
		holding = holding || r.text(0) == owner
		if r.int(1) == 0 {
			abandoned = append(abandoned, r.text(0))
		}
	}
	return holding, abandoned
}

func (q *queue) trimSamples() {
	q.tx.exec("trim_samples", q.id, q.sample, int64(transports.MaxSamples), q.tx.now-transports.SampleAge.Milliseconds())
}

// Held implements transports.Transport.
func (t *Transport) Held(ctx context.Context, name transports.Queue, owner string, limit int,
	skip func(transports.Position, transports.Receipt) bool,
) ([]transports.Stored, error) {
	for {
		var held []transports.Stored
		if err := t.readQueue(ctx, name, func(q *queue) { held = q.running() }); err != nil {
			return nil, err
		}
		// skip is the caller's code, and so runs between transactions.
		held = slices.DeleteFunc(held, func(m transports.Stored) bool {
			return m.Owner != owner || skip != nil && skip(m.Position, m.Receipt)
		})
		if held = held[:min(len(held), max(limit, 0))]; len(held) == 0 {
			return nil, nil
		}
		var loaded []transports.Stored
		err := t.readQueue(ctx, name, func(q *queue) {
			loaded = slices.DeleteFunc(slices.Clone(held), func(m transports.Stored) bool {
				_, h := q.holdFor(&m)
				return h == nil
			})
			q.load(loaded)
		})
		if err != nil {
			return nil, err
		}
		if len(loaded) > 0 { // else all were settled meanwhile, and others may take their place
			return loaded, nil
		}
	}
}
