package sqlite

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	lib "modernc.org/sqlite/lib"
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

// SQLite compiles a statement again for each call if a parameter's value could change its plan, which costs many
// times what the call does.
func TestNoStatementIsCompiledAgainForEachCall(t *testing.T) {
	tr, err := Open(t.Context(), "sqlite::memory:")
	require.NoError(t, err)
	defer tr.Close()
	c := tr.writer.conn
	// A number in these places would count, but they only ever get text.
	textAt := map[string]int{"records_after": 0, "dedup_after": 0, "line_front": 1}
	for name, text := range statements() {
		if !strings.Contains(text, "?") {
			continue
		}
		key := statementKey{name, 1}
		compiledAfter := func(value int64) int32 {
			args := slices.Repeat(row{value}, len(text))
			if i, ok := textAt[name]; ok {
				args[i] = "a name"
			}
			c.each(key, args, func(row) bool { return false })
			_ = c.takeError() // a row may be refused, but only once the statement is compiled
			return recompilations(c.prepared[key], lib.Xsqlite3_stmt_status)
		}
		first := compiledAfter(2)
		assert.Equal(t, first, compiledAfter(1), name)
	}
}

// recompilations reads a counter that the driver has no method for.
func recompilations[Thread any](s statement, status func(*Thread, uintptr, int32, int32) int32) int32 {
	fields := reflect.ValueOf(s).Elem()
	thread := (*Thread)(fields.FieldByName("c").Elem().FieldByName("tls").UnsafePointer())
	return status(thread, uintptr(fields.FieldByName("pstmt").Uint()), lib.SQLITE_STMTSTATUS_REPREPARE, 0)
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
