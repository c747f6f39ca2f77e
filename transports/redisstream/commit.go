package redisstream

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// tokenAge is how long Redis remembers a call. Repeats stop well before that.
const tokenAge = 2 * time.Minute

// tokens makes commits safe to repeat. A token is a key in which Redis keeps the number and the answer of the last
// commit that used it, so a repeat gets that answer and changes nothing. Each commit under way has a token to itself,
// and tokens are used again, so a process leaves only as many keys as it has had commits under way at once.
type tokens struct {
	mu     sync.Mutex
	free   []string
	made   int
	number atomic.Uint64
}

func (p *tokens) take(instance string) (token string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last := len(p.free) - 1; last >= 0 {
		token, p.free = p.free[last], p.free[:last]
	} else {
		p.made++
		token = "call|" + instance + "." + strconv.Itoa(p.made)
	}
	return token
}

// nextNumber is for a commit that has its token already, since a token's numbers must rise.
func (p *tokens) nextNumber() string {
	var raw [8]byte
	binary.BigEndian.PutUint64(raw[:], p.number.Add(1))
	return hex.EncodeToString(raw[2:])
}

func (p *tokens) put(token string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.free = append(p.free, token)
}

// Commit applies all of b or none of it, and never twice.
func (t *Transport) Commit(ctx context.Context, b *transports.Batch) (result transports.Result, err error) {
	if b, err = t.withLostKeys(ctx, b); err != nil {
		return result, err
	}
	t.offerFormat2(ctx, b)
	for careful, mayPack := false, !t.noPacks; ; {
		r, err := t.commitOnce(ctx, b, careful, mayPack)
		if err != nil && mayPack && refusedForPacks(b, err) {
			mayPack = false
			continue
		} else if err != nil {
			return result, err
		}
		switch r.at(0).text() {
		case "doubt": // the acknowledgements failed their joint check, so check each
			careful = true
			continue
		case "missing":
			if err := t.declareMissing(ctx, r.texts()[1:]); err != nil {
				return result, err
			}
			continue
		case "guard":
			result.GuardFailed = true
		case "full":
			result.MaxDepth = r.at(2).int()
			result.Full, err = t.keys.parseQueue(r.at(1).text())
		case "stale":
			for i := 1; i < r.len(); i++ {
				result.Stale = append(result.Stale, int(r.at(i).int()))
			}
		case "done":
			result.Duplicates = parseDuplicates(r.at(1))
			for i := range r.at(3).len() {
				result.Replaced = append(result.Replaced, t.parseReplacement(r.at(3).at(i)))
			}
			_ = t.register(ctx, t.keys.journals(), r.at(2).texts()...) // if this fails, a journal still keeps to its own size limit
		default:
			if r.int() != 1 {
				return result, fmt.Errorf("redis at %s gave a commit the unknown answer %.100v", t.address, r.value)
			}
		}
		return result, err
	}
}

// refusedForPacks reports whether a full Redis may take b without packs. They are written outside the script,
// where Redis makes no exception for the work that drains it.
func refusedForPacks(b *transports.Batch, err error) bool {
	return errors.Is(err, transports.ErrFull) && !b.Admit && !b.Reducible &&
		slices.ContainsFunc(b.Appends, func(a transports.Append) bool { return hasPacks(&a) })
}

func (t *Transport) parseReplacement(r reply) (replacement transports.Replacement) {
	replacement.Queue, _ = t.keys.parseQueue(r.at(0).text()) // it is one that the commit named
	copy(replacement.Old[:], r.at(1).text())
	copy(replacement.New[:], r.at(2).text())
	return replacement
}

func parseDuplicates(pairs reply) (duplicates map[int]transports.ID) {
	for i := 0; i < pairs.len(); i += 2 {
		if duplicates == nil {
			duplicates = map[int]transports.ID{}
		}
		var id transports.ID
		copy(id[:], pairs.at(i+1).text())
		duplicates[int(pairs.at(i).int())] = id
	}
	return duplicates
}

func (t *Transport) declareMissing(ctx context.Context, prefixes []string) error {
	unreachable := func(err error) bool { return errors.Is(err, transports.ErrUnreachable) }
	slices.Sort(prefixes)
	for _, prefix := range slices.Compact(prefixes) {
		q, err := t.keys.parseQueue(prefix)
		if err == nil {
			err = wait.Retry(ctx, unreachable, func() error { return t.Declare(ctx, q) })
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// homeOf gives the shard whose node runs b.
func (t *Transport) homeOf(b *transports.Batch) transports.Shard {
	switch {
	case t.cluster == nil:
	case len(b.Settles) > 0:
		return b.Settles[0].Queue.Shard()
	case len(b.Appends) > 0:
		return b.Appends[0].Shard
	case len(b.Forgets) > 0:
		return b.Forgets[0].Shard
	case len(b.Guards) > 0:
		return b.Guards[0].Key.Shard
	case len(b.Puts) > 0:
		return b.Puts[0].Key.Shard
	case len(b.Notes) > 0:
		return b.Notes[0].Shard
	}
	return globalShard
}

// commitOnce makes one call of the commit script, and repeats it until its answer is known.
func (t *Transport) commitOnce(ctx context.Context, b *transports.Batch, careful, mayPack bool) (reply, error) {
	s := commitScript
	if b.Admit || b.Reducible {
		s = admitScript
	}
	c, number, kept := (*call)(nil), "", t.keptCallFor(ctx, b)
	if kept == nil {
		token := t.tokens.take(t.instance)
		defer t.tokens.put(token)
		number = t.tokens.nextNumber()
		c = t.scriptCall(s, t.keys.shard(t.homeOf(b))+token, number)
	} else {
		defer kept.end()
		c, number = t.scriptCall(s, kept.commit.token.key, &kept.numbers), kept.commit.number
	}
	e := newEncoder(t.keys, c.args)
	defer e.recycle()
	e.trusted = t.fence.current()
	e.format2 = t.format2.Load()
	e.packing = e.format2 && mayPack
	if len(b.Appends) > 0 {
		e.bodyPrefix, e.bodyAge = t.instance+number+".", t.bodyAge
	}
	if err := e.encode(b, careful); err != nil {
		return reply{}, err
	}
	if s == commitScript && len(e.plan.Settles)+len(e.plan.Appends) == 0 {
		c.script, e.args[1] = ackScript, ackScript.sha
	}
	c.args, c.size = e.args, sizeOf(e.args)
	size := c.size + bytesOf(e.bodies)
	if size >= costlyUpload {
		uploading, stop := context.WithCancel(t.life)
		defer stop()
		go t.keepAlive(uploading, c.key, e.bodies)
	}

	var firstFailure time.Time
	var cause error
	var backoff wait.Backoff
	for tries := 0; ; tries++ {
		if kept != nil {
			if err := kept.before(ctx); err != nil {
				return reply{}, err
			}
		}
		var err error
		// The repeat of a long transfer is rehearsed too. Otherwise, uploading to a failing server again and again would
		// count as progress, and the send would never time out.
		if size >= costlyUpload || size >= longTransfer && tries > 0 {
			err = t.tryUpload(ctx, b, c, e.bodies, tries > 0)
		} else {
			err = t.tryCommit(ctx, c, e.bodies, b.Durable)
		}
		if tries > 0 && hasPrefix(err, "OOM ") {
			err = t.recallAnswer(ctx, c, b.Durable, err)
		}
		switch {
		case err == nil:
			if kept != nil {
				kept.applied(ctx, b, c.reply)
			}
			return c.reply, nil
		case hasPrefix(err, "OOM "):
			return reply{}, t.refusedForMemory(ctx, e.bodies, err)
		case tries == 0:
			firstFailure = time.Now()
		case transient(err) && endOf(ctx) != nil:
			return reply{}, t.explain(ctx, cause) // this try was only cut short; the one before says what is wrong
		}
		cause = err
		e.withdrawWitnesses()
		// Settles are also fenced by their receipts, so they may go on past the token's life.
		expired := len(b.Settles) == 0 && time.Since(firstFailure) > tokenAge/2
		if kept != nil {
			expired = kept.failed(ctx, err, expired)
		}
		if !transient(err) || t.life.Err() != nil || expired || !backoff.Pause(ctx) {
			return reply{}, t.explain(ctx, err)
		}
	}
}

// recallAnswer follows a repeat that Redis turned away for lack of memory, before the script could see that it is a
// repeat. It gives c the answer of an earlier try, or returns the refusal if none got through.
func (t *Transport) recallAnswer(ctx context.Context, c *call, durable bool, refusal error) error {
	question := rehearsalOf(c, commitScript, []byte(`{"rehearsal":true}`))
	if err := t.tryCommit(ctx, question, nil, durable); err != nil {
		return err
	}
	if question.reply.text() == goAhead {
		return refusal
	}
	c.reply = question.reply
	return nil
}

// refusedForMemory frees the large bodies of a commit that Redis had no room for.
func (t *Transport) refusedForMemory(ctx context.Context, bodies []*call, refusal error) error {
	for _, body := range bodies {
		_, _ = t.command(ctx, "UNLINK", keyOfWrite(body)) // it expires by itself if this fails
	}
	return t.explain(ctx, refusal)
}

// tryCommit sends the large bodies and the script in one round trip.
func (t *Transport) tryCommit(ctx context.Context, script *call, bodies []*call, durable bool) error {
	n, err := t.nodeFor(ctx, script.key)
	if err != nil {
		return err
	}
	if bytesOf(bodies) > largeWrite {
		select {
		case n.bodyWrites <- struct{}{}:
			defer func() { <-n.bodyWrites }()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	script.err = nil // an earlier try's
	calls := append(slices.Clip(bodies), script)
	if durable {
		err = t.sendDurably(ctx, n, calls)
	} else {
		t.send(ctx, n, calls...)
	}
	if script.err != nil {
		for _, body := range bodies {
			if hasPrefix(body.err, "OOM ") {
				return body.err
			}
		}
		return script.err
	}
	return err
}
