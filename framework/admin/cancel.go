package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onmessage/onmessage/framework/internal/catalogue"
	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// ErrRunning marks a refusal to cancel a message that a worker holds.
var ErrRunning = errors.New("it is running")

// Cancellation lists the queues and subscriptions that had a message, by what became of their copy.
type Cancellation struct {
	Removed, Running, Dead []Target
	// Aborted counts the copies, or the parts of a group, that Abort took from their workers, and Waiting those
	// that it removed before they ran.
	Aborted, Waiting int
}

// Cancel is App.Cancel, and also tells of each copy, with an error too.
func (ad *Admin) Cancel(ctx context.Context, id string) (Cancellation, error) {
	return ad.cancelByID(ctx, id, ad.cancelWaiting)
}

func (ad *Admin) cancelWaiting(ctx context.Context, id transports.ID, c *Cancellation) error {
	err := ad.cancel(ctx, id, c, false)
	if errors.Is(err, ErrNotFound) {
		if _, group, _ := ad.group(ctx, id.String()); group != nil {
			return fmt.Errorf("%w; that is a group's id, so abort it to remove its parts", ErrNotFound)
		}
	}
	return err
}

func (ad *Admin) cancelByID(ctx context.Context, id string, cancel func(context.Context, transports.ID, *Cancellation) error) (c Cancellation, err error) {
	parsed, err := transports.ParseID(id)
	if err := cmp.Or(err, ad.available()); err != nil {
		return c, err
	}
	if err = cancel(ctx, parsed, &c); err != nil && len(c.Removed) > 0 {
		var names []string
		for _, q := range c.Removed {
			names = append(names, q.String())
		}
		err = fmt.Errorf("message %s was removed from %s, but %w", id, strings.Join(names, " and "), err)
	} else if err != nil {
		err = fmt.Errorf("cannot cancel message %s: %w", id, err)
	}
	return c, err
}

func (ad *Admin) cancel(ctx context.Context, id transports.ID, c *Cancellation, alsoRunning bool) error {
	events, _, err := ad.journalled(ctx, id)
	if err != nil {
		return err
	}
	var removed *message.Message
	var running error
	// A copy may move before the commit, or have a replayed twin in the same queue, so this looks until none waits.
	for waiting := true; waiting; {
		places, err := ad.locate(ctx, id, events)
		if err != nil {
			return err
		}
		c.Running, c.Dead, running, waiting = nil, nil, nil, false
		for _, p := range places {
			switch {
			case isAborted(p.stored):
			case p.stored.Status == transports.Running && !alsoRunning:
				c.Running, running = append(c.Running, p.queue), fmt.Errorf("%w in %v on %s", ErrRunning, p.queue, presence.WorkerOf(p.stored.Owner))
			case p.stored.Status == transports.Dead:
				c.Dead = append(c.Dead, p.queue)
			default:
				if err := ad.remove(ctx, p.queue, []*transports.Stored{p.stored}, c); err != nil {
					return err
				}
				if waiting = true; len(c.Removed) > 0 {
					removed = Inspect(ad.client, p.queue, p.stored).Message
				}
			}
		}
	}
	c.Running, c.Dead = slices.Compact(c.Running), slices.Compact(c.Dead)
	switch {
	case removed != nil && running != nil:
		return cmp.Or(ad.unretain(ctx, id), running)
	case removed != nil:
		return cmp.Or(ad.unretain(ctx, id), ad.freeDedupKey(ctx, id, removed, c))
	case running != nil:
		return running
	case len(c.Dead) > 0:
		return fmt.Errorf("it is a dead letter in %v", c.Dead[0])
	}
	return fmt.Errorf("%w; it is gone, or was never sent", ErrNotFound)
}

// freeDedupKey lets m be sent again, to its destination and to what keeps copies of that.
// The key stays if some subscription has had its copy, since that one would handle a repeat too.
func (ad *Admin) freeDedupKey(ctx context.Context, id transports.ID, m *message.Message, copies *Cancellation) error {
	if m.DedupKey == "" || len(copies.Dead) > 0 {
		return nil
	}
	c, key := &commit.Change{Home: transports.ShardOf(m.Destination)}, commit.DedupKeyOf(m.Destination, m.DedupKey)
	tables, err := ad.client.Router.Load(ctx, c.Home)
	if err != nil {
		return err
	}
	match := tables[0].Match(m.Destination)
	if m.Destination.IsTopic() {
		if handled, err := ad.mayBeHandled(ctx, id, match.Queues((*codec.JMSFields)(m)), copies.Removed); handled || err != nil {
			return err
		}
	}
	c.Durable, c.Forgets = true, []transports.Forget{{Shard: c.Home, DedupKey: key, ID: id}}
	for _, kept := range match.Copies {
		c.Forgets = append(c.Forgets, transports.Forget{Shard: c.Home, DedupKey: commit.DedupKeyOf(kept.Queue, key), ID: id})
	}
	_, err = ad.commits.Commit(ctx, c)
	return err
}

// mayBeHandled reports whether a copy of a message was acknowledged. Where the journal cannot tell, that is assumed
// of each subscription that takes such messages and had none to remove.
func (ad *Admin) mayBeHandled(ctx context.Context, id transports.ID, takers, removed []Target) (bool, error) {
	events, whole, err := ad.journalled(ctx, id)
	return slices.ContainsFunc(events, func(e journal.Found) bool { return e.Kind == journal.Acked && role.IsListed(e.Queue) }) ||
		!whole && slices.ContainsFunc(takers, func(q Target) bool { return !slices.Contains(removed, q) }), err
}

// journalled gives a message's events, and says whether those are all that it has had.
func (ad *Admin) journalled(ctx context.Context, id transports.ID) (events []journal.Found, whole bool, err error) {
	sent := time.UnixMilli(id.Millis())
	events, rolled, err := ad.searchJournals(ctx, id, sent, nil)
	return events, rolled.Before(sent) && ad.client.Store.Now().Sub(sent) <= transports.JournalAge, err
}

// unretain removes the retained copy of a message, so that no later subscription gets it.
func (ad *Admin) unretain(ctx context.Context, id transports.ID) error {
	tables, err := ad.client.Router.Load(ctx, id.Shard())
	if err != nil {
		return err
	}
	var queues []Target
	for _, r := range tables[0].Retain {
		if q := routing.RetainedQueue(r.Topic); !slices.Contains(queues, q) {
			queues = append(queues, q)
		}
	}
	places, err := ad.findIn(ctx, queues, id, nil)
	for _, p := range places {
		if err == nil {
			_, err = ad.catalogue.Alter(ctx, catalogue.Alteration{Queue: p.queue, Outcome: transports.Remove}, []*transports.Stored{p.stored})
		}
	}
	return err
}
