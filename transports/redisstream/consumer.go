package redisstream

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// leaveTime is how long a join that has failed half way takes to undo itself, at most.
const leaveTime = time.Second

const priorities = message.MaxPriority - message.MinPriority + 1

type consumer struct {
	t *Transport
	queueKeys
	member transports.Member
	epoch  string

	wake wait.Signal
	// stirred says that a wake-up came since the last script, which may have news of a due time.
	stirred atomic.Bool
	// unannounced says that some sender to this queue may not publish wake-ups.
	unannounced atomic.Bool

	// Only Fetch and Scan use the rest.
	messages []transports.Stored
	raw      rawReply
	// hint is for the next stream entry, and newest is the position of the last one.
	hint   uint64
	newest transports.Position
	// direct says that the last script brought messages, and left none outside the stream.
	direct  bool
	nextDue time.Time
	scan    scanPlace
}

// scanPlace is how far a consumer has looked.
type scanPlace struct {
	// steps is a sum to which each scan and each take of scanned messages adds, here and in Redis. If the two differ,
	// a failover has undone one, which may have put messages behind the cursors, and the scan starts again.
	steps   int64
	returns int64
	cursors [priorities]string
}

// Join declares m.Queue and makes m a member of it.
func (t *Transport) Join(ctx context.Context, m transports.Member) (transports.Consumer, error) {
	r, err := t.declare(ctx, m.Queue, transports.Settings{}, m)
	if err != nil {
		if r.len() > 0 { // it has joined, and only the step after that failed
			ctx, cancel := context.WithTimeout(t.life, leaveTime)
			defer cancel()
			_, _ = t.run(ctx, leaveScript, t.keys.queue(m.Queue), m.Owner) // or else its lease ends it
		}
		return nil, err
	}
	c := &consumer{t: t, queueKeys: t.keys.keysOf(m.Queue), member: m, epoch: r.at(1).text(), wake: wait.NewSignal()}
	c.scan.returns = -1
	t.wakeups.add(t, c)
	return c, nil
}

func (c *consumer) Wake() <-chan struct{} { return c.wake }

func (c *consumer) stir() {
	c.stirred.Store(true)
	c.wake.Raise()
}

// listen forgets the wake-ups so far, just before a script looks at the queue.
func (c *consumer) listen() {
	c.stirred.Store(false)
	select {
	case <-c.wake:
	default:
	}
}

func (c *consumer) Close(ctx context.Context) error {
	c.t.wakeups.remove(c)
	_, err := c.t.run(ctx, leaveScript, c.prefix, c.member.Owner)
	return err
}

func (c *consumer) Fetch(ctx context.Context, req transports.FetchRequest) (transports.Fetched, error) {
	if err := ctx.Err(); err != nil || req.Only != nil && len(req.Only) == 0 {
		return transports.Fetched{}, err
	}
	clear(c.messages)
	c.messages, c.hint = c.messages[:0], firstHintAfter(c.hint)
	steady := c.t.life // a fetch that is cut short strands what it took
	if deadline, ok := ctx.Deadline(); ok {
		var cancel context.CancelFunc
		steady, cancel = context.WithDeadline(steady, deadline)
		defer cancel()
	}
	n, err := c.t.nodeFor(steady, c.prefix)
	if err != nil {
		return transports.Fetched{}, c.t.explain(ctx, err)
	}
	unlimited := req.Only == nil && req.MaxGroups == 0 && req.Rate == 0 && req.TenantMax == 0 && req.TenantRate == 0 && req.GroupSize <= 1
	if c.direct && unlimited && !c.stirred.Load() && (c.nextDue.IsZero() || time.Until(c.nextDue) > 0) {
		waiting := ctx
		if !req.WaitUntil.IsZero() {
			var cancel context.CancelFunc
			waiting, cancel = context.WithDeadline(ctx, req.WaitUntil)
			defer cancel()
		}
		if err := c.readDirectly(waiting, steady, n, req.Max); err != nil || len(c.messages) > 0 || waiting.Err() != nil {
			c.direct = err == nil && len(c.messages) > 0
			return transports.Fetched{Messages: c.messages}, c.fetchError(ctx, err)
		}
	}
	if !n.awaitFetch(ctx) {
		return transports.Fetched{}, ctx.Err()
	}
	defer n.endFetch()
	fetched, err := c.take(steady, n, req)
	fetched.RetryIn = c.sleepFor(fetched.RetryIn)
	return fetched, c.fetchError(ctx, err)
}

func (c *consumer) fetchError(ctx context.Context, err error) error {
	if err != nil {
		c.t.fence.revoke() // the lost reply may have reused a stream id that we hold
	}
	return c.t.explain(ctx, err)
}

// sleepFor limits how long an idle consumer sleeps, where 0 is for ever, if it cannot rely on wake-ups.
func (c *consumer) sleepFor(d time.Duration) time.Duration {
	if (d == 0 || d > pollEvery) && (c.unannounced.Load() || c.t.wakeups.refused.Load()) {
		return pollEvery
	}
	return d
}

func (c *consumer) take(ctx context.Context, n *node, req transports.FetchRequest) (transports.Fetched, error) {
	c.listen()
	c.direct = false
	receipt := transports.Receipt(rand.Uint64() | 1)
	script := c.t.scriptCall(takeScript, c.prefix, c.member.Owner, formatReceipt(receipt), req.Max, max(req.GroupSize, 1),
		req.MaxGroups, req.Rate, transports.RateBurst(req.Rate), req.TenantMax, req.TenantRate, transports.RateBurst(req.TenantRate))
	for _, m := range req.Only {
		script.args = append(script.args, appendRef(nil, m))
	}
	if c.t.send(ctx, n, script); script.err != nil {
		return transports.Fetched{}, script.err
	}
	r := script.reply
	retryIn, state, tried, page, entries, resting := r.at(0), r.at(1).text(), r.at(2).int(), r.at(3), r.at(4), r.at(5)
	if tried > 0 {
		c.scan.steps++
	}
	items, err := c.loadItems(ctx, n, page)
	if err != nil {
		return transports.Fetched{}, err
	}
	// The stream's entries go in among the others by priority and position.
	if entries.len() > 0 {
		slices.SortFunc(items, func(x, y pageItem) int { return strings.Compare(x.ref, y.ref) })
	}
	addBefore := func(p transports.Position) {
		for ; len(items) > 0 && (items[0].priority > 0 || items[0].priority == 0 && items[0].position.Compare(p) < 0); items = items[1:] {
			c.messages = c.appendItem(c.messages, &items[0], transports.Stored{Receipt: receipt, Owner: c.member.Owner, Status: transports.Running})
		}
	}
	for i := range entries.len() {
		p := parseStreamID(entries.at(i).at(0).text())
		addBefore(p)
		c.addEntry(p, recordOf(entries.at(i).at(1).texts()))
	}
	for i := range items {
		c.messages = c.appendItem(c.messages, &items[i], transports.Stored{Receipt: receipt, Owner: c.member.Owner, Status: transports.Running})
	}
	if err := c.loadShared(ctx, n); err != nil {
		return transports.Fetched{}, err
	}
	fetched := transports.Fetched{Messages: c.messages, RetryIn: retryIn.millis(), Paused: state == "paused", Tried: int(tried)}
	if resting.len() > 0 {
		fetched.Resting = map[string]time.Duration{}
		for i := 0; i < resting.len(); i += 2 {
			fetched.Resting[resting.at(i).text()] = resting.at(i + 1).millis()
		}
	}
	if c.nextDue = (time.Time{}); fetched.RetryIn > 0 {
		c.nextDue = time.Now().Add(fetched.RetryIn)
	}
	if c.direct = state == "plain" && len(c.messages) > 0; len(c.messages) == 0 {
		c.raw, c.messages = nil, nil // a binding that goes idle keeps no buffers
	}
	return fetched, nil
}

func (c *consumer) addEntry(p transports.Position, record []byte) {
	if p.Compare(c.newest) <= 0 {
		c.t.fence.revoke() // Redis has forgotten a read, so earlier ids may now be other messages'
	}
	c.messages = append(c.messages, transports.Stored{Position: p, Receipt: c.t.fence.current(), Owner: c.member.Owner, Status: transports.Running, Hint: c.hint})
	c.hint, c.newest = c.hint+1, p
	if m := &c.messages[len(c.messages)-1]; isStub(record) {
		m.ID, m.Hint = transports.ID(record[2:]), m.Hint|hintStub
	} else {
		c.decodeStreamed(m, record)
	}
}

func (c *consumer) decodeStreamed(m *transports.Stored, record []byte) {
	c.decode(m, record, nil)
	m.Priority, m.Key = 0, "" // whatever a stray record says, the stream is for plain messages
}

func (c *consumer) Scan(ctx context.Context, minPriority int8, limit int) (transports.Fetched, error) {
	c.listen()
	step := 1 + rand.Int64N(1<<16) // random, so that a call that runs twice does not make up for one that was undone
	args := []any{c.member.Owner, limit, c.scan.returns, step, c.scan.steps + step}
	for _, cursor := range c.scan.cursors[:min(max(message.MaxPriority-int(minPriority)+1, 0), priorities)] {
		args = append(args, cursor)
	}
	r, err := c.t.run(ctx, scanScript, c.prefix, args...)
	if err != nil {
		return transports.Fetched{}, err
	}
	c.scan.steps += step
	retryIn, paused, returns, startsAgain, cursors, page := r.at(0), r.at(1).int() == 1, r.at(2), r.at(3).int() == 1, r.at(4), r.at(5)
	if c.scan.returns = returns.int(); startsAgain {
		for i := range c.scan.cursors {
			c.scan.cursors[i] = string(rune('0' + i))
		}
	}
	copy(c.scan.cursors[:], cursors.texts())
	clear(c.messages)
	c.messages = c.appendPage(c.messages[:0], page, func(string) transports.Stored { return transports.Stored{Status: transports.Ready} })
	return transports.Fetched{Messages: c.messages, RetryIn: c.sleepFor(retryIn.millis()), Paused: paused}, nil
}
