package selector_test

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/onmessage/onmessage/selector"
)

const maxLength = 64 << 10

func TestLengthLimit(t *testing.T) {
	longest := "TRUE" + strings.Repeat(" ", maxLength-len("TRUE"))
	assert.Equal(t, match, outcomeOf(longest, nil))
	assert.EqualError(t, compileError(t, longest+" "),
		"invalid selector at position 65537: expected a selector of at most 64 KiB, found 65537 bytes")
}

func TestNestingLimit(t *testing.T) {
	for opener, closer := range map[string]string{"(": ")", "NOT ": "", "-": "", "+": ""} {
		nest := func(levels int) string {
			return strings.Repeat(opener, levels) + "a = 1" + strings.Repeat(closer, levels)
		}
		assert.Equal(t, match, outcomeOf(nest(100), fields{"a": 1}), opener)
		for _, levels := range []int{101, 16000} {
			err := compileError(t, nest(levels))
			assert.Equal(t, "at most 100 levels of nesting", err.Expected)
			assert.Equal(t, 100*len(opener)+1, err.Position)
		}
	}
}

// stackProbe gives every field the value 1, and notes whether it was ever
// called from deep in a stack.
type stackProbe struct{ deep bool }

func (p *stackProbe) Field(string) selector.Value {
	var frames [20]uintptr
	p.deep = p.deep || runtime.Callers(0, frames[:]) == len(frames)
	return selector.Int(1)
}

func fill(repeated, last string) string {
	return strings.Repeat(repeated, (maxLength-len(last))/len(repeated)) + last
}

var longChains = map[string]string{
	"AND":     fill("a=1 AND ", "a=1"),
	"OR":      fill("(NOT a=1) OR ", "a=1"),
	"sum":     fill("a+1+", "0>30000"),
	"product": fill("a*a/", "1=1"),
}

func TestLongChainsDoNotRecurse(t *testing.T) {
	for name, text := range longChains {
		var probe stackProbe
		assert.True(t, compile(t, text).Matches(&probe), name)
		assert.False(t, probe.deep, name)
	}
}

func TestLongInList(t *testing.T) {
	members := make([]string, 9000)
	for i := range members {
		members[i] = fmt.Sprintf("'%d'", i)
	}
	s := compile(t, "s IN ("+strings.Join(members, ",")+")")
	assert.True(t, s.Matches(fields{"s": "8999"}))
	assert.False(t, s.Matches(fields{"s": "9000"}))
}

// A matcher that backtracks would never finish these.
func TestLikeDoesNotBacktrack(t *testing.T) {
	subject := strings.Repeat("a", 50000)
	for _, repeated := range []string{"%a", "%a_", "%_", "%%"} {
		s := compile(t, "s LIKE '"+strings.Repeat(repeated, 10000)+"%b%'")
		assert.False(t, s.Matches(fields{"s": subject}), repeated)
		assert.True(t, s.Matches(fields{"s": subject + "b"}), repeated)
	}
}
