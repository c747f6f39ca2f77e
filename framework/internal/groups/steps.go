package groups

import (
	"context"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// sentStep is a Then or Else that has been sent.
type sentStep struct {
	ID string              `json:"id"`
	To message.Destination `json:"to"`
}

func (s *State) noteSent(steps []*commit.Outgoing) {
	for _, o := range steps {
		s.Sent = append(s.Sent, sentStep{o.ID(), o.Target.Destination})
	}
}

// hasUnfinishedStep reports whether Then or Else is still stored, if only as a dead letter, and so may yet read results.
func (s *State) hasUnfinishedStep(ctx context.Context, cm *commit.Committer) (bool, error) {
	for _, step := range s.Sent {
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
