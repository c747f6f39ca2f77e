package redisstream

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/transports"
)

func TestMemosBeyondOneScanComeOnceAndInOrder(t *testing.T) {
	t.Parallel()
	store, err := Open(t.Context(), testserver.StartRedis(t).URL())
	require.NoError(t, err)
	defer store.Close()
	var memos, got []transports.Memo
	for i := range 100 {
		key := transports.RecordKey{Shard: transports.Shard(i / 30), Name: fmt.Sprintf("r/%03d", i)}
		memos = append(memos, transports.Memo{Key: key, Record: transports.Record{Version: "v", Value: []byte(key.Name)}})
	}
	require.NoError(t, store.AddMemos(t.Context(), transports.RecordMemo, memos))
	require.NoError(t, store.memos(t.Context(), transports.RecordMemo, 20, func(m transports.Memo) error {
		got = append(got, m)
		return nil
	}))
	require.Equal(t, memos, got)
}
