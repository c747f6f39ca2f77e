package redisstream

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// trial does what a sender and a worker do, on a temporary queue of its own. INFO says nothing of what an ACL
// or a hosted service forbids.
type trial struct {
	t        *Transport
	queue    transports.Queue
	owner    string
	consumer transports.Consumer
	held     []transports.Change
}

// tryOut gives the findings of a trial. If that is cut short, the framework frees its queue like any ownerless one.
func (t *Transport) tryOut(ctx context.Context) []transports.Finding {
	name := "doctor-" + rand.Text()
	r := &trial{t: t, queue: transports.Queue{Destination: message.Queue(transports.ReplyPrefix + name)}, owner: name}
	work := transports.Finding{Check: "trial", Level: transports.OK, Detail: "messages were sent, fetched, retried and acknowledged"}
	if err := r.run(ctx); err != nil {
		work.Level, work.Detail = transports.Problem, err.Error()
		work.Advice = "Correct what this names. docs/redis.md lists the commands that the server and its ACL must allow."
	}
	channels := transports.Finding{Check: "wake-ups", Level: transports.OK, Detail: "a send wakes idle workers at once"}
	if err := r.wake(ctx); err != nil {
		channels.Level, channels.Detail = transports.Warning, "idle workers must poll for messages: "+err.Error()
		channels.Advice = fmt.Sprintf("Allow +publish, +subscribe and the channels &%s|* in the ACL.", t.namespace)
	}
	return []transports.Finding{work, channels}
}

func (r *trial) run(ctx context.Context) error {
	for _, step := range []struct {
		name string
		do   func(context.Context) error
	}{
		{"joining a queue", r.join}, {"sending", r.send}, {"reading", r.read}, {"fetching", r.fetch}, {"a heartbeat", r.beat},
		{"retrying", r.retry}, {"acknowledging", r.ack},
		{"following a key", r.fetch}, {"acknowledging", r.ack}, {"the last heartbeat", r.beat},
	} {
		if err := step.do(ctx); err != nil {
			_ = r.cleanUp(ctx)
			return fmt.Errorf("%s failed: %w", step.name, err)
		}
	}
	return r.cleanUp(ctx)
}

func (r *trial) join(ctx context.Context) (err error) {
	r.consumer, err = r.t.Join(ctx, transports.Member{Queue: r.queue, Owner: r.owner, Lease: time.Minute})
	return err
}

// trialPlain is enough plain messages for their acknowledgement to trim the stream.
const trialPlain = minStretch

// send stores one message of each kind that is stored differently, after the plain ones.
func (r *trial) send(ctx context.Context) error {
	later, shard := r.t.Now().Add(time.Minute).UnixMilli(), r.queue.Shard()
	entries := append(make([]transports.Entry, trialPlain),
		transports.Entry{Body: make([]byte, inlineBody+1)}, transports.Entry{Key: "k", Expires: later},
		transports.Entry{Key: "k", Due: later}, transports.Entry{Priority: -1})
	for i := range entries {
		_, _ = rand.Read(entries[i].ID[:])
	}
	record := transports.RecordKey{Shard: shard, Name: r.owner}
	b := &transports.Batch{
		Admit: true, Guards: []transports.Guard{{Key: record}},
		Puts: []transports.Put{{Key: record, Record: transports.Record{Version: "1"}}, {Key: record}},
	}
	for some := range slices.Chunk(entries, minPack) { // a pack would raise the format, and needs no other command
		b.Appends = append(b.Appends, transports.Append{Shard: shard, Queues: []transports.Queue{r.queue}, Entries: some})
	}
	return r.commit(ctx, b)
}

func (r *trial) fetch(ctx context.Context) error {
	if _, err := r.consumer.Scan(ctx, message.MinPriority, 1); err != nil {
		return err
	}
	// The first fetch is of single messages, and the later ones of batches.
	fetched, err := r.consumer.Fetch(ctx, transports.FetchRequest{Max: 2 * trialPlain, GroupSize: len(r.held), MaxGroups: 2 * trialPlain})
	if err == nil && len(fetched.Messages) == 0 {
		return errors.New("no message came")
	}
	var messages []*transports.Stored
	for _, m := range fetched.Messages {
		messages, r.held = append(messages, &m), append(r.held, transports.Change{Message: &m})
	}
	return cmp.Or(err, r.t.LoadBodies(ctx, messages))
}

func (r *trial) beat(ctx context.Context) error {
	pulses, err := r.t.Heartbeat(ctx, []transports.Beat{{Consumer: r.consumer, Sample: []byte{0}, Judge: true}})
	if err != nil {
		return err
	}
	held, err := r.t.Held(ctx, r.queue, r.owner, 2*trialPlain, nil)
	if err == nil && (len(held) != len(r.held) || pulses[0].Holding != (len(held) > 0)) {
		return errors.New("the server has lost track of which messages are held")
	}
	return err
}

// retry gives the last message back with a delay, ends all delays, and fetches that message again.
func (r *trial) retry(ctx context.Context) error {
	last := r.held[len(r.held)-1]
	r.held, last.Due = r.held[:len(r.held)-1], r.t.Now().Add(time.Minute).UnixMilli()
	if err := r.settle(ctx, transports.Release, last); err != nil {
		return err
	}
	delayed, err := r.t.Browse(ctx, r.queue, transports.Delayed, nil, trialPlain)
	for i := 0; i < len(delayed) && err == nil; i++ {
		err = r.settle(ctx, transports.Release, transports.Change{Message: &delayed[i]})
	}
	if err != nil {
		return err
	}
	return r.fetch(ctx)
}

func (r *trial) ack(ctx context.Context) error {
	held := r.held
	r.held = nil
	return r.settle(ctx, transports.Ack, held...)
}

func (r *trial) read(ctx context.Context) error {
	_, statsErr := r.t.Stats(ctx, []transports.Queue{r.queue})
	_, err := r.t.Records(ctx, transports.RecordKey{Name: r.owner})
	return cmp.Or(statsErr, err)
}

func (r *trial) settle(ctx context.Context, outcome transports.Outcome, changes ...transports.Change) error {
	return r.commit(ctx, &transports.Batch{Settles: []transports.Settle{{Queue: r.queue, Outcome: outcome, Changes: changes}}})
}

func (r *trial) commit(ctx context.Context, b *transports.Batch) error {
	result, err := r.t.Commit(ctx, b)
	if err == nil && result.Refused() {
		return fmt.Errorf("the server refused it: %+v", result)
	}
	return err
}

func (r *trial) cleanUp(ctx context.Context) (err error) {
	ctx, cancel := wait.PastEnd(ctx, time.Second, 0)
	defer cancel()
	if r.consumer != nil {
		err = r.consumer.Close(ctx)
	}
	if _, dropErr := r.t.Drop(ctx, r.queue); cmp.Or(err, dropErr) != nil {
		return fmt.Errorf("dropping a queue failed: %w", cmp.Or(err, dropErr))
	}
	return nil
}

func (r *trial) wake(ctx context.Context) error {
	const patience = 5 * time.Second
	channel := r.t.keys.queue(r.queue)
	sub := r.t.client.Subscribe(ctx, channel)
	defer sub.Close()
	if _, err := sub.ReceiveTimeout(ctx, patience); err != nil {
		return err
	}
	if _, err := r.t.command(ctx, "PUBLISH", channel, ""); err != nil {
		return err
	}
	_, err := sub.ReceiveTimeout(ctx, patience)
	return err
}
