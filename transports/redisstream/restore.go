package redisstream

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	// tailCheckPeriod is how soon a sender that has gone idle learns of a loss.
	tailCheckPeriod = time.Second
	// lastCheckTime is how long Close may take to check the tails once more.
	lastCheckTime = 300 * time.Millisecond
	// restorePatience is how long Close waits beyond that for a restore's next step.
	restorePatience = 2 * time.Second
	// Lost commits are stored again together, up to this size, since all new sends wait for them.
	restoreBytes = 256 << 10
	// gapPrefix begins the answer to a commit whose token is behind what it expects.
	gapPrefix = "GAP "
)

// restoring marks the context of a commit that restores, and so must not wait for the check that it is part of.
// Its value is the commit's origin.
type restoring struct{}

// doubt asks for a tail to be checked before anything is added to it. It gives a channel that is closed after
// the check, or nil if the tail is empty.
func (all *tails) doubt(l *tail) chan struct{} {
	all.mu.Lock()
	defer all.mu.Unlock()
	if l.checked == nil && len(l.commits) > 0 {
		l.checked = make(chan struct{})
	}
	l.doubts++
	l.wake.Raise()
	return l.checked
}

// keep checks a tail, and restores what Redis has lost of it, until it is empty.
func (t *Transport) keep(l *tail) {
	ctx, all := context.WithValue(t.life, restoring{}, ""), &t.tails
	var lost []keptCommit
	var backoff wait.Backoff
	for more := wait.Sleep(ctx, tailCheckPeriod, l.wake); more; {
		all.mu.Lock()
		doubts, began := l.doubts, wait.Monotonic()
		all.mu.Unlock()
		newlyLost, err := t.findLost(ctx, l)
		if lost = append(lost, newlyLost...); err == nil && len(lost) > 0 {
			slices.SortFunc(lost, func(x, y keptCommit) int { return cmp.Compare(x.origin, y.origin) })
			lost, err = t.restore(ctx, lost)
		}
		if err != nil {
			all.doubt(l)
			all.mu.Lock()
			l.trouble = err
			all.mu.Unlock()
			more = backoff.Pause(ctx)
			continue
		}
		backoff.Reset()
		if all.passed(l, doubts, began) {
			t.expireTokens(ctx, l)
			return
		}
		more = wait.Sleep(ctx, tailCheckPeriod, l.wake)
	}
	if len(lost) > 0 {
		t.log.Error("redis has lost accepted messages, and this sender stops before it could store them again", "address", t.address, "commits", len(lost))
	}
}

// passed records a check after which Redis has all of the tail. It reports whether keep may stop.
func (all *tails) passed(l *tail, doubts int, began time.Duration) (ended bool) {
	all.mu.Lock()
	defer all.mu.Unlock()
	if l.trouble = nil; l.checked != nil && (l.doubts == doubts || len(l.commits) == 0) {
		close(l.checked)
		l.checked = nil
	}
	for l.checked == nil && len(l.commits) > 0 && began-l.commits[0].at > tailAge {
		all.dropOldest(l)
	}
	if len(l.commits) == 0 && len(l.free) == len(l.tokens) {
		l.keeping = false
		delete(all.byShard, l.shard)
	}
	return !l.keeping
}

// findLost takes out of the tail the commits that Redis no longer has, and gives those that were not flushed.
func (t *Transport) findLost(ctx context.Context, l *tail) (lost []keptCommit, err error) {
	all, expected := &t.tails, map[*tailToken]string{}
	all.mu.Lock()
	began := wait.Monotonic()
	tokens := slices.DeleteFunc(slices.Clone(l.tokens), func(token *tailToken) bool { return token.expected == noCommit })
	for _, token := range tokens {
		expected[token] = token.expected
	}
	all.mu.Unlock()
	if len(tokens) == 0 {
		return nil, nil
	}
	server, err := t.identify(ctx, tokens[0].key, false)
	if err != nil {
		return nil, err
	}
	calls := []*call{t.masterProbe(tokens[0].key)}
	for _, token := range tokens {
		calls = append(calls, &call{key: token.key, args: []any{"GET", token.key}})
	}
	if err := t.repeatable(ctx, calls...); err != nil {
		return nil, err
	}
	behind := map[*tailToken]string{}
	for i, token := range tokens {
		if stored := cmp.Or(calls[i+1].reply.text(), noCommit); stored < expected[token] {
			behind[token] = stored[:min(len(stored), len(expected[token]))]
		}
	}
	if len(behind) == 0 {
		all.foundOn(server, l, began)
		return nil, nil
	}

	all.doubt(l)
	if server, err = t.identify(ctx, tokens[0].key, true); err != nil {
		return nil, err
	}
	all.mu.Lock()
	defer all.mu.Unlock()
	l.commits = slices.DeleteFunc(l.commits, func(c keptCommit) bool {
		stored, isBehind := behind[c.token]
		if !isBehind || c.number <= stored || c.number > expected[c.token] {
			return false
		}
		if all.grow(l, -c.size()); c.server != server || stored != noCommit {
			lost = append(lost, c)
			all.restoredAt.Store(int64(wait.Monotonic()))
		}
		return true
	})
	for token := range behind {
		token.expected = noCommit
	}
	for _, c := range l.commits {
		c.token.expected = c.number
	}
	return lost, nil
}

// foundOn notes that the commits from before a check have survived into this run of the server.
func (all *tails) foundOn(server string, l *tail, began time.Duration) {
	all.mu.Lock()
	defer all.mu.Unlock()
	for i := 0; server != l.server && i < len(l.commits) && l.commits[i].at < began; i++ {
		l.commits[i].server = server
	}
	l.server = server
}

// identify names the run of the server that has key. Unless afresh is set, an answer of the last second will do.
func (t *Transport) identify(ctx context.Context, key string, afresh bool) (string, error) {
	n, err := t.nodeFor(ctx, key)
	if err != nil {
		return "", t.explain(ctx, err)
	}
	if !afresh && !n.replicas.inDoubt() {
		return n.run(), nil
	}
	info := replicationCall()
	if t.send(ctx, n, info); info.err != nil && !refused(info.err) {
		return "", t.explain(ctx, info.err)
	}
	t.countReplicas(n, info)
	return n.run(), nil
}

// restore commits them again, in order, and gives those that are left after an error.
func (t *Transport) restore(ctx context.Context, lost []keptCommit) (left []keptCommit, err error) {
	messages := 0
	for n := 0; len(lost) > 0; lost = lost[n:] {
		var b *transports.Batch
		var result transports.Result
		b, n = nextToRestore(lost)
		ctx := context.WithValue(ctx, restoring{}, lost[0].origin)
		if result, err = t.Commit(ctx, b); result.GuardFailed { // its records have been written since, and those stay
			b.Guards, b.Puts = nil, nil
			_, err = t.Commit(ctx, b)
		}
		if errors.Is(err, transports.ErrUnreachable) || errors.Is(err, transports.ErrFull) || errors.Is(err, transports.ErrClosed) {
			break
		} else if err != nil { // trying for ever would hold up every later send
			t.log.Error("redis has lost accepted messages, and refuses to store them again", "address", t.address, "error", err)
			err = nil
			continue
		}
		t.tails.restoredAt.Store(int64(wait.Monotonic()))
		for _, a := range b.Appends {
			messages += len(a.Entries)
		}
	}
	if messages > 0 {
		t.log.Warn("redis came back without its latest writes; accepted messages were stored again", "address", t.address, "messages", messages)
	}
	return lost, err
}

// nextToRestore gives one batch for the first n of lost.
func nextToRestore(lost []keptCommit) (b *transports.Batch, n int) {
	b = unpackAppends(lost[0].appends)
	if records := lost[0].records; records != nil {
		b.Guards, b.Puts = records.Guards, records.Puts
		return b, 1
	}
	size := lost[0].size()
	for n = 1; n < len(lost) && lost[n].records == nil && size+lost[n].size() <= restoreBytes; n++ {
		next := unpackAppends(lost[n].appends)
		if next.DedupWindow != b.DedupWindow {
			break
		}
		b.Appends, size = append(b.Appends, next.Appends...), size+lost[n].size()
	}
	return b, n
}

// expireTokens lets a tail's tokens go as soon as those of other commits. If it fails, they last a day.
func (t *Transport) expireTokens(ctx context.Context, l *tail) {
	var calls []*call
	t.tails.mu.Lock()
	for _, token := range l.tokens {
		calls = append(calls, &call{key: token.key, args: []any{"PEXPIRE", token.key, tokenAge.Milliseconds()}})
	}
	t.tails.mu.Unlock()
	_ = t.repeatable(ctx, calls...)
}

// checkTailsLast restores what is lost by now, if Redis answers at once and goes on answering.
func (t *Transport) checkTailsLast() {
	ctx, cancel := context.WithCancel(t.life)
	defer cancel()
	go func() {
		defer cancel()
		for more := true; more && wait.Sleep(ctx, lastCheckTime, nil); {
			at := time.Duration(t.tails.restoredAt.Load())
			more = t.closes.Load() == 1 && at != 0 && wait.Monotonic()-at < restorePatience
		}
	}()
	var kept []*tail
	t.tails.mu.Lock()
	for _, l := range t.tails.byShard {
		if l.keeping {
			kept = append(kept, l)
		}
	}
	t.tails.mu.Unlock()
	checks := make([]chan struct{}, len(kept))
	for i, l := range kept {
		checks[i] = t.tails.doubt(l)
	}
	for i, l := range kept {
		if checks[i] != nil && !wait.For(ctx, checks[i]) {
			t.log.Warn("redis did not confirm the latest sends in time; if it has crashed, it may have lost some", "address", t.address)
			return
		}
		t.expireTokens(ctx, l)
	}
}
