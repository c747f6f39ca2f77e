package commit

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// plan is a change laid out as a batch, by one version of each routing table.
type plan struct {
	commits    *Committer
	home       transports.Shard
	batch      transports.Batch
	tables     []*routing.Table
	committing bool
	copies     []transports.Append
	unrouted   []*Outgoing
	outboxes   []transports.Queue
}

func (p *plan) commit(ctx context.Context, c *Change) (transports.Result, error) {
	cm, b, sends := p.commits, &p.batch, c.Sends
	b.Guards, b.Puts, b.Notes = slices.Clip(b.Guards), slices.Clip(b.Puts), slices.Clip(b.Notes)
	b.DedupWindow, b.JournalBytes = cm.DedupWindow, cm.JournalBytes/journalsPerNamespace
	for i, o := range sends {
		if err := cm.CheckFormat(ctx, o); err != nil {
			return transports.Result{}, err
		}
		if err := p.place(ctx, o, len(sends)-i); err != nil {
			return transports.Result{}, err
		}
		b.Durable = b.Durable || o.durable
	}
	if b.Appends = append(b.Appends, p.copies...); cm.About.Features.Has(transports.Routing) {
		b.Appends = coalesce(b.Appends)
	}
	if c.Admit || c.Bounded {
		if err := checkCopies(b.Appends); err != nil {
			return transports.Result{}, err
		}
	}
	// Only a program's own sends are restored after a loss. A send that is lost together with an acknowledgement or
	// a record is made again when that work is redone.
	if (c.Admit || c.Bounded) && len(c.Settles)+len(c.Puts) == 0 {
		b.RestoredState = restoredState
	}
	if c.Admit {
		p.leaveReservedRoom()
	}
	p.noteUnrouted()
	if cm.Inspector == nil {
		b.Notes = nil
	}
	p.committing = true
	return cm.Store.Commit(ctx, b)
}

func (p *plan) place(ctx context.Context, o *Outgoing, remaining int) error {
	switch {
	case p.commits.UsesOutboxes() && o.Shard != p.home:
		outbox := role.OutboxOf(o.Via)
		if !slices.Contains(p.outboxes, outbox) {
			p.outboxes = append(p.outboxes, outbox)
		}
		o.Routed = nil
		p.batch.Appends = extend(p.batch.Appends, p.home, []transports.Queue{outbox}, wrapForOutbox(o), "", 1)
		return nil
	case o.record:
		key, _ := o.Record()
		p.batch.Puts = append(p.batch.Puts, transports.Put{
			Key: key, Record: transports.Record{Version: rand.Text(), Value: o.Entry.Body}, TTL: time.Duration(o.Entry.Expires) * time.Millisecond,
		})
		return nil
	case o.exact || !p.commits.About.Features.Has(transports.Routing):
		o.Routed = []transports.Queue{o.Target}
	default:
		if err := p.route(ctx, o); err != nil {
			return err
		}
	}
	if len(p.batch.Appends) > 0 {
		remaining = 1 // with several destinations, each append would else allocate for all the remaining entries
	}
	dedupKey := o.DedupKey
	if n := len(p.unrouted); n > 0 && p.unrouted[n-1] == o {
		dedupKey = "" // nothing gets it, so a second send would be a duplicate of nothing
	}
	p.batch.Appends = extend(p.batch.Appends, o.Shard, o.Routed, o.Entry, dedupKey, remaining)
	return nil
}

func (p *plan) route(ctx context.Context, o *Outgoing) error {
	table, err := p.table(ctx, o.Shard)
	if err != nil {
		return err
	}
	if table.Awaits(o.Target.Destination, p.commits.Lease) {
		return ErrAwaitingSubscriptions
	}
	match := table.Match(o.Target.Destination)
	var fields *codec.JMSFields
	if match.Selective() {
		fields = new(codec.JMSFields)
		if _, err := codec.Decode((*message.Message)(fields), &o.Entry, o.Target.Destination); err != nil {
			return err
		}
	}
	if o.Routed = match.Queues(fields); len(o.Routed) == 0 && !match.Retained() {
		p.unrouted = append(p.unrouted, o)
	}
	for _, c := range match.Copies {
		entry := transports.Entry{ID: o.Entry.ID, Head: o.Entry.Head, Body: o.Entry.Body, Expires: codec.StoreMillis(p.commits.Store.Now().Add(c.For))}
		dedupKey := o.DedupKey
		if dedupKey != "" {
			dedupKey = DedupKeyOf(c.Queue, dedupKey)
		}
		p.copies = extend(p.copies, o.Shard, []transports.Queue{c.Queue}, entry, dedupKey, 1)
	}
	return nil
}

func (p *plan) table(ctx context.Context, shard transports.Shard) (*routing.Table, error) {
	for _, table := range slices.Backward(p.tables) {
		if table.Guard.Key.Shard == shard {
			return table, nil
		}
	}
	table, err := p.commits.Router.Current(ctx, shard)
	if err == nil {
		p.tables, p.batch.Guards = append(p.tables, table), append(p.batch.Guards, table.Guard)
	}
	return table, err
}

// extend adds entry to the last append if that goes to the same queues, else starts one with room for more.
func extend(appends []transports.Append, shard transports.Shard, queues []transports.Queue, entry transports.Entry, dedupKey string, room int) []transports.Append {
	if n := len(appends); n == 0 || appends[n-1].Shard != shard || !sameQueues(appends[n-1].Queues, queues) {
		appends = append(appends, transports.Append{Shard: shard, Queues: queues, Entries: make([]transports.Entry, 0, room)})
	}
	last := &appends[len(appends)-1]
	if dedupKey != "" && last.DedupKeys == nil {
		last.DedupKeys = make([]string, len(last.Entries), cap(last.Entries)+1)
	}
	if last.Entries = append(last.Entries, entry); last.DedupKeys != nil {
		last.DedupKeys = append(last.DedupKeys, dedupKey)
	}
	return appends
}

func sameQueues(x, y []transports.Queue) bool {
	return len(x) == len(y) && (len(x) == 0 || &x[0] == &y[0] || slices.Equal(x, y))
}

func (p *plan) noteUnrouted() {
	var note *journal.Writer
	for i, o := range p.unrouted {
		if note == nil {
			note = journal.NewWriter(o.Target, p.commits.Worker, 1)
		}
		note.Add(&journal.Event{ID: o.Entry.ID, Kind: journal.Unrouted, At: p.commits.Store.Now().UnixMilli(), Details: codec.OriginOf(p.commits.Telemetry, &o.Entry, o.Target)})
		if i+1 == len(p.unrouted) || p.unrouted[i+1].Target != o.Target {
			p.batch.Notes, note = append(p.batch.Notes, transports.Note{Shard: o.Shard, Data: note.Bytes()}), nil
		}
	}
}

// noteReplaced journals, in a commit of its own, what only the batch's answer could tell.
func (p *plan) noteReplaced(ctx context.Context, replaced []transports.Replacement) {
	if len(replaced) == 0 {
		return
	}
	cm, notes := p.commits, map[transports.Queue]*journal.Writer{}
	for _, r := range replaced {
		if notes[r.Queue] == nil {
			notes[r.Queue] = journal.NewWriter(r.Queue, cm.Worker, len(replaced))
		}
		notes[r.Queue].Add(&journal.Event{ID: r.Old, Kind: journal.Replaced, At: cm.Store.Now().UnixMilli(), Details: &journal.Details{Effects: []transports.ID{r.New}}})
	}
	b := &transports.Batch{JournalBytes: p.batch.JournalBytes}
	for q, note := range notes {
		b.Notes = append(b.Notes, transports.Note{Shard: q.Shard(), Data: note.Bytes()})
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, _ = cm.Store.Commit(ctx, b) // the send is stored, and a gap in a trace is all that a failure costs
}

// reloadTables reports whether any table that the plan used has changed.
func (p *plan) reloadTables(ctx context.Context) (stale bool, err error) {
	p.committing = false
	if len(p.tables) == 0 {
		return false, nil
	}
	shards := make([]transports.Shard, len(p.tables))
	for i, table := range p.tables {
		shards[i] = table.Guard.Key.Shard
	}
	fresh, err := p.commits.Router.Load(ctx, shards...)
	return !slices.EqualFunc(fresh, p.tables, func(x, y *routing.Table) bool { return x.Guard == y.Guard }), err
}

// stored follows up on a batch that was applied.
func (p *plan) stored(ctx context.Context, sends []*Outgoing, result transports.Result) {
	cm := p.commits
	if len(result.Duplicates) > 0 { // which counts entries, and a record that was written here is none
		sends = slices.DeleteFunc(slices.Clone(sends), func(o *Outgoing) bool { return o.record && (o.Shard == p.home || !cm.UsesOutboxes()) })
	}
	for i, firstID := range result.Duplicates {
		if i < len(sends) {
			sends[i].FirstID = firstID
		}
	}
	for _, o := range p.unrouted {
		o.Unrouted = true
		topic := o.Target.Destination.Name()
		cm.Telemetry.Unrouted(ctx, o.Target.Destination)
		cm.Warnings.Once(topic, "no subscription matches a message on this topic, so it was dropped", "topic", topic)
	}
	for i := range p.batch.Appends {
		cm.OnAppend(&p.batch.Appends[i])
	}
	p.noteReplaced(ctx, result.Replaced)
	for _, outbox := range p.outboxes {
		cm.Serve(outbox)
	}
}

// leaveReservedRoom has the batch leave the room that a sender in another process waits for.
func (p *plan) leaveReservedRoom() {
	for _, table := range p.tables {
		if r := table.Reserved; r != nil && r.By != p.commits.Instance && r.Until > p.commits.Store.Now().UnixMilli() {
			p.batch.Headroom = maps.Clone(p.batch.Headroom) // it is the change's, which may be tried again
			LeaveRoom(&p.batch, transports.Queue{Destination: r.Destination, Subscription: r.Subscription}, r.Room)
		}
	}
}

// LeaveRoom lowers q's depth limit for b.
func LeaveRoom(b *transports.Batch, q transports.Queue, room int64) {
	if b.Headroom == nil {
		b.Headroom = map[transports.Queue]int64{}
	}
	b.Headroom[q] -= room
}
