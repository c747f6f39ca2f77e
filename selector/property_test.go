package selector_test

import (
	"fmt"
	"math/rand"
	"regexp"
	"strings"
	"testing"
	"testing/quick"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func checkProperty(t *testing.T, runs int, holds func(r *rand.Rand) bool) {
	t.Helper()
	config := &quick.Config{MaxCount: runs, Rand: rand.New(rand.NewSource(1))}
	require.NoError(t, quick.Check(func(seed int64) bool { return holds(rand.New(rand.NewSource(seed))) }, config))
}

func pick[T any](r *rand.Rand, choices ...T) T { return choices[r.Intn(len(choices))] }

func randomMessage(r *rand.Rand) fields {
	message := fields{}
	for _, name := range []string{"a", "b", "c"} {
		message[name] = pick[any](r, nil, true, false, "x", "xy", 0, 1, 2, -3, 1.0, 2.5)
	}
	return message
}

func randomNumber(r *rand.Rand, depth int) string {
	if depth == 0 || r.Intn(2) == 0 {
		return pick(r, "a", "b", "-c", "0", "1", "2.5")
	}
	return "(" + randomNumber(r, depth-1) + pick(r, "+", "-", "*", "/") + randomNumber(r, depth-1) + ")"
}

func randomCondition(r *rand.Rand, depth int) string {
	switch {
	case depth > 0 && r.Intn(3) > 0:
		return "(" + randomCondition(r, depth-1) + pick(r, " AND ", " OR ", " AND NOT ") + randomCondition(r, depth-1) + ")"
	case r.Intn(2) == 0:
		return randomNumber(r, 2) + pick(r, "=", "<>", "<", "<=", ">", ">=") + randomNumber(r, 2)
	default:
		return pick(r, "a", "b", "c") + pick(r, "", " IS NULL", " = 'x'", " NOT IN ('x')", " LIKE 'x_'")
	}
}

func TestEquivalentSelectorsAgree(t *testing.T) {
	checkProperty(t, 300, func(r *rand.Rand) bool {
		message := randomMessage(r)
		substitute := strings.NewReplacer(
			"$p", randomCondition(r, 2), "$q", randomCondition(r, 2), "$r", randomCondition(r, 2),
			"$x", randomNumber(r, 2), "$y", randomNumber(r, 2), "$z", randomNumber(r, 2),
		).Replace
		for _, law := range [][2]string{
			{"NOT NOT $p", "$p"},
			{"($p OR FALSE) = TRUE", "$p"},
			{"$p AND $q", "$q AND $p"},
			{"NOT ($p AND $q)", "NOT $p OR NOT $q"},
			{"$p AND ($q OR $r)", "$p AND $q OR $p AND $r"},
			{"$x < $y", "$y > $x"},
			{"$x - $y - $z * 2 > 0", "($x - $y) - ($z * 2) > 0"},
			{"$x BETWEEN $y AND $z", "$x >= $y AND $x <= $z"},
			{"$x NOT BETWEEN $y AND $z", "$x < $y OR $x > $z"},
			{"a IN ('x', 'y')", "a = 'x' OR a = 'y'"},
			{"a NOT IN ('x', 'y')", "a <> 'x' AND a <> 'y'"},
		} {
			left, right := substitute(law[0]), substitute(law[1])
			if !assert.Equal(t, truthOf(t, left, message), truthOf(t, right, message), "%s\n%s\non %v", left, right, message) {
				return false
			}
		}
		return true
	})
}

func TestLikeAgreesWithRegexp(t *testing.T) {
	toRegexp := strings.NewReplacer("!!", "!", "!%", "%", "!_", "_", "%", ".*", "_", ".")
	checkProperty(t, 5000, func(r *rand.Rand) bool {
		// The subject grows with the pattern, so that many cases match or nearly do.
		var pattern, subject string
		for range r.Intn(9) {
			pattern += pick(r, "a", "a", "🚀", "%", "%", "%", "_", "_", "!%", "!_", "!!")
			subject += pick(r, "", "a", "a", "aa", "a🚀", "🚀", "\n", "\x9a", "%", "_", "!")
		}
		want := regexp.MustCompile("(?s)^" + toRegexp.Replace(pattern) + "$").MatchString(subject)
		s := compile(t, fmt.Sprintf("s LIKE '%s' ESCAPE '!'", pattern))
		return assert.Equal(t, want, s.Matches(fields{"s": subject}), "%s on %q", s, subject)
	})
}
