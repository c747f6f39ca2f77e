package sqlite

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A statement that scanned a table or sorted would slow down with the backlog, and no small test would notice.
func TestNoStatementScansOrSorts(t *testing.T) {
	tr, err := Open(t.Context(), "sqlite::memory:")
	require.NoError(t, err)
	defer tr.Close()
	// These read only a handful of rows.
	small := map[string]bool{"identify": true, "space": true, "next_block": true, "holders": true, "has_additions": true}
	small["largest_tenants"] = true // it sorts a queue's tenants, but only for a person who asks
	for name, text := range statements() {
		if small[name] || strings.HasSuffix(name, "schema") || strings.HasPrefix(text, "PRAGMA") {
			continue
		}
		for _, rows := range []int{1, 64} {
			for _, step := range queryPlan(t, tr.writer.conn, withRows(text, rows)) {
				require.NotRegexp(t, `TEMP B-TREE|AUTOMATIC|SCAN (messages|spans|lanes|l|takes|dedup|records|notes|samples|expiries|queues|tenants|turns|unique_keys)\b`, step, name)
			}
		}
	}
}

func queryPlan(t *testing.T, c *conn, text string) (steps []string) {
	s, err := c.driver.Prepare("EXPLAIN QUERY PLAN " + text)
	require.NoError(t, err, text)
	key := statementKey{name: text}
	if _, done := c.prepared[key]; done {
		require.NoError(t, s.Close())
		return nil
	}
	c.prepared[key] = s.(statement)
	c.each(key, make(row, len(text)), func(r row) bool { // more arguments than it can have parameters
		steps = append(steps, r.text(3))
		return true
	})
	require.NoError(t, c.takeError(), text)
	return steps
}
