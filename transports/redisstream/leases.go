package redisstream

import (
	"context"
	"slices"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// Heartbeat renews each consumer's lease, in one round trip to each node.
func (t *Transport) Heartbeat(ctx context.Context, beats []transports.Beat) ([]transports.Pulse, error) {
	if len(beats) == 0 {
		return nil, t.repeatable(ctx, t.masterProbe(t.keys.format()))
	}
	calls := make([]*call, len(beats), len(beats)+1)
	for i, beat := range beats {
		c := beat.Consumer.(*consumer)
		calls[i] = t.scriptCall(heartbeatScript, c.prefix, c.member.Owner, c.epoch, (c.member.Lease + beat.Extension).Milliseconds(), beat.Info, beat.Sample,
			flag(beat.Judge), transports.SampleAge.Milliseconds(), transports.MaxSamples)
	}
	clock, asked := timeCall(calls[0].key), time.Now()
	err := t.repeatable(ctx, append(calls, clock)...)
	if !slices.ContainsFunc(calls, func(c *call) bool { return c.err == nil }) {
		return nil, err
	}
	t.readClock(clock, asked)
	pulses := make([]transports.Pulse, len(beats))
	for i, answer := range calls {
		c, r := beats[i].Consumer.(*consumer), answer.reply
		switch {
		case answer.err != nil:
			pulses[i].Err = answer.err
		case r.at(0).text() == "gone":
			pulses[i].Standing = transports.Gone
		case r.at(0).text() == "evicted":
			pulses[i].Standing = transports.Evicted
		default:
			pulses[i].Holding, pulses[i].Abandoned = r.at(2).int() == 1, r.at(4).texts()
			unannounced, ready := r.at(1).int() == 1, r.at(3).int() == 1
			// A consumer may be asleep beside ready messages because a wake-up was lost, or because it has yet to start polling.
			if changed := c.unannounced.Swap(unannounced) != unannounced; changed || ready {
				c.wake.Raise()
			}
		}
	}
	return pulses, nil
}

// Held lists the messages that owner holds in q.
func (t *Transport) Held(ctx context.Context, q transports.Queue, owner string, limit int,
	skip func(transports.Position, transports.Receipt) bool,
) (messages []transports.Stored, err error) {
	keys, receipt := t.keys.keysOf(q), formatReceipt(t.fence.current())
	listed, err := t.run(ctx, heldScript, keys.prefix, owner, receipt)
	// entry is the ref under which a message is stored: its own, or its part's.
	type held struct {
		transports.Stored
		entry string
	}
	var wanted []held
	for i, refs := 0, listed.at(0); i < refs.len(); i += 2 {
		ref, receipt := refs.at(i).text(), parseReceipt(refs.at(i+1).text())
		priority, position := parseRef(ref)
		positions := []transports.Position{position}
		if members := listed.at(1).at(i / 2).text(); members != "" {
			positions = positions[:0]
			for _, index := range []byte(members) {
				positions = append(positions, memberPosition(position, index))
			}
		}
		for _, p := range positions {
			if skip == nil || !skip(p, receipt) {
				wanted = append(wanted, held{transports.Stored{Entry: transports.Entry{Priority: priority}, Position: p}, ref})
			}
		}
	}
	slices.SortFunc(wanted, func(x, y held) int { return transports.CompareDelivery(&x.Stored, &y.Stored) })
	for some := range slices.Chunk(wanted, limit) {
		args, entries, positions := []any{owner, receipt}, map[string]bool{}, map[transports.Position]bool{}
		for _, m := range some {
			if positions[m.Position] = true; !entries[m.entry] {
				args, entries[m.entry] = append(args, m.entry), true
			}
		}
		var r reply
		if r, err = t.run(ctx, heldScript, keys.prefix, args...); r.at(0).int() > 0 {
			t.log.Warn("something deleted entries from the stream while a worker held them", "queue", q.String(), "entries", r.at(0).int())
		}
		messages = keys.appendPage(nil, r.at(1), func(receipt string) transports.Stored {
			return transports.Stored{Receipt: parseReceipt(receipt), Owner: owner, Status: transports.Running}
		})
		messages = slices.DeleteFunc(messages, func(m transports.Stored) bool { return !positions[m.Position] })
		if len(messages) > 0 || err != nil {
			break
		}
	}
	slices.SortFunc(messages, func(x, y transports.Stored) int { return transports.CompareDelivery(&x, &y) })
	return messages, err
}
