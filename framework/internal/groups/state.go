// Package groups follows the parts of a group to their end, and keeps results.
//
// The commit that finishes a part also appends a notice to a queue of the framework's own. Whoever takes notices adds
// them to the group's record, in the commit that acknowledges them and that sends Then or Else. So each part counts
// once, and each of those is sent once, whoever dies when.
package groups

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Counts are a group's parts by how they have ended, or a change to that.
type Counts struct {
	Done int64 `json:"done,omitempty"`
	// Dead parts may yet be retried. Lost ones have expired or were removed.
	Dead int64 `json:"dead,omitempty"`
	Lost int64 `json:"lost,omitempty"`
	// Error tells of the first part that was dead or lost.
	Error string `json:"error,omitempty"`
	// Results spans the parts that have left one in a record of its own.
	Results span `json:"results,omitzero"`
	// MovedTo has the queues that parts were moved into.
	MovedTo []transports.Queue `json:"movedTo,omitempty"`
}

// State is a group's record. It is stored as JSON, and its size does not depend on the group's.
type State struct {
	Counts
	Total int64               `json:"total"`
	Home  message.Destination `json:"home"`
	// First is the queue of its first part.
	First message.Destination `json:"first,omitzero"`
	// StepBytes is the size of the record that has Then and Else.
	StepBytes int  `json:"stepBytes,omitempty"`
	Aborted   bool `json:"aborted,omitempty"`
	// Paged says that it has pages of results.
	Paged bool `json:"paged,omitempty"`
	// Sent has Then and Else, once they are. The group is not freed while one of them is unfinished.
	Sent []sentStep `json:"sent,omitempty"`
	// Finished says that nothing more can come of it, and that its end is planned.
	Finished bool `json:"finished,omitempty"`
}

// Unsettled counts the parts that wait or run.
func (s *State) Unsettled() int64 { return s.Total - s.Done - s.Dead - s.Lost }

// Layout is what a group was made of. It is stored as JSON.
type Layout struct {
	Queues []message.Destination `json:"queues"`
	// FirstParts has as many ids as a trace links.
	FirstParts []string `json:"firstParts"`
	Cause      string   `json:"cause,omitempty"`
	// LastAbroad is the last part that goes through the outbox of the group's home.
	LastAbroad string `json:"lastAbroad,omitempty"`
}

// QueuesOf gives the queues in which a group's parts can be.
func QueuesOf(layout *Layout, state *State) (queues []transports.Queue) {
	for _, to := range layout.Queues {
		if q := (transports.Queue{Destination: to}); !slices.Contains(state.MovedTo, q) {
			queues = append(queues, q)
		}
	}
	return append(queues, state.MovedTo...)
}

func key(kind string, id transports.ID) transports.RecordKey {
	return transports.RecordKey{Shard: id.Shard(), Name: kind + "/" + id.String()}
}

// StateKey names the record of a group.
func StateKey(id transports.ID) transports.RecordKey { return key("group", id) }

func layoutKey(id transports.ID) transports.RecordKey { return key("group-layout", id) }
func stepsKey(id transports.ID) transports.RecordKey  { return key("group-steps", id) }

// StateOf gives nil if there is no such group.
func StateOf(record transports.Record) (*State, error) { return parse[State](record) }

// ReadLayout gives nil if there is no such group.
func ReadLayout(ctx context.Context, c *client.Client, id transports.ID) (*Layout, error) {
	records, err := c.Store.Records(ctx, layoutKey(id))
	if err != nil {
		return nil, err
	}
	return parse[Layout](records[0])
}

func parse[T State | Layout](record transports.Record) (v *T, err error) {
	if len(record.Value) > 0 {
		if err := json.Unmarshal(record.Value, &v); err != nil {
			return nil, fmt.Errorf("a group's record is damaged: %w", err)
		}
	}
	return v, nil
}

func encode[T State | Layout | notice](v *T) []byte {
	encoded, _ := json.Marshal(v) // they hold only text and whole numbers
	return encoded
}

// A group's id has a sender's random bits of its own, and its parts count on from it. So an id tells its group and
// its place there, and no list of them is kept.

func partID(group transports.ID, index int, shard transports.Shard) transports.ID {
	id := group
	binary.BigEndian.PutUint64(id[:], binary.BigEndian.Uint64(group[:])+uint64(index)+1)
	binary.BigEndian.PutUint32(id[12:], uint32(id[12])<<24|uint32(shard))
	return id
}

// HasPart reports whether id is that of one of a group's parts.
func HasPart(group, id transports.ID) bool {
	return [5]byte(group[8:13]) == [5]byte(id[8:13]) && indexOf(group, id) >= 0
}

func indexOf(group, part transports.ID) int64 {
	return int64(binary.BigEndian.Uint64(part[:]) - binary.BigEndian.Uint64(group[:]) - 1)
}
