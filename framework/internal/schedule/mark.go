package schedule

import (
	"context"
	"time"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/transports"
)

// A mark and its record are in two shards, which Redis does not read at one instant and a cluster cannot change in one
// commit. Three rules keep a tick from being sent for a schedule that has been changed, and a mark from being left:
//
//   - A change writes the record and then the mark. Others read the mark and then the record.
//   - No tick is sent without a mark, since one that is missing looks the same before and after a deletion.
//   - Whoever creates a mark looks afterwards whether its schedule is still there.

// markAndRecord reads both for each of listings, in the order that the first rule asks for.
func (sc *Scheduler) markAndRecord(ctx context.Context, listings ...Listing) (marks, records []transports.Record, err error) {
	markKeys, recordKeys := make([]transports.RecordKey, len(listings)), make([]transports.RecordKey, len(listings))
	for i, l := range listings {
		markKeys[i], recordKeys[i] = l.markKey(), recordKey(l.Name)
	}
	if marks, err = sc.Store.Records(ctx, markKeys...); err == nil {
		records, err = sc.Store.Records(ctx, recordKeys...)
	}
	return marks, records, err
}

// renewal gives the mark of a schedule a new version, which stops any tick that is under way.
type renewal struct {
	Listing
	// version is that of the mark as it was read.
	version string
	last    time.Time
}

// markChange is what a change of a schedule does to marks. Either part may be nil.
type markChange struct {
	renew *renewal
	drop  *Listing
}

// addTo is for a store on which one commit reaches every shard.
func (m markChange) addTo(c *commit.Change) {
	if m.renew != nil {
		c.Replace(m.renew.markKey(), m.renew.version, timeValue(m.renew.last), 0)
	}
	if m.drop != nil {
		c.Puts = append(c.Puts, transports.Put{Key: m.drop.markKey()})
	}
}

// changeMarks is for a cluster, once the record has changed.
func (sc *Scheduler) changeMarks(ctx context.Context, m markChange) (err error) {
	if m.renew != nil {
		err = sc.renewMark(ctx, *m.renew)
	}
	if m.drop != nil && err == nil {
		err = sc.dropUnusedMark(ctx, *m.drop)
	}
	return err
}

func (sc *Scheduler) renewMark(ctx context.Context, r renewal) error {
	for {
		replaced, err := sc.replaceMark(ctx, r.Listing, r.version, timeValue(r.last))
		if replaced && r.version == "" {
			return sc.dropUnusedMark(ctx, r.Listing)
		} else if replaced || err != nil {
			return err
		}
		marks, err := sc.Store.Records(ctx, r.markKey())
		if err != nil {
			return err
		}
		r.version, r.last = marks[0].Version, lastSend(marks[0], r.last) // the time that a tick has just written is right
	}
}

// dropUnusedMark removes l's mark, unless the schedule that now has its name uses it.
func (sc *Scheduler) dropUnusedMark(ctx context.Context, l Listing) error {
	for {
		marks, records, err := sc.markAndRecord(ctx, l)
		if err != nil || marks[0].Version == "" {
			return err
		}
		if current := recordOf(records[0]); current.Name != "" && !current.Deleted && current.markKey() == l.markKey() {
			return nil
		}
		if replaced, err := sc.replaceMark(ctx, l, marks[0].Version, nil); replaced || err != nil {
			return err
		}
	}
}

func (sc *Scheduler) replaceMark(ctx context.Context, l Listing, version string, value []byte) (replaced bool, err error) {
	b := &transports.Batch{}
	b.Replace(l.markKey(), version, value, 0)
	result, err := sc.Store.Commit(ctx, b)
	return err == nil && !result.GuardFailed, err
}
