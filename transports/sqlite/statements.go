package sqlite

import (
	"embed"
	"io/fs"
	"regexp"
	"strings"
	"sync"
)

//go:embed sql/*.sql
var sqlFiles embed.FS

// statements gives the text under each "-- name:" line of the SQL files.
//
// "? + 0" in those hides a value from the planner. SQLite compiles a statement again whenever a value that it has
// planned with changes: a limit, one that a partial index tests, or a 0 or 1 in a join or an ordered query.
var statements = sync.OnceValue(func() map[string]string {
	named := map[string]string{}
	paths, _ := fs.Glob(sqlFiles, "sql/*.sql") // embedded files cannot fail to be read
	for _, path := range paths {
		content, _ := sqlFiles.ReadFile(path)
		for _, section := range strings.Split(string(content), "-- name: ")[1:] {
			name, text, _ := strings.Cut(section, "\n")
			named[strings.TrimSpace(name)] = strings.TrimSpace(text)
		}
	}
	return named
})

var valuesRow = regexp.MustCompile(`VALUES \([?, ]+\)`)

// withRows repeats the row of a statement's VALUES clause.
func withRows(text string, rows int) string {
	return valuesRow.ReplaceAllStringFunc(text, func(clause string) string {
		return clause + strings.Repeat(","+strings.TrimPrefix(clause, "VALUES"), rows-1)
	})
}
