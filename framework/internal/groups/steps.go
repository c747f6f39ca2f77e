package groups

import (
	"cmp"
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// sentStep is a Then or Else that has been sent.
type sentStep struct {
	ID string              `json:"id"`
	To message.Destination `json:"to"`
	// MovedTo has the queues that it was moved or retried into, the last time at MovedAt.
	MovedTo []transports.Queue `json:"movedTo,omitempty"`
	MovedAt int64              `json:"movedAt,omitempty"`
}

func (s *State) noteSent(steps []*commit.Outgoing) {
	for _, o := range steps {
		s.Sent = append(s.Sent, sentStep{ID: o.ID(), To: o.Target.Destination})
	}
}

// FollowSteps is called before messages of from are carried into a queue. It tells the groups whose Then or Else are
// among them where to look for those.
func FollowSteps(ctx context.Context, cm *commit.Committer, messages []*transports.Stored, from, into transports.Queue) error {
	var ids []string
	var keys []transports.RecordKey
	for _, m := range messages {
		extras, _ := envelope.DecodeHead(m.Head, from.Destination, new(message.Message)) // a damaged one tells of no group
		if extras.Parent != (transports.ID{}) && RefOf(extras) == (Ref{}) {
			ids, keys = append(ids, m.ID.String()), append(keys, StateKey(extras.Parent))
		}
	}
	if len(keys) == 0 {
		return nil
	}
	records, err := cm.Store.Records(ctx, keys...)
	updates, ctx := errgroup.WithContext(ctx)
	updates.SetLimit(groupsAtOnce)
	for i, record := range records {
		if record.Version == "" { // its parent is a message
			continue
		}
		updates.Go(func() error {
			return cm.UpdateRecord(ctx, keys[i], 0, func(old []byte, _ *commit.Change) ([]byte, error) {
				state, _ := StateOf(transports.Record{Value: old})
				if state == nil || !state.noteMoved(ids[i], into, cm.Store.Now()) {
					return nil, nil
				}
				return encode(state), nil
			})
		})
	}
	return cmp.Or(updates.Wait(), err)
}

// noteMoved reports whether id is that of Then or Else.
func (s *State) noteMoved(id string, into transports.Queue, now time.Time) bool {
	i := slices.IndexFunc(s.Sent, func(step sentStep) bool { return step.ID == id })
	if i < 0 {
		return false
	}
	step := &s.Sent[i]
	if step.MovedAt = now.UnixMilli(); !slices.Contains(step.MovedTo, into) {
		step.MovedTo = append(step.MovedTo, into)
	}
	return true
}

// hasUnfinishedStep reports whether Then or Else may still be stored, if only as a dead letter, and so may yet read results.
func (f *folding) hasUnfinishedStep(ctx context.Context, cm *commit.Committer) (bool, error) {
	if len(f.Sent) == 0 {
		return false, nil
	}
	for _, step := range f.Sent {
		if stored, err := step.mayBeStored(ctx, cm); stored || err != nil {
			return stored, err
		}
	}
	// A move that began during the search has changed the record.
	records, err := cm.Store.Records(ctx, StateKey(f.id))
	return err == nil && records[0].Version != f.version, err
}

func (step sentStep) mayBeStored(ctx context.Context, cm *commit.Committer) (bool, error) {
	if step.MovedAt != 0 && cm.AgeOf(step.MovedAt) < cm.ResultTTL { // it may be between two queues
		return true, nil
	}
	id, _ := transports.ParseID(step.ID) // a damaged one is found nowhere
	queues, err := step.queues(ctx, cm)
	if err != nil {
		return false, err
	}
	for _, q := range queues {
		if found, err := transports.FindQuickly(ctx, cm.Inspector, q, id); found != nil || err != nil {
			return found != nil, err
		}
	}
	for _, q := range step.MovedTo { // there it is out of the order of ids, and a quick search could miss it
		if found, err := cm.Inspector.Find(ctx, q, id, time.UnixMilli(step.MovedAt)); found != nil || err != nil {
			return found != nil, err
		}
	}
	return false, nil
}

func (step sentStep) queues(ctx context.Context, cm *commit.Committer) (queues []transports.Queue, err error) {
	if step.To.IsQueue() {
		return []transports.Queue{{Destination: step.To}}, nil
	}
	tables, err := cm.Router.Load(ctx, transports.ShardOf(step.To))
	if err != nil {
		return nil, err
	}
	for _, route := range tables[0].Routes {
		if route.Topic.Matches(step.To) {
			queues = append(queues, route.Queue())
		}
	}
	return queues, nil
}
