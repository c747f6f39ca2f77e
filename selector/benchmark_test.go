package selector_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const typicalSelector = "JMSPriority > 4 AND region IN ('eu', 'uk') AND total * 1.2 > 100 AND sku LIKE 'AB-%'"

func BenchmarkMatches(b *testing.B) {
	message := fields{"JMSPriority": 6, "region": "eu", "total": 249.9, "sku": "AB-1234"}
	for _, c := range []struct{ name, text string }{
		{"equal", "region = 'eu'"},
		{"in", "region IN ('us', 'uk', 'eu')"},
		{"like", "sku LIKE 'A%-1_3%'"},
		{"typical", typicalSelector},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := compile(b, c.text)
			require.True(b, s.Matches(message))
			b.ReportAllocs()
			for b.Loop() {
				s.Matches(message)
			}
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	for _, c := range []struct{ name, text string }{
		{"typical", typicalSelector},
		{"64KiB_AND", longChains["AND"]},
		{"64KiB_sum", longChains["sum"]},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				compile(b, c.text)
			}
		})
	}
}
