package redisstream

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// Queues lists every queue in the namespace.
func (t *Transport) Queues(ctx context.Context) (queues []transports.Queue, err error) {
	r, err := t.command(ctx, "SMEMBERS", t.keys.queues())
	for _, name := range r.texts() {
		if q, err := transports.ParseQueue(name); err == nil {
			queues = append(queues, q)
		}
	}
	return queues, err
}

// Stats gives one Stats for each queue, in one round trip to each node.
func (t *Transport) Stats(ctx context.Context, queues []transports.Queue) ([]transports.Stats, error) {
	calls := make([]*call, len(queues))
	for i, q := range queues {
		calls[i] = t.scriptCall(statsScript, t.keys.queue(q))
	}
	if err := t.repeatable(ctx, calls...); err != nil {
		return nil, err
	}
	stats := make([]transports.Stats, len(queues))
	for i, c := range calls {
		s, r := &stats[i], c.reply
		var paused int64
		numbers := []*int64{
			&paused, &s.MaxDepth, &s.Acked, &s.Expired, &s.Removed, &s.Buried, &s.LastAttended,
			&s.Ready, &s.Blocked, &s.Delayed, &s.Running, &s.Dead, &s.Overdue, &s.PastExpiry, &s.OldestReady, &s.OldestBlocked,
		}
		for j, number := range numbers {
			*number = r.at(j).int()
		}
		s.Exists, s.Paused = r.len() > 0, paused == 1
		for j, owner := range r.at(len(numbers)).texts() {
			s.Members = append(s.Members, transports.Member{Queue: queues[i], Owner: owner, Info: r.at(len(numbers) + 1).at(j).bytes()})
		}
	}
	return stats, nil
}

// Tenants gives those with the most unfinished messages.
func (t *Transport) Tenants(ctx context.Context, q transports.Queue, limit int) (tenants []transports.TenantStats, err error) {
	if limit <= 0 {
		return nil, nil
	}
	r, err := t.run(ctx, tenantStatsScript, t.keys.queue(q), limit)
	for i, name := range r.at(0).texts() {
		tenants = append(tenants, transports.TenantStats{Tenant: name, Unfinished: r.at(1).at(i).int(), Running: r.at(2).at(i).int(), RestsUntil: r.at(3).at(i).int()})
	}
	return tenants, err
}

// statusNames are also the names of the sets.
var statusNames = []string{
	transports.Ready: "ready", transports.Blocked: "blocked", transports.Delayed: "delayed", transports.Running: "running",
	transports.Dead: "dead", transports.Expired: "expired",
}

func statusNamed(name string) transports.Status {
	return transports.Status(max(slices.Index(statusNames, name), 0))
}

// Browse reads up to limit messages with one status.
func (t *Transport) Browse(ctx context.Context, q transports.Queue, status transports.Status, after *transports.Stored, limit int) ([]transports.Stored, error) {
	keys, cursor := t.keys.keysOf(q), "0"
	if after != nil {
		cursor = string(appendRef(nil, after))
	}
	r, err := t.run(ctx, browseScript, keys.prefix, statusNames[status], cursor, limit)
	return keys.appendPage(nil, r, func(detail string) transports.Stored {
		switch status {
		case transports.Running:
			return transports.Stored{Status: status, Owner: detail}
		case transports.Expired:
			return transports.Stored{Status: statusNamed(detail)}
		}
		return transports.Stored{Status: status}
	}), err
}

// nearSlack is how much sooner than the hint a search begins.
const nearSlack = 3

// quickSteps is how many scripts FindQuickly runs for each of a search's three spans.
const quickSteps = 3

// Find seeks by time. Each queue knows how far any of its positions is from its id's time, which bounds the search.
func (t *Transport) Find(ctx context.Context, q transports.Queue, id transports.ID, near time.Time) (*transports.Stored, error) {
	return t.find(ctx, q, id, near, false)
}

// FindQuickly implements transports.QuickFinder.
func (t *Transport) FindQuickly(ctx context.Context, q transports.Queue, id transports.ID) (*transports.Stored, error) {
	return t.find(ctx, q, id, time.UnixMilli(id.Millis()), true)
}

func (t *Transport) find(ctx context.Context, q transports.Queue, id transports.ID, near time.Time, quick bool) (*transports.Stored, error) {
	keys, skips := t.keys.keysOf(q), ""
	if quick {
		skips = "1"
	}
	position := func(millis int64) string {
		return string(appendPosition(nil, transports.Position{Major: uint64(min(max(millis, 0), 1<<48-1))}))
	}
	var skew int64
	search := func(from, to string) (*transports.Stored, error) {
		for step := 0; from != "" && from <= to && (!quick || step < quickSteps); step++ {
			r, err := t.run(ctx, findScript, keys.prefix, id[:], from, to, appendPosition(nil, damagedPosition(id)), skips)
			if err != nil {
				return nil, err
			}
			for _, m := range keys.appendPage(nil, r.at(0), func(detail string) transports.Stored {
				if owner, running := strings.CutPrefix(detail, "@"); running {
					return transports.Stored{Status: transports.Running, Owner: owner}
				}
				return transports.Stored{Status: statusNamed(detail)}
			}) {
				return &m, nil
			}
			from, skew = r.at(1).text(), r.at(2).int()
		}
		return nil, nil
	}
	// First the moments around the hint, which also tells the bound, then all later, then all earlier.
	sent, likely := id.Millis(), max(near.UnixMilli(), id.Millis())
	found, err := search(position(likely-nearSlack), position(likely+nearSlack))
	if found == nil && err == nil {
		found, err = search(position(min(likely, sent+skew)), position(sent+skew+1))
	}
	if found == nil && err == nil {
		found, err = search(position(sent-skew), position(min(likely, sent+skew)))
	}
	return found, err
}

// Drop deletes q unless it holds a message.
func (t *Transport) Drop(ctx context.Context, q transports.Queue) (dropped bool, err error) {
	prefix := t.keys.queue(q)
	if r, err := t.run(ctx, dropScript, prefix); err != nil || r.int() == 0 {
		return false, err
	}
	if _, err := t.command(ctx, "SREM", t.keys.queues(), q.String()); err != nil {
		return true, err
	}
	// A sender may have created it again, and listed it, just before it was struck out.
	again, err := t.command(ctx, "EXISTS", prefix+"meta")
	if again.int() == 1 {
		err = t.register(ctx, t.keys.queues(), q.String())
	}
	return true, err
}

// Samples gives a queue's samples from since on.
func (t *Transport) Samples(ctx context.Context, q transports.Queue, since time.Time) (samples [][]byte, err error) {
	err = t.readStream(ctx, t.keys.queue(q)+"samples", since, func(data []byte) { samples = append(samples, data) })
	return samples, err
}

// readStream calls visit with the one value of each entry from since on.
func (t *Transport) readStream(ctx context.Context, key string, since time.Time, visit func([]byte)) error {
	const page = 1000
	for from := any(max(since.UnixMilli(), 0)); ; {
		r, err := t.command(ctx, "XRANGE", key, from, "+", "COUNT", page)
		for i := range r.len() {
			visit(r.at(i).at(1).at(1).bytes())
		}
		if r.len() < page {
			return err
		}
		from = "(" + r.at(page-1).at(0).text()
	}
}
