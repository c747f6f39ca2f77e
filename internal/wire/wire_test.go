package wire_test

import (
	"encoding/binary"
	"math"
	"math/rand"
	"slices"
	"testing"
	"testing/quick"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/wire"
)

func TestAReaderReadsBackWhatWasAppendedAndFailsOnEveryTruncation(t *testing.T) {
	property := func(u uint64, i int64, text string, id [16]byte, last byte) bool {
		b := append(append(wire.AppendField(binary.AppendVarint(binary.AppendUvarint(nil, u), i), text), id[:]...), last)
		for n := range len(b) + 1 {
			r := wire.NewReader(b[:n])
			got := []any{r.Uint(), r.Int(), r.Text(), r.Bytes16(), r.Byte()}
			if whole := n == len(b); r.More() || whole != (r.Err() == nil) || whole && !slices.Equal(got, []any{u, i, text, id, last}) {
				return false
			}
		}
		return true
	}
	require.NoError(t, quick.Check(property, &quick.Config{Rand: rand.New(rand.NewSource(1))}))
}

func TestACountPastTheInputFailsAndEveryLaterReadGivesZero(t *testing.T) {
	r := wire.NewReader(append(binary.AppendUvarint(nil, math.MaxUint64), 1, 2, 3))
	assert.Zero(t, r.Count())
	assert.Zero(t, r.Byte())
	assert.Empty(t, r.Rest())
	assert.ErrorIs(t, r.Err(), wire.ErrMalformed)
}

func TestAppendingToAFieldLeavesTheNextAlone(t *testing.T) {
	r := wire.NewReader(wire.AppendField(wire.AppendField(nil, "a"), "b"))
	assert.Equal(t, "axx", string(append(r.Field(), "xx"...)))
	assert.Equal(t, "b", r.Text())
}
