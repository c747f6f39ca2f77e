package redisstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// maxLatest bounds how many earlier commits one has Redis look for, or the cost of each would grow with the senders.
const maxLatest = 16

var errTailInDoubt = errors.New("the latest sends are being checked")

// keptCall is one commit that goes into a tail.
type keptCall struct {
	t      *Transport
	tail   *tail
	commit keptCommit
	// numbers is the script's argument: the commit's number, and those that it expects to follow.
	numbers string
}

// keptCallFor gives nil for a batch that is not to be kept.
func (t *Transport) keptCallFor(ctx context.Context, b *transports.Batch) *keptCall {
	if b.RestoredState == nil || !b.Durable || len(b.Appends)+len(b.Puts) == 0 {
		return nil
	}
	k := &keptCall{t: t}
	// A restore leaves the tokens that are behind as they are, so that a send already on its way cannot overtake it.
	origin, restores := ctx.Value(restoring{}).(string)
	k.tail, k.commit.token = t.tails.take(t, t.homeOf(b), restores)
	k.commit.number = t.tokens.nextNumber()
	k.commit.origin = cmp.Or(origin, k.commit.number)
	return k
}

// applied keeps b, unless the answer was a refusal.
func (k *keptCall) applied(ctx context.Context, b *transports.Batch, answer reply) {
	if n, err := k.t.nodeFor(ctx, k.commit.token.key); err == nil {
		k.commit.server = n.run()
	}
	if answer.int() == 1 || answer.at(0).text() == "done" {
		k.commit.appends, k.commit.records = packAppends(b), recordsOf(b)
	}
}

func (k *keptCall) end() { k.t.tails.put(k.t, k.tail, k.commit) }

// before is called ahead of each try at the commit. It waits while the tail is being checked for losses.
func (k *keptCall) before(ctx context.Context) error {
	for all := &k.t.tails; ; {
		all.mu.Lock()
		checked, expected := k.tail.checked, k.commit.token.expected
		// Redis can come back between two calls with no error, and without only what other tokens have done.
		// Of commits that were under way together, any may be the last that it ran.
		for _, c := range slices.Backward(k.tail.commits[max(len(k.tail.commits)-maxLatest, 0):]) {
			if c.at < k.tail.lastBegan {
				break
			} else if c.token != k.commit.token {
				expected += " " + c.number + " " + c.token.key
			}
		}
		k.commit.began = wait.Monotonic()
		all.mu.Unlock()
		if checked == nil || ctx.Value(restoring{}) != nil {
			k.numbers = k.commit.number + expected
			return nil
		}
		select {
		case <-checked:
		case <-k.t.life.Done():
			return transports.ErrClosed
		case <-ctx.Done():
			all.mu.Lock()
			defer all.mu.Unlock()
			return fmt.Errorf("%w (%w)", cmp.Or(k.tail.trouble, k.t.explain(ctx, errTailInDoubt)), ctx.Err())
		}
	}
}

// failed follows a try that failed, and reports whether to give the commit up. late says that its
// time for repeats is over.
func (k *keptCall) failed(ctx context.Context, err error, late bool) bool {
	if ctx.Value(restoring{}) != nil {
		return hasPrefix(err, gapPrefix) // any other try may have been applied, and only a repeat can tell
	}
	if transient(err) && endOf(ctx) == nil {
		k.t.tails.doubt(k.tail)
	}
	return late
}
