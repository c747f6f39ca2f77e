package sqlite

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"iter"

	modernc "modernc.org/sqlite"
)

// conn is one connection with its prepared statements. It goes around database/sql, whose pool, locks and
// conversions cost as much as a small statement does.
//
// Its first error sticks: later statements do nothing and give no rows, until takeError.
type conn struct {
	driver   driver.Conn
	prepared map[statementKey]statement
	args     []driver.NamedValue
	// scratch is room to encode messages in.
	scratch []byte
	err     error
}

type statementKey struct {
	name string
	rows int
}

type statement interface {
	driver.Stmt
	driver.StmtExecContext
	driver.StmtQueryContext
}

func connect(dsn string) (*conn, error) {
	c, err := new(modernc.Driver).Open(dsn)
	if err != nil {
		return nil, err
	}
	return &conn{driver: c, prepared: map[statementKey]statement{}}, nil
}

func (c *conn) close() error {
	for _, s := range c.prepared {
		_ = s.Close() // it only repeats the statement's last error
	}
	return c.driver.Close()
}

func (c *conn) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *conn) takeError() error {
	err := c.err
	c.err = nil
	return err
}

func (c *conn) prepare(key statementKey) statement {
	if c.err != nil {
		return nil
	}
	if s, ok := c.prepared[key]; ok {
		return s
	}
	text, ok := statements()[key.name]
	if !ok {
		c.fail(fmt.Errorf("no statement is named %q", key.name))
		return nil
	}
	s, err := c.driver.Prepare(withRows(text, key.rows))
	if err != nil {
		c.fail(err)
		return nil
	}
	c.prepared[key] = s.(statement)
	return s.(statement)
}

func (c *conn) bind(values []driver.Value) []driver.NamedValue {
	c.args = c.args[:0]
	for i, v := range values {
		c.args = append(c.args, driver.NamedValue{Ordinal: i + 1, Value: v})
	}
	return c.args
}

// run does not take a context, since interrupting a statement costs more than letting a short one finish.
func (c *conn) run(key statementKey, args []driver.Value) (changed, rowID int64) {
	s := c.prepare(key)
	if s == nil {
		return 0, 0
	}
	result, err := s.ExecContext(context.Background(), c.bind(args))
	clear(c.args)
	if err != nil {
		c.fail(err)
		return 0, 0
	}
	changed, _ = result.RowsAffected()
	rowID, _ = result.LastInsertId()
	return changed, rowID
}

// exec gives how many rows the statement changed.
func (c *conn) exec(name string, args ...driver.Value) int64 {
	changed, _ := c.run(statementKey{name, 1}, args)
	return changed
}

// insert gives the new row's id.
func (c *conn) insert(name string, args ...driver.Value) int64 {
	_, rowID := c.run(statementKey{name, 1}, args)
	return rowID
}

// script compiles its statements anew, which is when most pragmas take effect.
func (c *conn) script(name string) {
	if c.err == nil {
		_, c.err = c.driver.(driver.ExecerContext).ExecContext(context.Background(), statements()[name], nil)
	}
}

// each reports whether yield saw every row.
func (c *conn) each(key statementKey, args []driver.Value, yield func(row) bool) bool {
	s := c.prepare(key)
	if s == nil {
		return false
	}
	rows, err := s.QueryContext(context.Background(), c.bind(args))
	clear(c.args)
	if err != nil {
		c.fail(err)
		return false
	}
	defer func() { c.fail(rows.Close()) }()
	for r := make(row, len(rows.Columns())); ; {
		if err := rows.Next(r); errors.Is(err, io.EOF) {
			return true
		} else if err != nil {
			c.fail(err)
			return false
		}
		if !yield(r) {
			return false
		}
	}
}

// query reads rows only as they are asked for, so a statement needs no LIMIT. Each row overwrites the last.
func (c *conn) query(name string, args ...driver.Value) iter.Seq[row] {
	return func(yield func(row) bool) { c.each(statementKey{name, 1}, args, yield) }
}

// first gives a query's first row, or nil.
func (c *conn) first(name string, args ...driver.Value) row {
	for r := range c.query(name, args...) {
		return r
	}
	return nil
}

// bulk cuts rows of width values into the few sizes for which a statement is prepared.
func bulk(name string, width int, values []driver.Value) iter.Seq2[statementKey, []driver.Value] {
	return func(yield func(statementKey, []driver.Value) bool) {
		for rows := 64; rows > 0; rows /= 4 {
			for ; len(values) >= rows*width; values = values[rows*width:] {
				if !yield(statementKey{name, rows}, values[:rows*width]) {
					return
				}
			}
		}
	}
}

// execRows runs a statement with all the given rows in its VALUES clause.
func (c *conn) execRows(name string, width int, values []driver.Value) {
	for key, args := range bulk(name, width, values) {
		c.run(key, args)
	}
}

// queryRows is execRows for a query.
func (c *conn) queryRows(name string, width int, values []driver.Value) iter.Seq[row] {
	return func(yield func(row) bool) {
		for key, args := range bulk(name, width, values) {
			if !c.each(key, args, yield) {
				return
			}
		}
	}
}

// row is a query's row. A nil row, a NULL and a value of another type all read as zero.
type row []driver.Value

func column[T int64 | string | []byte](r row, i int) (v T) {
	if r != nil {
		v, _ = r[i].(T)
	}
	return v
}

func (r row) int(i int) int64    { return column[int64](r, i) }
func (r row) text(i int) string  { return column[string](r, i) }
func (r row) bytes(i int) []byte { return column[[]byte](r, i) }
