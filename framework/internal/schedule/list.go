package schedule

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/cron"
	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/transports"
)

const (
	listPage = 1000
	// maxListPasses bounds the search for alarms that keep moving from one status to the next.
	maxListPasses = 8
)

// Listed is a schedule with the time of its last send, or of its start, and of the tick after that.
type Listed struct {
	Listing
	Last, Next time.Time
	ticks      cron.Schedule
	// alarm is nil for one that only format 1 lists.
	alarm *transports.Stored
}

// List gives every schedule, in order of name.
func (sc *Scheduler) List(ctx context.Context) (all []Listed, err error) {
	for _, q := range [...]transports.Queue{role.StoredSchedules, role.DeclaredSchedules} {
		alarms, err := sc.alarmsIn(ctx, q)
		if err != nil {
			return nil, err
		}
		for _, alarm := range alarms {
			if l, _, err := listingOf(alarm); err == nil {
				all = append(all, Listed{Listing: l, alarm: alarm})
			}
		}
	}
	records, err := sc.Store.Records(ctx, firstListKey)
	if err != nil {
		return nil, err
	}
	first, err := firstList(records[0].Value)
	if err != nil {
		return nil, err
	}
	for _, l := range first {
		l.Declared = true
		all = append(all, Listed{Listing: l})
	}
	current, parsed := all[:0], parser{}
	for page := range slices.Chunk(all, listPage) {
		var keys []transports.RecordKey
		for _, l := range page {
			keys = append(keys, recordKey(l.Name), l.markKey())
		}
		if records, err = sc.Store.Records(ctx, keys...); err != nil {
			return nil, err
		}
		for i, l := range page {
			var version string
			var created time.Time
			if l.alarm != nil {
				version, created = l.alarm.ID.String(), time.UnixMilli(l.alarm.ID.Millis()).UTC()
			}
			if records[2*i].Version != version {
				continue
			}
			if l.ticks, err = parsed.parse(l.Cron); err == nil {
				if l.Last = lastSend(records[2*i+1], created); !l.Last.IsZero() {
					l.Next = l.ticks.Next(l.Last)
				}
			}
			current = append(current, l)
		}
	}
	slices.SortFunc(current, func(x, y Listed) int { return cmp.Compare(x.Name, y.Name) })
	return current, nil
}

func (sc *Scheduler) alarmsIn(ctx context.Context, q transports.Queue) (map[transports.ID]*transports.Stored, error) {
	alarms := map[transports.ID]*transports.Stored{}
	var removedBefore int64
	for pass := range maxListPasses {
		stats, err := sc.Inspector.Stats(ctx, []transports.Queue{q})
		if err != nil {
			return nil, err
		}
		s := &stats[0]
		if pass == 0 {
			removedBefore = s.Removed
		}
		// One that has been removed since it was read must not stand in for one that was missed.
		if int64(len(alarms))-(s.Removed-removedBefore) >= s.Delayed+s.Ready+s.Running {
			break
		}
		for _, status := range [...]transports.Status{transports.Ready, transports.Running, transports.Delayed} {
			for after := (*transports.Stored)(nil); ; {
				page, err := sc.Inspector.Browse(ctx, q, status, after, listPage)
				if err != nil {
					return nil, err
				} else if len(page) == 0 {
					break
				}
				for i := range page {
					after, page[i].Body = &page[i], nil
					alarms[after.ID] = after
				}
			}
		}
	}
	return alarms, nil
}

// parser reads each expression once, since loading a zone takes far longer than a tick.
type parser map[string]cron.Schedule

func (p parser) parse(expression string) (ticks cron.Schedule, err error) {
	if ticks = p[expression]; ticks == nil {
		if ticks, err = cron.Parse(expression); err == nil {
			p[expression] = ticks
		}
	}
	return ticks, err
}
