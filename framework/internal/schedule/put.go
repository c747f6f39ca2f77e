package schedule

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"time"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// ErrStored is why Forget refuses a schedule that no program declares.
var ErrStored = errors.New("it is kept in the store and would not come back; delete it instead")

// firstListKey is where format 1 lists its schedules, all of them declared.
var firstListKey = transports.RecordKey{Name: "schedules"}

// Put adds a stored schedule, or replaces the one with its name.
func (sc *Scheduler) Put(ctx context.Context, l Listing, m *message.Message) error {
	d, err := define(l, m, sc.About)
	if err == nil {
		err = sc.Commits.CheckFormat(ctx, &commit.Outgoing{Entry: codec.EntryOf(m)})
	}
	if err == nil {
		err = sc.put(ctx, d, differs, sc.Store.Now())
	}
	return describe(l.Name, err)
}

// These say when put replaces what it finds.
func differs(old record, d *definition) bool { return !bytes.Equal(old.Digest, d.digest) }
func missing(old record, _ *definition) bool { return old.Name == "" }
func always(record, *definition) bool        { return true }

// put counts ticks from since, if the store does not know of an earlier send.
func (sc *Scheduler) put(ctx context.Context, d *definition, when func(record, *definition) bool, since time.Time) error {
	for {
		records, err := sc.Store.Records(ctx, recordKey(d.Name), d.markKey(), clockKey)
		if err != nil {
			return err
		}
		old, mark, now := recordOf(records[0]), records[1], sc.Store.Now()
		if !when(old, d) {
			return nil
		}
		// A tick that it has missed is still sent, unless the times have changed.
		last := lastSend(mark, since)
		if old.Name != "" && old.Cron != d.Cron || old.Name == "" && !d.Declared || startsOver(d.ticks, last, now) {
			last = now
		}
		alarm := transports.Entry{ID: sc.Commits.NewID(home), Head: d.alarmHead(), Body: d.body, Due: codec.StoreMillis(d.ticks.Next(last))}
		c := &commit.Change{Home: home, Sends: []*commit.Outgoing{commit.Exactly(d.queue(), alarm)}}
		value, _ := json.Marshal(record{Listing: d.Listing, Digest: d.digest}) // its fields are all text
		c.Replace(recordKey(d.Name), records[0].Version, value, 0)
		c.Puts[0].Version = alarm.ID.String()
		if seen, _ := timeOf(records[2]); now.After(seen) {
			c.Puts = append(c.Puts, clockAt(now))
		}
		marks := markChange{renew: &renewal{Listing: d.Listing, version: mark.Version, last: last}}
		if old.Name != "" && old.markKey() != d.markKey() {
			marks.drop = &old.Listing
		}
		if done, err := sc.replaceAlarm(ctx, c, records[0], marks); done || err != nil {
			return err
		}
	}
}

// replaceAlarm commits c, removes the alarm that old names, and changes marks. A tick that is under way then finds
// its mark changed, and is not sent. It reports false if it must be tried again from the start.
func (sc *Scheduler) replaceAlarm(ctx context.Context, c *commit.Change, old transports.Record, marks markChange) (done bool, err error) {
	// An alarm that is ringing cannot be removed. It goes when it next rings, and finds that it is not the current one.
	if id, err := transports.ParseID(old.Version); err == nil {
		q := recordOf(old).queue()
		alarm, err := sc.Inspector.Find(ctx, q, id, time.UnixMilli(id.Millis()))
		if err != nil {
			return false, err
		}
		if alarm != nil && alarm.Status != transports.Running {
			c.Settles = []transports.Settle{{Queue: q, Outcome: transports.Remove, Changes: []transports.Change{{Message: alarm}}}}
		}
	}
	if c.KeepThroughCrash(); !sc.UsesOutboxes() {
		marks.addTo(c)
	}
	if result, err := sc.Commits.Commit(ctx, c); err != nil || result.Refused() {
		return false, err
	}
	if sc.UsesOutboxes() {
		err = sc.changeMarks(ctx, marks)
	}
	return true, err
}

// Delete stops a schedule, and reports whether there was one. An App that declares it stores it again when it starts.
func (sc *Scheduler) Delete(ctx context.Context, name string) (found bool, err error) {
	return sc.remove(ctx, name, func(old record, c *commit.Change, marks *markChange) error {
		if marks.drop = &old.Listing; old.Declared {
			value, _ := json.Marshal(record{Listing: Listing{Name: name, To: old.To}, Deleted: true}) // its fields are all text
			c.Puts[0].Record = transports.Record{Version: rand.Text(), Value: value}
		}
		return nil
	})
}

// Forget takes a declared schedule off the list. An App that declares it, and runs, stores it again.
func (sc *Scheduler) Forget(ctx context.Context, name string) error {
	_, err := sc.remove(ctx, name, func(old record, c *commit.Change, _ *markChange) error {
		if c.Puts = append(c.Puts, transports.Put{Key: epochKey}); !old.Declared {
			return ErrStored
		}
		return nil
	})
	return err
}

func (sc *Scheduler) remove(ctx context.Context, name string, also func(record, *commit.Change, *markChange) error) (found bool, err error) {
	var first record
	err = sc.Commits.UpdateRecord(ctx, firstListKey, 0, func(old []byte, _ *commit.Change) ([]byte, error) {
		list, err := firstList(old)
		if l, listed := list[name]; listed && err == nil {
			first.Listing = l
			delete(list, name)
			return json.Marshal(list)
		}
		return nil, err
	})
	for done := false; err == nil && !done; {
		var records []transports.Record
		if records, err = sc.Store.Records(ctx, recordKey(name)); err != nil {
			break
		}
		old := recordOf(records[0])
		if old.Name == "" || old.Deleted {
			return first.Name != "", nil
		}
		c, marks := &commit.Change{Home: home}, markChange{}
		c.Replace(recordKey(name), records[0].Version, nil, 0)
		if err = also(old, c, &marks); err == nil {
			done, err = sc.replaceAlarm(ctx, c, records[0], marks)
		}
	}
	return err == nil, describe(name, err)
}

func firstList(value []byte) (list map[string]Listing, err error) {
	if len(value) > 0 {
		err = json.Unmarshal(value, &list)
	}
	return list, err
}
