package groups

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/journal"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/transports"
)

// groupsAtOnce keeps the groups that end or move together from waiting out one round trip after another.
const groupsAtOnce = 8

// folding is a group to which notices are being added.
type folding struct {
	id      transports.ID
	version string
	before  State
	// pages has the packed results to add to each.
	pages map[int64][]byte
	State
}

func (f *folding) succeeds() bool { return !f.before.Finished && f.Done >= f.Total }
func (f *folding) fails() bool    { return !f.before.Finished && f.before.Error == "" && f.Error != "" }

// Fold gives the change that adds the first n of notices to their groups. The caller acknowledges those in it.
func Fold(ctx context.Context, cm *commit.Committer, q transports.Queue, stored []*transports.Stored) (c *commit.Change, n int, err error) {
	notices, ids, places := make([]notice, len(stored)), make([]transports.ID, len(stored)), map[transports.ID]int{}
	var keys []transports.RecordKey
	for i := range stored {
		if json.Unmarshal(stored[i].Head, &notices[i]) == nil {
			ids[i], _ = transports.ParseID(notices[i].Group) // a damaged one is about no group, and is dropped
		}
		if _, known := places[ids[i]]; !known {
			places[ids[i]], keys = len(keys), append(keys, StateKey(ids[i]))
		}
	}
	records, err := cm.Store.Records(ctx, keys...)
	if err != nil {
		return nil, 0, err
	}
	c = &commit.Change{Home: q.Shard()}
	groups, freed := map[transports.ID]*folding{}, []*folding{}
	for size := 0; n < len(notices) && size < client.BodyBytes; n++ {
		f := groups[ids[n]]
		if f == nil {
			record := records[places[ids[n]]]
			state, _ := StateOf(record)
			if state == nil { // a part has outlasted its group, and nothing else would free its result
				if err := free(ctx, cm, resultKeys(ids[n], notices[n].Results)); err != nil {
					return nil, 0, err
				}
				continue
			}
			f = &folding{id: ids[n], version: record.Version, before: *state, State: *state}
			groups[f.id], size = f, size+f.StepBytes
		}
		size += f.addPacked(stored[n].Body)
		if f.add(notices[n].Counts); notices[n].Free {
			freed = append(freed, f)
		}
	}
	needed := make([]bool, len(freed))
	frees, freeing := errgroup.WithContext(ctx)
	frees.SetLimit(groupsAtOnce)
	for i, f := range freed {
		frees.Go(func() (err error) {
			if needed[i], err = f.hasUnfinishedStep(freeing, cm); err != nil || needed[i] {
				return err
			}
			return f.freeResults(freeing, cm)
		})
	}
	if err := frees.Wait(); err != nil {
		return nil, 0, err
	}
	for i, f := range freed {
		if needed[i] {
			c.Sends = append(c.Sends, f.freeAfter(cm, f.id, max(cm.ResultTTL, time.Second)))
			continue
		}
		delete(groups, f.id)
		c.Puts = append(c.Puts, transports.Put{Key: StateKey(f.id)}, transports.Put{Key: stepsKey(f.id)})
	}
	if err := extendPages(ctx, cm, c, groups); err != nil {
		return nil, 0, err
	}
	return c, n, advance(ctx, cm, c, q, groups)
}

// freeResults frees the layout first, which tells a reader of results that some may be gone.
func (f *folding) freeResults(ctx context.Context, cm *commit.Committer) error {
	keys := append([]transports.RecordKey{layoutKey(f.id)}, resultKeys(f.id, f.Results)...)
	if f.Paged {
		keys = append(keys, pageKeys(f.id, span{0, f.Total})...)
	}
	return free(ctx, cm, keys)
}

// advance adds to c the new records of groups, and what follows from them.
func advance(ctx context.Context, cm *commit.Committer, c *commit.Change, q transports.Queue, groups map[transports.ID]*folding) (err error) {
	var due []*folding
	var keys []transports.RecordKey
	for _, f := range groups {
		if f.StepBytes > 0 && (f.succeeds() || f.fails()) {
			due, keys = append(due, f), append(keys, stepsKey(f.id))
		}
	}
	steps := map[*folding]transports.Record{}
	if len(due) > 0 {
		records, err := cm.Store.Records(ctx, keys...)
		if err != nil {
			return err
		}
		for i, f := range due {
			steps[f] = records[i]
		}
	}
	note, noted := journal.NewWriter(q, cm.Worker, len(due)), false
	for _, f := range groups {
		r := wire.NewReader(steps[f].Value)
		then, otherwise := r.Field(), r.Rest()
		follow := func(kind journal.Kind, saved []byte) {
			event := journal.Event{ID: f.id, Kind: kind, At: cm.Store.Now().UnixMilli(), Details: &journal.Details{}}
			if kind != journal.Acked {
				event.Error = f.Error
			}
			for _, o := range f.load(cm, saved) {
				c.Sends, event.Effects = append(c.Sends, o), append(event.Effects, o.Entry.ID)
			}
			note.Add(&event)
			noted = true
		}
		if f.fails() {
			follow(journal.Failed, otherwise)
		}
		if f.succeeds() {
			follow(journal.Acked, then)
		} else if !f.Finished && f.Unsettled() <= 0 && f.before.Unsettled() > 0 {
			follow(journal.Dead, nil)
		}
		if !f.Finished && f.Done+f.Lost >= f.Total {
			c.Sends = append(c.Sends, f.finish(cm, f.id))
		}
		c.Replace(StateKey(f.id), f.version, encode(&f.State), 0)
	}
	if noted {
		c.Notes = []transports.Note{{Shard: c.Home, Trouble: true, Data: note.Bytes()}}
	}
	return nil
}

// load gives Then or Else, as sent now.
func (f *folding) load(cm *commit.Committer, saved []byte) []*commit.Outgoing {
	if len(saved) == 0 {
		return nil
	}
	sends, err := commit.LoadSends(saved)
	if err != nil {
		cm.Log.Error("what was to follow a group cannot be read", "group", f.id.String(), "error", err)
	}
	for _, o := range sends {
		o.Entry.ID, o.Via = cm.NewID(o.Shard), f.Home
	}
	f.noteSent(sends)
	return sends
}

// finish gives the notice that frees the group when it has been kept for long enough.
func (s *State) finish(cm *commit.Committer, id transports.ID) *commit.Outgoing {
	s.Finished = true
	return s.freeAfter(cm, id, cm.ResultTTL)
}

func (s *State) freeAfter(cm *commit.Committer, id transports.ID, d time.Duration) *commit.Outgoing {
	o := noticeTo(cm, s.Home, &notice{Group: id.String(), Free: true})
	o.Entry.Due = codec.StoreMillis(cm.Store.Now().Add(d))
	return o
}

// ErrFinished marks a group that cannot be aborted any more.
var ErrFinished = errors.New("the group has finished")

// Abort sees to it that neither Then nor Else follows from now on. It gives nil if there is no such group.
func Abort(ctx context.Context, cm *commit.Committer, id transports.ID) (state *State, err error) {
	err = cm.UpdateRecord(ctx, StateKey(id), 0, func(old []byte, c *commit.Change) (_ []byte, err error) {
		if state, err = StateOf(transports.Record{Value: old}); state == nil || state.Aborted {
			return nil, err
		} else if state.Finished {
			return nil, fmt.Errorf("%w, with %d of %d parts done", ErrFinished, state.Done, state.Total)
		}
		note := journal.NewWriter(role.GroupsOf(state.Home), cm.Worker, 1)
		note.Add(&journal.Event{ID: id, Kind: journal.Aborted, At: cm.Store.Now().UnixMilli()})
		state.Aborted, c.Durable, c.Notes = true, true, []transports.Note{{Shard: c.Home, Trouble: true, Data: note.Bytes()}}
		c.Sends = []*commit.Outgoing{state.finish(cm, id)}
		return encode(state), nil
	})
	return state, err
}
