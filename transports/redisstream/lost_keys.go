package redisstream

import (
	"context"
	"slices"
	"strings"

	"github.com/onmessage/onmessage/transports"
)

// hasLostKey is true of a damaged message that may stand in a key's lane: one that never was in the stream, and is in no pack.
func hasLostKey(c transports.Change) bool {
	m := c.Message
	return m.Damaged && m.Key == "" && m.Status != transports.Dead && counterOf(m.Position) != 0 && m.Hint == 0
}

// withLostKeys gives b with the keys of its damaged messages, whose lanes would otherwise stay blocked for good.
// Only the record names the key, so this searches the lanes. Damage is rare enough for that.
func (t *Transport) withLostKeys(ctx context.Context, b *transports.Batch) (*transports.Batch, error) {
	for i, s := range b.Settles {
		if !slices.ContainsFunc(s.Changes, hasLostKey) {
			continue
		}
		mended := *b
		mended.Settles = slices.Clone(b.Settles)
		mended.Settles[i].Changes = slices.Clone(s.Changes)
		lost := map[string]*transports.Stored{}
		for j, c := range s.Changes {
			if hasLostKey(c) {
				m := *c.Message
				mended.Settles[i].Changes[j].Message, lost[string(appendRef(nil, &m))] = &m, &m
			}
		}
		if err := t.findKeys(ctx, t.keys.queue(s.Queue)+"key|", lost); err != nil {
			return nil, err
		}
		b = &mended
	}
	return b, nil
}

// findKeys sets the Key of each lost message, by its ref, that is in one of the lanes.
func (t *Transport) findKeys(ctx context.Context, lanePrefix string, lost map[string]*transports.Stored) error {
	pattern := strings.ReplaceAll(lanePrefix, "*", `\*`) + "*"
	for cursor := "0"; ; {
		scan := &call{key: lanePrefix, args: []any{"SCAN", cursor, "MATCH", pattern, "COUNT", 1000}}
		if err := t.repeatable(ctx, scan); err != nil {
			return err
		}
		var lanes []*call
		for _, lane := range scan.reply.at(1).texts() {
			lanes = append(lanes, &call{key: lane, args: []any{"LRANGE", lane, 0, -1}})
		}
		if err := t.repeatable(ctx, lanes...); err != nil {
			return err
		}
		for _, lane := range lanes {
			for _, ref := range lane.reply.texts() {
				if m := lost[ref]; m != nil {
					m.Key = strings.TrimPrefix(lane.key, lanePrefix)
					delete(lost, ref)
				}
			}
		}
		if cursor = scan.reply.at(0).text(); cursor == "0" || len(lost) == 0 {
			return nil
		}
	}
}
