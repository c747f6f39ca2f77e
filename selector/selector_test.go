package selector_test

import (
	"math"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/onmessage/onmessage/selector"
)

func TestNoSelectorMatchesEverything(t *testing.T) {
	for _, s := range []*selector.Selector{nil, {}, compile(t, "")} {
		assert.True(t, s.Matches(fields{}))
		assert.Empty(t, s.String())
	}
}

func TestStringIsTheSourceText(t *testing.T) {
	assert.Equal(t, " a  =\n1 ", compile(t, " a  =\n1 ").String())
}

func TestOf(t *testing.T) {
	type label string
	type flag bool
	for want, values := range map[selector.Value][]any{
		selector.String("x"):    {"x", label("x")},
		selector.Bool(true):     {true, flag(true)},
		selector.Bool(false):    {false},
		selector.Int(-7):        {-7, int8(-7), int16(-7), int32(-7), int64(-7), time.Duration(-7)},
		selector.Int(7):         {uint(7), uint8(7), uint16(7), uint32(7), uint64(7), uintptr(7)},
		selector.Float(1.5):     {1.5, float32(1.5)},
		selector.Int(1<<63 - 1): {uint64(1<<63 - 1)},
		selector.Float(1 << 63): {uint64(1 << 63)},
		{}:                      {nil, []byte("x"), new(int), time.Time{}, 1i},
	} {
		for _, v := range values {
			assert.Equal(t, want, selector.Of(v), "%T", v)
		}
	}
}

// truthOf tells false from unknown, which Matches alone does not.
func truthOf(t testing.TB, text string, f fields) string {
	t.Helper()
	switch {
	case compile(t, text).Matches(f):
		return "true"
	case compile(t, "NOT ("+text+")").Matches(f):
		return "false"
	default:
		return "unknown"
	}
}

func TestEdgeCases(t *testing.T) {
	message := fields{"n": 2, "s": "b", "p": true, "nan": math.NaN(), "single": float32(0.1), "raw": "a\xffb", "iſ": 1}
	for want, texts := range map[string][]string{
		"true": {
			"-9223372036854775808 / -1 = -9223372036854775808", "-7 / 2 = -3",
			"0xFFFFFFFF = 4294967295", "0xFFFFFFFFFFFFFFFF = -1", "01777777777777777777777L = -1",
			"single = 0.1F", "single <> 0.1", "08.5 = 8.5", "09D = 9", "0E-999 = 0", "0x1E+1 = 31",
			"nan <> nan", "n=2AND p", "iſ = 1", "(s) LIKE 'b'", "n NOT BETWEEN 3 AND gone",
			"raw LIKE 'a_b'", "raw LIKE '%a_b'", "(n > 1) = p",
		},
		"false": {
			"nan = nan", "nan BETWEEN 0 AND 1", "nan NOT BETWEEN 0 AND 1", "n BETWEEN 3 AND gone",
			"n IN ('2')", "n NOT IN ('2')", "n LIKE '2'", "n NOT LIKE '2'", "s NOT BETWEEN 1 AND 2",
			"s LIKE '%_b'", "s >= s", "p >= p", "1 = 'x'", "1 <> 'x'",
		},
		"unknown": {
			"n / 0 = 0", "s * 2 = 0", "+s = 'b'", "-p = 1", "n", "s", "(gone > 1) = p", "n BETWEEN 1 AND gone",
		},
	} {
		for _, text := range texts {
			assert.Equal(t, want, truthOf(t, text, message), text)
		}
	}
}

func TestMatchesConcurrently(t *testing.T) {
	s := compile(t, "n / 2 * 2 = n AND s LIKE '%b_' AND s IN ('abc')")
	var group sync.WaitGroup
	for n := range 8 {
		group.Go(func() {
			for range 200 {
				assert.Equal(t, n%2 == 0, s.Matches(fields{"n": n, "s": "abc"}))
			}
		})
	}
	group.Wait()
}

func TestMatchesDoesNotAllocate(t *testing.T) {
	for _, c := range conformanceCases(t) {
		if c.Want != invalid {
			s, message := compile(t, c.Selector), c.message(t)
			assert.Zero(t, testing.AllocsPerRun(10, func() { s.Matches(message) }), c.Selector)
		}
	}
}
