package transporttest

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onmessage/onmessage/transports"
)

const (
	roomyJournal = 8 << 20
	noteBytes    = 1 << 10
)

var journalChecks = []check{
	{"the journal keeps notes in order", transports.Administration, keepsNotes},
	{"successes do not push trouble out of a full journal", transports.Administration, journalRolls},
	{"trimming cuts the largest journals", transports.Administration, trimsJournals},
}

func (e *env) notes(trouble bool, texts ...string) (notes []transports.Note) {
	for _, text := range texts {
		notes = append(notes, transports.Note{Shard: e.queue.Shard(), Trouble: trouble, Data: []byte(text)})
	}
	return notes
}

func (e *env) journal(since time.Time) (texts []string, rolled time.Time) {
	e.t.Helper()
	rolled, err := e.admin.Journal(e.ctx, e.queue.Shard(), since, func(data []byte) { texts = append(texts, string(data)) })
	e.NoError(err)
	return texts, rolled
}

// flood adds n notes of noteBytes each, and gives their texts.
func (e *env) flood(n int, journalBytes int64) (texts []string) {
	for i := range n {
		texts = append(texts, fmt.Sprintf("ok %*d", noteBytes-3, i))
	}
	for some := range slices.Chunk(texts, 8) {
		e.commit(transports.Batch{Notes: e.notes(false, some...), JournalBytes: journalBytes})
	}
	return texts
}

func withPrefix(texts []string, prefix string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return !strings.HasPrefix(text, prefix) })
}

// requireNewest allows for sizes that are accounted only roughly.
func (e *env) requireNewest(all, kept []string, share int64) {
	e.t.Helper()
	e.LessOrEqual(int64(len(kept)*noteBytes), share*5/4)
	e.GreaterOrEqual(int64(len(kept)*noteBytes), share/4)
	e.True(slices.Equal(all[len(all)-len(kept):], kept), "those kept are not the newest, in order")
}

func keepsNotes(e *env) {
	e.commit(transports.Batch{Notes: slices.Concat(e.notes(false, "ok 1", "ok 2"), e.notes(true, "bad 1\x00")), JournalBytes: roomyJournal})
	between := e.in(clockSlack)
	e.until("the clock moves on", func() bool { return e.in(-clockSlack) > between })
	e.elsewhere().commit(transports.Batch{Notes: slices.Concat(e.notes(true, "bad 2"), e.notes(false, "ok 3")), JournalBytes: roomyJournal})

	texts, rolled := e.journal(time.Time{})
	e.True(rolled.IsZero())
	e.Equal([]string{"ok 1", "ok 2", "ok 3"}, withPrefix(texts, "ok"))
	e.Equal([]string{"bad 1\x00", "bad 2"}, withPrefix(texts, "bad"))
	texts, _ = e.journal(time.UnixMilli(between))
	e.ElementsMatch([]string{"ok 3", "bad 2"}, texts)
	for _, stranger := range []*env{e.subscriptions("s")[0], newEnv(e.t, e.open, newNamespace()).on(e.queue)} {
		texts, _ = stranger.journal(time.Time{})
		e.Empty(texts)
	}
}

func journalRolls(e *env) {
	const size = 64 * noteBytes
	start := e.store.Now()
	e.commit(transports.Batch{Notes: e.notes(true, "bad"), JournalBytes: size})
	all := e.flood(200, size)
	texts, rolled := e.journal(time.Time{})
	e.Contains(texts, "bad")
	e.requireNewest(all, withPrefix(texts, "ok"), transports.JournalShare(size, false))
	e.WithinRange(rolled, start.Add(-clockSlack), e.store.Now().Add(clockSlack))
}

func trimsJournals(e *env) {
	const total = 72 * noteBytes
	small := e.subscriptions("s")[0]
	few, many := small.flood(8, roomyJournal), e.flood(200, roomyJournal)
	e.NoError(e.admin.TrimJournals(e.ctx, roomyJournal))
	texts, _ := e.journal(time.Time{})
	e.Len(texts, len(many), "they fitted")

	e.NoError(e.admin.TrimJournals(e.ctx, total))
	texts, rolled := e.journal(time.Time{})
	e.requireNewest(many, texts, total-8*noteBytes)
	e.False(rolled.IsZero())
	texts, rolled = small.journal(time.Time{})
	e.True(slices.Equal(few, texts), "the small journal was cut")
	e.True(rolled.IsZero())
}
