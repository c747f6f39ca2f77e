package redisstream

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/transports"
)

// call is one command and its answer.
//
// All commands go to a single node's client, never through go-redis's own retries or cluster routing: those repeat
// writes silently, and would send a WAIT to the wrong node.
type call struct {
	// key decides the node.
	key    string
	args   []any
	script *script
	// bulk says that the answer is one large string, to be put in body with no copy.
	bulk bool

	reply reply
	body  []byte
	err   error
}

// scriptCall runs s on the shard of key, which becomes its first argument.
//
// A script names only its shard's prefix as a key. That key never exists, so while the slot migrates, Redis turns
// the script away before it starts. Otherwise it could fail half way, on a key that has already moved.
func (t *Transport) scriptCall(s *script, key string, args ...any) *call {
	all := append(make([]any, 0, 5+len(args)), "EVALSHA", s.sha, "1", shardOfKey(key), key)
	return &call{key: key, script: s, args: append(all, args...)}
}

// run is repeatable for one script.
func (t *Transport) run(ctx context.Context, s *script, key string, args ...any) (reply, error) {
	c := t.scriptCall(s, key, args...)
	err := t.repeatable(ctx, c)
	return c.reply, err
}

// command is repeatable for one plain command, whose first argument is its key.
func (t *Transport) command(ctx context.Context, name, key string, args ...any) (reply, error) {
	c := &call{key: key, args: append([]any{name, key}, args...)}
	err := t.repeatable(ctx, c)
	return c.reply, err
}

// redirectPatience is how long a repeatable call follows a slot that is moving.
const redirectPatience = 3 * time.Second

// repeatable makes calls that do no harm if they run twice. It tries again after a stale connection or a moved
// slot, but not through an outage. Each call gets its own error, and the first is returned.
func (t *Transport) repeatable(ctx context.Context, calls ...*call) error {
	began := time.Now()
	for pending, tries := calls, 0; len(pending) > 0; tries++ {
		t.attempt(ctx, pending)
		pending = slices.DeleteFunc(slices.Clone(pending), func(c *call) bool {
			again := tries == 0 && brokenConnection(c.err) || redirected(c.err) && time.Since(began) < redirectPatience
			return !again
		})
		if len(pending) > 0 && !pause(ctx, tries) {
			break
		}
	}
	var first error
	for _, c := range calls {
		if c.err = t.explain(ctx, c.err); first == nil {
			first = c.err
		}
	}
	return first
}

// pause waits before the next of several tries, and reports false if ctx ended.
func pause(ctx context.Context, tries int) bool {
	if tries > 0 {
		timer := time.NewTimer(min(time.Millisecond<<min(tries, 8), 200*time.Millisecond))
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// attempt sends calls once, in one round trip to each node.
func (t *Transport) attempt(ctx context.Context, calls []*call) {
	byNode := map[*node][]*call{}
	for _, c := range calls {
		var n *node
		if n, c.err = t.nodeFor(ctx, c.key); c.err == nil {
			byNode[n] = append(byNode[n], c)
		}
	}
	var others sync.WaitGroup
	left := len(byNode)
	for n, calls := range byNode {
		if left--; left == 0 {
			t.send(ctx, n, calls...)
		} else {
			others.Go(func() { t.send(ctx, n, calls...) })
		}
	}
	others.Wait()
}

// onceCmd and onceStringCmd keep go-redis from repeating a command.
type onceCmd struct{ *redis.Cmd }

func (onceCmd) NoRetry() bool { return true }

type onceStringCmd struct{ *redis.StringCmd }

func (onceStringCmd) NoRetry() bool { return true }

// send makes calls on one connection, in order. If the server lacks a script, it is loaded and the calls are
// made again from there.
func (t *Transport) send(ctx context.Context, n *node, calls ...*call) {
	t.exchange(ctx, n, calls)
	missing := slices.IndexFunc(calls, func(c *call) bool { return hasPrefix(c.err, "NOSCRIPT") })
	if missing < 0 {
		return
	}
	again := slices.DeleteFunc(slices.Clone(calls[missing:]), func(c *call) bool { return c.script != nil && !hasPrefix(c.err, "NOSCRIPT") })
	load := &call{args: []any{"SCRIPT", "LOAD", calls[missing].script.source}}
	if t.exchange(ctx, n, append([]*call{load}, again...)); load.err != nil {
		calls[missing].err = load.err
	}
}

func (t *Transport) exchange(ctx context.Context, n *node, calls []*call) {
	cmds := make([]redis.Cmder, len(calls))
	for i, c := range calls {
		if c.bulk {
			cmds[i] = onceStringCmd{redis.NewStringCmd(ctx, c.args...)}
		} else {
			cmds[i] = onceCmd{redis.NewCmd(ctx, c.args...)}
		}
	}
	if len(cmds) == 1 {
		_ = n.client.Process(ctx, cmds[0]) // each command has its own error
	} else {
		pipeline := n.client.Pipeline()
		_ = pipeline.BatchProcess(ctx, cmds...)
		_, _ = pipeline.Exec(ctx)
	}
	var failed error
	for i, c := range calls {
		switch cmd := cmds[i].(type) {
		case onceCmd:
			c.reply.value, c.err = cmd.Result()
		case onceStringCmd:
			if c.body, c.err = cmd.Bytes(); c.err != nil {
				c.body = nil
			}
		}
		if errors.Is(c.err, redis.Nil) {
			c.err = nil
		} else if c.err != nil && (failed == nil || !transient(failed)) {
			failed = c.err
		}
	}
	if failed != nil {
		t.noteFailure(ctx, n, failed)
	}
}

// noteFailure drops what a failure has put in doubt: the node's other connections, its replicas, the slots' places.
func (t *Transport) noteFailure(ctx context.Context, n *node, err error) {
	if !transient(err) || errors.Is(err, context.Canceled) {
		return
	}
	n.replicasCheckedAt.Store(0)
	if t.dialer != nil && !isServerError(err) {
		t.dialer.distrustIdle()
	}
	if t.cluster != nil {
		t.cluster.ReloadState(ctx)
	}
}

func isServerError(err error) bool {
	_, ok := errors.AsType[redis.Error](err)
	return ok
}

func hasPrefix(err error, prefixes ...string) bool {
	return err != nil && isServerError(err) && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(err.Error(), p) })
}

func redirected(err error) bool { return hasPrefix(err, "MOVED ", "ASK ", "TRYAGAIN ") }

// brokenConnection is true of a connection that failed at once, as one does that the server closed while it was idle.
func brokenConnection(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return err != nil && !isServerError(err) && (!ok || !timeout.Timeout())
}

// transient reports whether waiting may cure err.
func transient(err error) bool {
	if isServerError(err) {
		return redirected(err) || hasPrefix(err, "LOADING ", "READONLY ", "MASTERDOWN ", "CLUSTERDOWN ", "NOREPLICAS ", "BUSY ",
			"UNBLOCKED ", "NOSCRIPT ", "ERR max number of clients", "ERR WAIT cannot be used with replica")
	}
	_, badCertificate := errors.AsType[*tls.CertificateVerificationError](err)
	return !badCertificate && !errors.Is(err, redis.ErrClosed) && !isRefusedLogin(err)
}

// isRefusedLogin also sees through the cluster and Sentinel clients, which keep only the text of such an error.
func isRefusedLogin(err error) bool {
	return redis.IsAuthError(err) || strings.Contains(err.Error(), "WRONGPASS") || strings.Contains(err.Error(), "NOAUTH")
}

// explain gives err with the server's address and the seam's marks.
func (t *Transport) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case t.life.Err() != nil:
		return transports.ErrClosed
	case hasPrefix(err, "NOTMEMBER"):
		return transports.ErrNotMember
	case hasPrefix(err, "OOM "):
		return fmt.Errorf("redis at %s is %w: it has reached maxmemory", t.address, transports.ErrFull)
	case isRefusedLogin(err):
		return fmt.Errorf("redis at %s refused the user name or password: %w", t.address, err)
	case !transient(err):
		return fmt.Errorf("redis at %s: %w", t.address, err)
	}
	if ended := endOf(ctx); ended != nil && !errors.Is(err, ended) {
		err = fmt.Errorf("%w (%w)", err, ended)
	}
	return fmt.Errorf("redis at %s: %w: %w", t.address, transports.ErrUnreachable, err)
}

// endOf is ctx.Err, allowing for a socket's deadline that fires just before the context's.
func endOf(ctx context.Context) error {
	if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return ctx.Err()
}
