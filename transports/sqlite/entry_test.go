package sqlite

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/transports"
)

func FuzzDecodeEntry(f *testing.F) {
	entry := transports.Entry{ID: transports.ID{1}, Head: []byte("head"), Body: []byte("body"), Key: "key", Expires: 99}
	f.Add(appendEntry(nil, &entry, 0))
	f.Add(appendEntry(nil, &entry, 7))
	f.Add([]byte("scribble"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var first, second transports.Stored
		if !decodeEntry(data, &first) {
			require.Zero(t, first)
		} else if first.BodyRef == "" {
			require.True(t, decodeEntry(appendEntry(nil, &first.Entry, 0), &second))
			require.Equal(t, first, second)
		}
	})
}

func FuzzDecodeHolds(f *testing.F) {
	f.Add(encodeHolds([]hold{{place: place{5, blockSize}}, {place: place{9, blockSize + 3}, group: 900}}))
	f.Add([]byte{0x80})
	f.Fuzz(func(t *testing.T, data []byte) {
		if holds, err := decodeHolds(data); err == nil {
			again, err := decodeHolds(encodeHolds(holds))
			require.NoError(t, err)
			require.Equal(t, holds, again)
		}
	})
}
