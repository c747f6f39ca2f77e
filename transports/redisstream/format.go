package redisstream

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	// A namespace begins at firstFormat, until RaiseFormat.
	firstFormat, newestFormat = "1", "2"

	// A worker of the first release that has stopped may be on its way back for this long. A member whose lease has run
	// out may be such a worker, in an outage.
	oldWorkerReturns, lapsedMemberReturns = 10 * time.Minute, 24 * time.Hour
	// offerPeriod is the least time between two looks for such workers.
	offerPeriod = 10 * time.Second
	// In format 1, removing a message from behind others of its key searches their lane. This many are worth format 2.
	manyBehindKeys = 64
)

func (t *Transport) checkFormat(stored string) error {
	if t.format2.Store(stored == newestFormat); stored != "" && stored != firstFormat && stored != newestFormat {
		return fmt.Errorf("%w: namespace %q at %s has format %.20q, and this release reads up to %s; upgrade it",
			transports.ErrNewerFormat, t.namespace, t.address, stored, newestFormat)
	}
	return nil
}

// RaiseFormat marks the namespace as holding format 2.
func (t *Transport) RaiseFormat(ctx context.Context) error {
	r, err := t.run(ctx, raiseFormatScript, t.keys.format(), firstFormat, newestFormat)
	if err != nil {
		return err
	}
	return t.checkFormat(r.text())
}

// offerFormat2 raises the format if that would make b cheaper, and no worker that reads only format 1 may come back.
// Whatever fails here, b can be stored in format 1.
func (t *Transport) offerFormat2(ctx context.Context, b *transports.Batch) {
	if t.noPacks || t.format2.Load() || !gainsFromFormat2(b) {
		return
	}
	began, next := wait.Monotonic(), t.nextOffer.Load()
	if int64(began) < next || !t.nextOffer.CompareAndSwap(next, math.MaxInt64) {
		return
	}
	if old, err := t.hasOldWorkers(ctx); err == nil && !old && t.RaiseFormat(ctx) == nil {
		t.nextOffer.Store(0) // a flush takes the format with it
		return
	}
	// The look reads every queue, so a large namespace gets it less often.
	t.nextOffer.Store(int64(began + min(max(offerPeriod, 100*(wait.Monotonic()-began)), oldWorkerReturns)))
}

func gainsFromFormat2(b *transports.Batch) bool {
	for i := range b.Appends {
		if a := &b.Appends[i]; len(a.Queues) >= leastSharers || hasPacks(a) || len(a.Entries) > 0 && a.Entries[0].Expires != 0 && isUnordered(&a.Entries[0]) {
			return true
		}
	}
	behindKeys := 0
	for i := range b.Settles {
		for _, c := range b.Settles[i].Changes {
			if m := c.Message; m.Key != "" && (m.Status == transports.Blocked || m.Status == transports.Delayed) {
				behindKeys++
			}
		}
	}
	return behindKeys >= manyBehindKeys
}

func (t *Transport) hasOldWorkers(ctx context.Context) (bool, error) {
	queues, err := t.Queues(ctx)
	if err != nil {
		return false, err
	}
	calls := make([]*call, len(queues))
	for i, q := range queues {
		calls[i] = t.scriptCall(oldWorkersScript, t.keys.queue(q), oldWorkerReturns.Milliseconds(), lapsedMemberReturns.Milliseconds())
	}
	err = t.repeatable(ctx, calls...)
	return slices.ContainsFunc(calls, func(c *call) bool { return c.reply.int() == 1 }), err
}
