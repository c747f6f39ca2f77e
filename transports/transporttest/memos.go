package transporttest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/transports"
)

// These are what export and import need.
var memoChecks = []check{
	{"records are listed in order, and added if missing", transports.Administration | transports.Schedules, listsRecords},
	{"dedup keys are listed, and added if missing", transports.Administration | transports.Dedup, listsDedupKeys},
	{"an entry can be appended as a dead letter", transports.AllFeatures, appendsDead},
}

func (e *env) memos(kind transports.MemoKind) (memos []transports.Memo) {
	e.t.Helper()
	e.NoError(e.admin.Memos(e.ctx, kind, func(m transports.Memo) error {
		memos = append(memos, m)
		return nil
	}))
	return memos
}

func listsRecords(e *env) {
	e.Empty(e.memos(transports.RecordMemo))
	var memos []transports.Memo
	for i := range 1500 {
		memos = append(memos, transports.Memo{
			Key:    transports.RecordKey{Shard: transports.Shard(i % 7 * 0x123456), Name: fmt.Sprint("r/", i)},
			Record: transports.Record{Version: unique(), Value: []byte{0, byte(i)}}, Expires: int64(i%2) * e.in(time.Hour),
		})
	}
	first := memos[0]
	e.commit(transports.Batch{Puts: []transports.Put{{Key: first.Key, Record: first.Record}}})
	rival := transports.Memo{Key: first.Key, Record: transports.Record{Version: "other", Value: []byte("other")}}
	expired := transports.Memo{Key: transports.RecordKey{Name: "expired"}, Record: first.Record, Expires: e.in(-time.Minute)}
	e.NoError(e.admin.AddMemos(e.ctx, transports.RecordMemo, append([]transports.Memo{rival, expired}, memos[1:]...)))

	records, err := e.store.Records(e.ctx, memos[1].Key)
	e.NoError(err)
	e.Equal(memos[1].Record, records[0])
	slices.SortFunc(memos, func(x, y transports.Memo) int { return transports.CompareMemos(x.Key, y.Key) })
	e.Equal(memos, e.elsewhere().memos(transports.RecordMemo))
	e.Empty(e.memos(transports.DedupMemo))
	e.Empty(newEnv(e.t, e.open, newNamespace()).memos(transports.RecordMemo))

	enough, visits := errors.New("enough"), 0
	e.ErrorIs(e.admin.Memos(e.ctx, transports.RecordMemo, func(transports.Memo) error { visits++; return enough }), enough)
	e.Equal(1, visits)
}

func listsDedupKeys(e *env) {
	send := func(entry transports.Entry, key string) transports.Result {
		appends := e.appending(entry)
		appends[0].DedupKeys = []string{key}
		return e.commit(transports.Batch{Appends: appends, DedupWindow: time.Hour})
	}
	sent, added, expires := e.entry("sent"), e.entry("added"), e.in(time.Minute)
	memo := func(name string) transports.Memo {
		return transports.Memo{Key: transports.RecordKey{Shard: e.queue.Shard(), Name: name}, Record: transports.Record{Value: added.ID[:]}, Expires: expires}
	}
	send(sent, "q|b}\xff|")
	e.NoError(e.admin.AddMemos(e.ctx, transports.DedupMemo, []transports.Memo{memo("q|b}\xff|"), memo("q|a")}))
	e.Equal(map[int]transports.ID{0: added.ID}, send(e.entry("repeat"), "q|a").Duplicates)

	memos := e.memos(transports.DedupMemo)
	e.Len(memos, 2)
	e.Equal(transports.Memo{Key: transports.RecordKey{Name: "q|a"}, Record: transports.Record{Value: added.ID[:]}, Expires: expires}, memos[0])
	e.Equal("q|b}\xff|", memos[1].Key.Name)
	e.Equal(sent.ID[:], memos[1].Value)
	e.InDelta(e.in(time.Hour), memos[1].Expires, float64(time.Minute.Milliseconds()))
}

func appendsDead(e *env) {
	held := func(entry *transports.Entry) {
		entry.Key, entry.Tenant, entry.UniqueKey, entry.Conflict = "k", "t", "u", transports.KeepOld
	}
	dead := e.entry("dead", held, priority(2), due(e.in(time.Hour)), expires(e.in(-time.Hour)))
	dead.State = []byte("failed")
	appends := e.appending(dead)
	appends[0].Dead = true
	e.commit(transports.Batch{Appends: append(appends, e.appending(e.entry("live", held))...)})

	letters := e.browse(transports.Dead)
	e.Equal([]string{"dead"}, labelsOf(letters))
	got := letters[0]
	e.Equal([]any{dead.ID, dead.State, "k", "t", "u", dead.Priority, dead.Due, dead.Expires}, []any{got.ID, got.State, got.Key, got.Tenant, got.UniqueKey, got.Priority, got.Due, got.Expires})
	e.Empty(e.expired(10))
	e.Equal(transports.Dead, e.find(dead.ID).Status)
	s := e.stats()
	e.Equal([]int64{1, 0, 0, 1}, []int64{s.Ready, s.Blocked, s.Delayed, s.Dead})

	e.settle(transports.Remove, got)
	e.Equal([]string{"live"}, labelsOf(e.browse(transports.Ready)))
	e.Zero(e.stats().Dead)
	tenants, err := e.admin.Tenants(e.ctx, e.queue, 10)
	e.NoError(err)
	e.Equal([]transports.TenantStats{{Tenant: "t", Unfinished: 1}}, tenants)
}
