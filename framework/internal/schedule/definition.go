// Package schedule sends messages on a timetable.
//
// A schedule is three things in the store. Its alarm is a message that holds its definition and is due at its next
// tick, so that schedules cost nothing while they wait. Its record, under its name, says which alarm is the current
// one. Its mark has the time of its last send, and is replaced in the commit that sends, which makes that happen once.
package schedule

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/onmessage/onmessage/framework/internal/cron"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const (
	// clockSkew is how far workers may disagree about the store's clock.
	clockSkew = time.Second
	// maxSetBack is how far back the clock may be set with no time of day sent again. Beyond that, its date was wrong.
	maxSetBack = 25 * time.Hour
)

// home is the shard of the alarms and of the records.
var home = role.StoredSchedules.Shard()

// Listing says when and where a schedule sends. Its JSON form is stored.
type Listing struct {
	Name string              `json:"name"`
	Cron string              `json:"cron"`
	To   message.Destination `json:"to"`
	// Declared is true of a schedule that a program declares in its code.
	Declared bool `json:"declared,omitempty"`
}

func (l Listing) queue() transports.Queue {
	if l.Declared {
		return role.DeclaredSchedules
	}
	return role.StoredSchedules
}

// markKey is in the shard of the destination, so that one commit can reach both.
func (l Listing) markKey() transports.RecordKey {
	return transports.RecordKey{Shard: transports.ShardOf(l.To), Name: "schedule/" + l.Name}
}

func recordKey(name string) transports.RecordKey {
	return transports.RecordKey{Shard: home, Name: "schedules/" + name}
}

// record is stored as JSON, with the id of the alarm as its version.
type record struct {
	Listing
	Digest []byte `json:"digest,omitempty"`
	// Deleted keeps the Apps that declare it, and still run, from storing it again.
	Deleted bool `json:"deleted,omitempty"`
}

// recordOf gives the zero record for one that is missing or damaged.
func recordOf(stored transports.Record) (r record) {
	if json.Unmarshal(stored.Value, &r) != nil {
		return record{}
	}
	return r
}

func timeOf(stored transports.Record) (time.Time, bool) {
	nanos, err := strconv.ParseInt(string(stored.Value), 10, 64)
	return time.Unix(0, nanos).UTC(), err == nil
}

func timeValue(t time.Time) []byte { return strconv.AppendInt(nil, t.UnixNano(), 10) }

// definition is a schedule that has been checked.
type definition struct {
	Listing
	ticks      cron.Schedule
	head, body []byte // of its message
	digest     []byte
}

func define(l Listing, m *message.Message, store transports.Description) (*definition, error) {
	ticks, cronErr := cron.Parse(l.Cron)
	head, messageErr := envelope.AppendHead(nil, l.To, m, envelope.Extras{})
	if err := errors.Join(message.ValidateName("schedule", l.Name), cronErr, l.To.Validate(), messageErr, store.Require(transports.Schedules)); err != nil {
		return nil, err
	}
	d := &definition{Listing: l, ticks: ticks, head: head, body: bytes.Clone(m.Body)}
	sum := sha256.Sum256(append(wire.AppendField(nil, d.alarmHead()), d.body...))
	d.digest = sum[:16]
	return d, nil
}

func describe(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("schedule %.220q: %w", name, err)
}

func (d *definition) alarmHead() []byte {
	listing, _ := json.Marshal(d.Listing) // its fields are all text
	return append(wire.AppendField(nil, listing), d.head...)
}

// listingOf reads an alarm's head, and gives the head of its message too.
func listingOf(alarm *transports.Stored) (l Listing, head []byte, err error) {
	r := wire.NewReader(alarm.Head)
	listing, head := r.Field(), r.Rest()
	err = errors.Join(r.Err(), json.Unmarshal(listing, &l))
	return l, head, err
}

// lastSend reads a mark. created stands in for one that is missing.
func lastSend(mark transports.Record, created time.Time) time.Time {
	if last, ok := timeOf(mark); ok {
		return last
	}
	return created
}

// startsOver reports whether the clock was set back so far that a schedule should count from now, and not wait
// for its last send to come round again. An interval waits out one tick, which it would else send twice in a row.
func startsOver(ticks cron.Schedule, last, now time.Time) bool {
	if ticks.TimesOfDay() {
		return last.Sub(now) > maxSetBack
	}
	return last.Sub(now) > clockSkew && !ticks.Next(ticks.Next(now)).After(last)
}

// latestTick gives the last tick up to now, and the one after it. first is a tick that is not after now.
func latestTick(ticks cron.Schedule, first, now time.Time) (latest, next time.Time) {
	// After a long downtime, this leaps ahead and does not walk through all that was missed.
	for latest, next = first, ticks.Next(first); !next.After(now); latest, next = next, ticks.Next(next) {
		for leap := now.Sub(next) / 2; leap > 0; leap /= 2 {
			if later := ticks.Next(next.Add(leap)); !later.After(now) {
				next = later
				break
			}
		}
	}
	return latest, next
}
