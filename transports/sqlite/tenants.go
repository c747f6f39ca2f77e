package sqlite

import (
	"context"
	"database/sql/driver"
	"math"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// tenant is a row of the tenants table. There is one while a tenant has unfinished messages, or a limit to remember.
type tenant struct {
	// unfinished and running are not kept for "", whose messages are all that no other has.
	unfinished, running int64
	// rateFull is the time, in microseconds, from which its rate allows a whole burst again.
	// A tenant is out of the turns while it rests, or is saturated until a message is settled.
	rateFull, restsUntil, saturated int64
}

// tenancy is what one transaction knows of a queue's tenants.
type tenancy struct {
	looked, inUse bool
	tenants       map[string]*tenant
	asRead        map[string]tenant
	// entering has the lines that have new messages, with the best rank among those, in order of arrival.
	entering map[string]int64
	order    []string
	// lastTurn is 0 until it is read.
	lastTurn int64
	// shorter has the tenants that have lost ready messages other than in their turn.
	shorter map[string]bool
}

func (q *queue) hasTenants() bool {
	if !q.looked {
		q.looked, q.inUse = true, q.inUse || q.tx.first("has_tenants", q.id) != nil
	}
	return q.inUse
}

// tenant gives the row to change, which saveTenants writes.
func (q *queue) tenant(name string) *tenant {
	if t := q.tenants[name]; t != nil {
		return t
	}
	if q.tenants == nil {
		q.tenants, q.asRead = map[string]*tenant{}, map[string]tenant{}
	}
	r := q.tx.first("read_tenant", q.id, name)
	t := tenant{r.int(0), r.int(1), r.int(2), r.int(3), r.int(4)}
	q.tenants[name], q.asRead[name], q.inUse = &t, t, true
	return &t
}

// countForTenant follows a change that has lifted its message from a status.
func (q *queue) countForTenant(c *transports.Change, from transports.Status, outcome transports.Outcome) {
	name := c.Message.Tenant
	if c.HoldUntil != 0 {
		q.tenant(name).restsUntil = max(q.tenant(name).restsUntil, c.HoldUntil)
	}
	if name == "" || from == transports.Dead {
		return
	}
	t := q.tenant(name)
	if outcome != transports.Release {
		t.unfinished--
	}
	if from == transports.Running {
		if t.running--; t.saturated != 0 {
			t.saturated = 0
			q.rejoinTurns(name)
		}
	}
}

// tenantAllowance is how many more of a tenant's messages may start. If that is none, it notes what the tenant waits for.
func (q *queue) tenantAllowance(name string, req *transports.FetchRequest, running int64, now time.Time) int64 {
	t, allowed := q.tenant(name), int64(req.Max)
	if t.restsUntil > q.tx.now {
		return 0
	}
	if req.TenantMax > 0 {
		if allowed = int64(req.TenantMax) - running; allowed <= 0 {
			if name != "" {
				t.saturated = 1
			}
			return 0
		}
	}
	if req.TenantRate > 0 {
		credit := tenantCredit(t.rateFull, req.TenantRate, now)
		if allowed = min(allowed, int64(min(credit, math.MaxInt32))); allowed == 0 {
			t.restsUntil = q.tx.now + int64(math.Ceil(min((1-credit)/req.TenantRate*1e3, 1<<40)))
		}
	}
	return allowed
}

func tenantCredit(full int64, rate float64, now time.Time) float64 {
	return max(transports.RateBurst(rate)-float64(max(full-now.UnixMicro(), 0))/1e6*rate+1e-6, 0)
}

// started counts n messages that a fetch has taken.
func (t *tenant) started(n int64, rate float64, now time.Time) {
	if t.running += n; rate > 0 && n > 0 {
		t.rateFull = max(t.rateFull, now.UnixMicro()) + int64(min(float64(n)/rate*1e6, 1<<50))
	}
}

func (q *queue) saveTenants() {
	q.saveTurns()
	var rows []driver.Value
	for name, t := range q.tenants {
		if t.unfinished <= 0 && t.restsUntil == 0 && t.rateFull == 0 {
			q.tx.exec("delete_tenant", q.id, name)
		} else if *t != q.asRead[name] {
			rows = append(rows, q.id, name, max(t.unfinished, 0), max(t.running, 0), t.rateFull, t.restsUntil, t.saturated)
		}
	}
	q.tx.execRows("save_tenants", 7, rows)
	if len(q.tenants) > 0 {
		q.sweepTenants(int64(len(q.tenants)))
	}
}

// sweepTenants deletes up to limit that have nothing left to remember.
func (q *queue) sweepTenants(limit int64) { q.tx.exec("sweep_tenants", q.id, q.tx.now*1000, limit) }

// Tenants implements transports.Inspector.
func (t *Transport) Tenants(ctx context.Context, name transports.Queue, limit int) (tenants []transports.TenantStats, err error) {
	err = t.readQueue(ctx, name, func(q *queue) {
		tenants = nil
		for r := range q.tx.query("largest_tenants", q.id, int64(max(limit, 0))) {
			tenants = append(tenants, transports.TenantStats{Tenant: r.text(0), Unfinished: r.int(1), Running: r.int(2), RestsUntil: r.int(3)})
		}
	})
	return tenants, err
}
