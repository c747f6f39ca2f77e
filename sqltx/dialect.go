package sqltx

import (
	"embed"
	"fmt"
	"strconv"
	"strings"
	"text/template"
)

// Dialect is a kind of database.
type Dialect string

// The dialects. MySQL is also for MariaDB.
const (
	Postgres Dialect = "postgres"
	MySQL    Dialect = "mysql"
	SQLite   Dialect = "sqlite"
)

//go:embed sql/*.sql
var sqlFiles embed.FS

// statements writes the SQL of one dialect for one set of tables.
type statements struct {
	templates            *template.Template
	dialect              Dialect
	Box, Outbox, Handled string
}

func newStatements(dialect Dialect, prefix string) (*statements, error) {
	if dialect != Postgres && dialect != MySQL && dialect != SQLite {
		return nil, fmt.Errorf("the dialect %q is none of Postgres, MySQL and SQLite", dialect)
	}
	templates, err := template.ParseFS(sqlFiles, "sql/common.sql", "sql/"+string(dialect)+".sql")
	return &statements{templates, dialect, prefix + "box", prefix + "outbox", prefix + "handled"}, err
}

// blanks is what a statement's template may name. None of it is a user's text: that goes in as arguments.
type blanks struct {
	*statements
	Version, Limit, Inline int
	// Held is how many destinations to leave out, and IDs how many notes to look for.
	Held, IDs      int
	Seqs, Times    []int64
	Table, Columns string

	args int
}

// Arg gives the placeholder of the next argument.
func (b *blanks) Arg() string {
	if b.args++; b.dialect == Postgres {
		return "$" + strconv.Itoa(b.args)
	}
	return "?"
}

// Args gives those of the next n.
func (b *blanks) Args(n int) string {
	all := make([]string, n)
	for i := range all {
		all[i] = b.Arg()
	}
	return strings.Join(all, ", ")
}

// List writes numbers out. A statement with no arguments is planned for the table as it is now, and not cached.
func (b *blanks) List(numbers []int64) string {
	all := make([]string, len(numbers))
	for i, n := range numbers {
		all[i] = strconv.FormatInt(n, 10)
	}
	return strings.Join(all, ",")
}

// text gives a statement with no blanks of its own.
func (s *statements) text(name string) string { return s.fill(name, blanks{}) }

func (s *statements) fill(name string, b blanks) string {
	b.statements, b.Version = s, formatVersion
	var text strings.Builder
	if err := s.templates.ExecuteTemplate(&text, name, &b); err != nil {
		panic(err) // the templates are part of this package
	}
	return strings.TrimSpace(text.String())
}
