package sqlite

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// Fetch never waits for a message. Unless it expects one, it looks before it takes the write lock.
func (c *consumer) Fetch(ctx context.Context, req transports.FetchRequest) (fetched transports.Fetched, err error) {
	if err := ctx.Err(); err != nil {
		return transports.Fetched{}, err
	}
	req.GroupSize = max(req.GroupSize, 1)
	work, more := c.expectsWork.Swap(false), false
	look := func(q *queue) bool {
		now := time.Now()
		fetched = q.outlook(&req, now)
		return (q.hasWork() && req.Only == nil || len(req.Only) > 0) && q.allowance(&req, now) > 0
	}
	if !work {
		err = c.t.read(ctx, c.asMember(func(q *queue) { work = look(q) }))
	}
	if err == nil && work {
		err = c.t.write(ctx, lazy, c.asMember(func(q *queue) {
			if look(q) {
				fetched = c.take(q, &req)
			}
			more = len(fetched.Messages) > 0 && q.hasWork()
		}))
	}
	if more {
		c.expectsWork.Store(true)
	}
	if err != nil {
		return transports.Fetched{}, err
	}
	if len(fetched.Messages) == 0 {
		c.messages = nil // an idle consumer pins no memory
	}
	return fetched, nil
}

func (c *consumer) take(q *queue, req *transports.FetchRequest) transports.Fetched {
	now := time.Now()
	var places []place
	var fetched transports.Fetched
	var byTenant *tenantTake
	more, n := false, q.allowance(req, now)
	if req.TenantMax > 0 || req.TenantRate > 0 || q.hasTenants() {
		byTenant = q.beginTenantTake(req, now)
	}
	switch {
	case req.Only != nil:
		places = q.cutChosen(req.Only, n, byTenant, &fetched)
	case n == 0:
	case byTenant != nil:
		places, more = byTenant.cutInTurns(n)
	default:
		q.promote(int64(n))
		places = q.cutFirstReady(n)
	}
	clear(c.messages)
	c.messages = slices.Grow(c.messages[:0], len(places))
	if len(places) > 0 {
		receipt, groups := q.addTake(c.owner, places, req.GroupSize)
		q.spendRate(req.Rate, groups, now)
		for _, p := range places {
			m := p.stub(transports.Running)
			m.Receipt = receipt
			c.messages = append(c.messages, m)
		}
		if q.load(c.messages); byTenant != nil {
			for i, name := range byTenant.names {
				c.messages[i].Tenant = name
			}
		}
	}
	outlook := q.outlook(req, now)
	fetched.Messages, fetched.RetryIn, fetched.Paused = c.messages, outlook.RetryIn, outlook.Paused
	if byTenant != nil && n > 0 {
		fetched.RetryIn = byTenant.retryIn(more)
	}
	return fetched
}

// retryIn follows a take that only tenants' limits can have held back, so what is overdue is no reason to come back.
func (t *tenantTake) retryIn(more bool) time.Duration {
	t.saveTenants()
	t.tenants = nil
	next := t.tx.first("next_due_after", t.id, t.tx.now).int(0)
	if rested := t.nextRested(); rested != 0 && (next == 0 || rested < next) {
		next = rested
	}
	switch {
	case more || t.tx.first("tenants_due", t.id, t.tx.now) != nil:
		return time.Microsecond
	case next == 0:
		return 0
	}
	return time.Duration(min(max(next-t.tx.now, 1), 1<<40)) * time.Millisecond
}

func (q *queue) hasWork() bool { return q.count[transports.Ready] > 0 || q.hasOverdue() }

// cutChosen takes up to n of chosen out of Ready.
func (q *queue) cutChosen(chosen []*transports.Stored, n int, byTenant *tenantTake, fetched *transports.Fetched) (places []place) {
	for ; fetched.Tried < len(chosen) && len(places) < n; fetched.Tried++ {
		p := placeOf(chosen[fetched.Tried])
		s, ready := q.spanWith(transports.Ready, p)
		switch {
		case !ready:
			continue
		case byTenant == nil:
		case byTenant.allowed(s.tenant) == 0:
			if fetched.Resting == nil {
				fetched.Resting = map[string]time.Duration{}
			}
			fetched.Resting[s.tenant] = time.Duration(min(max(q.tenant(s.tenant).restsUntil-q.tx.now, 0), 1<<40)) * time.Millisecond
			continue
		default:
			byTenant.took(s.tenant, 1)
		}
		q.cut(s, p.seq)
		places = append(places, p)
	}
	return places
}

// allowance is how many messages the request may take now.
func (q *queue) allowance(req *transports.FetchRequest, now time.Time) int {
	if q.paused != 0 {
		return 0
	}
	groups := math.Inf(1)
	if req.MaxGroups > 0 {
		groups = float64(int64(req.MaxGroups) - q.heldGroups)
	}
	if req.Rate > 0 {
		groups = min(groups, math.Floor(q.rateCredit(req.Rate, now)))
	}
	return int(max(0, min(groups*float64(req.GroupSize), float64(req.Max), math.MaxInt32)))
}

// rateCredit is how many groups the rate allows now.
func (q *queue) rateCredit(rate float64, now time.Time) float64 {
	rested := now.UnixMicro() - q.rateSpent
	if q.rateSpent == 0 || rested < 0 { // never limited, or the clock was set back
		return transports.RateBurst(rate)
	}
	return min(transports.RateBurst(rate), float64(rested)/1e6*rate)
}

func (q *queue) spendRate(rate float64, groups int64, now time.Time) {
	if rate > 0 && !math.IsInf(rate, 1) {
		q.rateSpent = now.UnixMicro() - int64((q.rateCredit(rate, now)-float64(groups))/rate*1e6)
	}
}

// outlook tells a consumer when to ask again.
func (q *queue) outlook(req *transports.FetchRequest, now time.Time) transports.Fetched {
	if q.paused != 0 {
		return transports.Fetched{Paused: true}
	}
	seconds := math.Inf(1)
	if q.nextDue != 0 && (!q.hasOverdue() || req.Max == 0 || q.allowance(req, now) > 0) { // else a limit is what it waits for
		seconds = float64(q.nextDue-now.UnixMilli()) / 1e3
	}
	if req.Rate > 0 && q.hasWork() {
		if credit := q.rateCredit(req.Rate, now); credit < 1 {
			seconds = min(seconds, (1-credit)/req.Rate)
		}
	}
	if math.IsInf(seconds, 1) {
		return transports.Fetched{}
	}
	const century = 100 * 365 * 24 * 3600 // keeps a far due time within a Duration
	return transports.Fetched{RetryIn: max(time.Duration(min(seconds, century)*1e9), time.Microsecond)}
}
