package redisstream

import (
	"context"
	"encoding/json"
	"time"

	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	// costlyUpload is the size from which a commit is worth a round trip to ask whether it would be refused.
	costlyUpload = 2 << 20
	// defaultBodyAge is for how long a body that was written ahead of its script outlives its sender.
	defaultBodyAge = 2 * time.Minute
)

// tryUpload is tryCommit for a commit that is too large to send twice. A rehearsal under the same token goes first.
// It gets the answer of an earlier try that was applied, or the refusal that the commit would get.
func (t *Transport) tryUpload(ctx context.Context, b *transports.Batch, script *call, bodies []*call, repeated bool) error {
	plan, err := rehearsalPlan(t.keys, b)
	if err != nil {
		return err
	}
	rehearsal := rehearsalOf(script, script.script, plan)
	if err := t.tryCommit(ctx, rehearsal, nil, b.Durable && repeated); err != nil || rehearsal.reply.text() != goAhead {
		script.reply = rehearsal.reply
		return err
	}
	if repeated {
		if bodies, err = t.missingBodies(ctx, script.key, bodies); err != nil {
			return err
		}
	}
	return t.tryCommit(ctx, script, bodies, b.Durable)
}

// goAhead is the answer to a rehearsal that meets neither a refusal nor an earlier try.
const goAhead = "go ahead"

// rehearsalOf runs s on plan, under the token and number of commit.
func rehearsalOf(commit *call, s *script, plan []byte) *call {
	const tokenAndNumber = 2
	args := append([]any{"EVALSHA", s.sha}, commit.args[2:argsBeforePlan+tokenAndNumber]...)
	return &call{key: commit.key, script: s, args: append(args, plan)}
}

// rehearsalPlan has b's guards and queues, and only the number of its entries.
func rehearsalPlan(keys keyspace, b *transports.Batch) ([]byte, error) {
	outline := transports.Batch{Guards: b.Guards, Admit: b.Admit, Headroom: b.Headroom}
	for _, a := range b.Appends {
		outline.Appends = append(outline.Appends, transports.Append{Shard: a.Shard, Queues: a.Queues})
	}
	e := &encoder{keys: keys, plan: plan{Rehearsal: true}}
	if err := e.encode(&outline, false); err != nil {
		return nil, err
	}
	for i, a := range b.Appends {
		certain := len(a.Entries) // one with a dedup key may turn out to need no room
		for _, key := range a.DedupKeys {
			if key != "" {
				certain--
			}
		}
		for j := range a.Entries {
			if a.Entries[j].UniqueKey != "" {
				certain--
			}
		}
		e.plan.Appends[i].span = span{1, certain}
	}
	return json.Marshal(&e.plan)
}

func bytesOf(writes []*call) (size int) {
	for _, write := range writes {
		size += write.size
	}
	return size
}

func keyOfWrite(write *call) string { return write.args[1].(string) }

// missingBodies leaves out the writes that an earlier try completed.
func (t *Transport) missingBodies(ctx context.Context, key string, writes []*call) (missing []*call, err error) {
	n, err := t.nodeFor(ctx, key)
	if err != nil || len(writes) == 0 {
		return nil, err
	}
	checks := make([]*call, len(writes))
	for i, write := range writes {
		checks[i] = &call{args: []any{"EXISTS", keyOfWrite(write)}}
	}
	t.send(ctx, n, checks...)
	for i, check := range checks {
		if check.err != nil {
			return nil, check.err
		}
		if check.reply.int() == 0 {
			missing = append(missing, writes[i])
		}
	}
	return missing, nil
}

// keepAlive renews a commit's token and bodies until ctx ends, so that the first outlive the upload of the last.
func (t *Transport) keepAlive(ctx context.Context, token string, writes []*call) {
	for wait.Sleep(ctx, t.bodyAge/4, nil) {
		renewals := []*call{{key: token, args: []any{"PEXPIRE", token, tokenAge.Milliseconds(), "GT"}}}
		for _, write := range writes {
			// With XX, a body that the script has made permanent meanwhile stays so.
			renewals = append(renewals, &call{key: token, args: []any{"PEXPIRE", keyOfWrite(write), t.bodyAge.Milliseconds(), "XX"}})
		}
		_ = t.repeatable(ctx, renewals...) // the script finds out if a body is gone
	}
}
