package schedule

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/codec"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// A tick that could not be sent is tried again after a quarter of the time that it is late, within these.
const (
	minPostponement = 250 * time.Millisecond
	maxPostponement = time.Minute
)

// tick is an alarm that is ringing.
type tick struct {
	Listing
	alarm *transports.Stored
	head  []byte
	// mark has no version if no tick may be sent.
	mark transports.Record
	// at is the time that it stands for, and next that of the tick after it.
	at, next time.Time
	// send is nil if only its mark changes.
	send *commit.Outgoing
	op   *telemetry.Operation
	// due is when the alarm rings again, or 0 if it is not the current one.
	due *int64
}

// ring sends the ticks of alarms, and gives the time at which each is due again.
func (sc *Scheduler) ring(ctx context.Context, alarms []*transports.Stored) (dues []int64) {
	now := sc.Store.Now().UTC()
	ticks, listings, dues := map[*transports.Stored]*tick{}, make([]Listing, len(alarms)), make([]int64, len(alarms))
	alarms = slices.Clone(alarms)
	for i, alarm := range alarms {
		t := &tick{alarm: alarm, at: now, due: &dues[i]}
		t.Listing, t.head, _ = listingOf(alarm) // a damaged one has no record, and is removed
		t.postpone(now)
		ticks[alarm], listings[i] = t, t.Listing
	}
	marks, records, err := sc.markAndRecord(ctx, listings...)
	for i := 0; err == nil && i < len(alarms); i++ {
		switch t := ticks[alarms[i]]; {
		case records[i].Version != t.alarm.ID.String():
			*t.due = 0
		case marks[i].Version != "":
			t.mark = marks[i]
		default:
			if err = sc.renewMark(ctx, renewal{Listing: t.Listing, last: t.created()}); err == nil {
				t.lookAgain(now)
			}
		}
	}
	if parsed := (parser{}); err == nil {
		err = sc.WithBodies(ctx, alarms, func(loaded []*transports.Stored) error {
			byShard := map[transports.Shard][]*tick{}
			for _, alarm := range loaded {
				if t := ticks[alarm]; t.mark.Version != "" && sc.prepare(ctx, t, parsed, now) {
					shard := home
					if sc.UsesOutboxes() {
						shard = t.markKey().Shard
					}
					byShard[shard] = append(byShard[shard], t)
				}
			}
			for shard, due := range byShard {
				sc.sendAll(ctx, shard, due, now)
			}
			return nil
		})
	}
	sc.warn(ctx, "", err)
	return dues
}

func (t *tick) created() time.Time { return time.UnixMilli(t.alarm.ID.Millis()) }

func (t *tick) lookAgain(now time.Time) { *t.due = now.UnixMilli() }

func (t *tick) postpone(now time.Time) {
	*t.due = codec.StoreMillis(now.Add(min(max(now.Sub(t.at)/4, minPostponement), maxPostponement)))
}

func (sc *Scheduler) warn(ctx context.Context, name string, err error) {
	if err != nil && ctx.Err() == nil {
		sc.Warnings.Trouble("a schedule could not send; trying again", "schedule", name, "error", err)
	}
}

// prepare reports whether t has anything to commit.
func (sc *Scheduler) prepare(ctx context.Context, t *tick, parsed parser, now time.Time) bool {
	ticks, err := parsed.parse(t.Cron)
	if err != nil { // as when this machine does not know its zone
		sc.warn(ctx, t.Name, err)
		*t.due = codec.StoreMillis(now.Add(maxPostponement))
		return false
	}
	last := lastSend(t.mark, t.created())
	if startsOver(ticks, last, now) {
		t.next = ticks.Next(now)
		return true
	}
	first := ticks.Next(last)
	if first.After(now) {
		*t.due = codec.StoreMillis(first)
		return false
	}
	t.at, t.next = latestTick(ticks, first, now)
	t.postpone(now)

	m := message.Message{Body: t.alarm.Body}
	if _, err = envelope.DecodeHead(t.head, t.To, &m); err == nil {
		if m.DeliverAt.Before(t.at) {
			m.DeliverAt = t.at
		}
		ctx, t.op = sc.Telemetry.StartSend(ctx, t.To, 1)
		t.send = new(commit.Outgoing)
		err = sc.Commits.Encode(t.send, t.To, &m, envelope.Extras{Carrier: sc.Telemetry.Inject(ctx)}, false)
	}
	if err == nil {
		err = sc.Commits.CheckFormat(ctx, t.send)
	}
	if err != nil {
		sc.fail(ctx, t, err)
		return false
	}
	if !m.DeliverAt.After(now) {
		t.send.Entry.Due = 0
	}
	sc.Commits.LearnFanOut(ctx, t.send)
	return true
}

func (sc *Scheduler) fail(ctx context.Context, t *tick, err error) {
	t.op.End(ctx, err)
	sc.warn(ctx, t.Name, err)
}

func (sc *Scheduler) sendAll(ctx context.Context, shard transports.Shard, ticks []*tick, now time.Time) {
	for len(ticks) > 0 {
		n := 0
		for weight := 0; n < len(ticks) && weight < commit.MaxWeight; n++ {
			if weight++; ticks[n].send != nil {
				weight += sc.Commits.WeightOf(ticks[n].send)
			}
		}
		sc.send(ctx, shard, ticks[:n], now)
		ticks = ticks[n:]
	}
}

// send commits ticks together. If that is refused it halves them, so that one tick holds up no other.
func (sc *Scheduler) send(ctx context.Context, shard transports.Shard, ticks []*tick, now time.Time) {
	c := &commit.Change{Home: shard}
	for _, t := range ticks {
		if c.Replace(t.markKey(), t.mark.Version, timeValue(now), 0); t.send != nil {
			c.Sends, c.Admit = append(c.Sends, t.send), true
		}
	}
	result, err := sc.Commits.Commit(ctx, c)
	if err == nil && result.Refused() && len(ticks) > 1 && !sc.noRoomForAny(ctx, result, ticks) {
		sc.send(ctx, shard, ticks[:len(ticks)/2], now)
		sc.send(ctx, shard, ticks[len(ticks)/2:], now)
		return
	}
	if err == nil && result.Full != (transports.Queue{}) {
		err = fmt.Errorf("%v is %w", result.Full, transports.ErrFull)
	}
	for _, t := range ticks {
		switch {
		case err != nil:
			sc.fail(ctx, t, err)
		case result.GuardFailed:
			t.op.End(ctx, nil)
			t.lookAgain(now)
		default:
			t.op.End(ctx, nil)
			*t.due = codec.StoreMillis(t.next)
		}
	}
}

// noRoomForAny is true if all of ticks go to a queue that is at its limit.
func (sc *Scheduler) noRoomForAny(ctx context.Context, result transports.Result, ticks []*tick) bool {
	if slices.ContainsFunc(ticks, func(t *tick) bool { return t.send == nil || !slices.Contains(t.send.Routed, result.Full) }) {
		return false
	}
	stats, err := sc.Inspector.Stats(ctx, []transports.Queue{result.Full})
	return err != nil || stats[0].Ready+stats[0].Blocked+stats[0].Delayed+stats[0].Running >= result.MaxDepth
}
