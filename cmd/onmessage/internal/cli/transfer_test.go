package cli_test

import (
	"context"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/testserver"
)

func (s store) another() store { return store{s.T, "sqlite:" + filepath.Join(s.TempDir(), "other.db")} }

func TestExportAndImportMoveANamespaceAndSayWhatTheyDid(t *testing.T) {
	const keptOne = "left out 1 declaration that the store has or had\n"
	from := newStore(t)
	to, ids := from.another(), from.sendLines("orders", []string{"a", "b"})
	export := from.feed("", "export")
	require.Equal(t, result{0, export.stdout, ""}, export)

	cut := to.feed(export.stdout[:len(export.stdout)-10], "import")
	require.Equal(t, 1, cut.status)
	require.Contains(t, cut.stderr, "line 5: the input was cut short")
	require.Contains(t, cut.stderr, "Before that, it imported 1 queue and 0 messages")
	require.Equal(t, "imported 2 messages; "+keptOne, to.feed(export.stdout, "import").stdout)
	require.Equal(t, ids, pluck(to.records("browse", "orders"), "id"))
	require.Equal(t, export, to.feed("", "export", "orders"))

	require.Equal(t, export, to.feed("", "export", "--output", "-"))
	require.Contains(t, to.feed("", "export", "--namespace", "mistyped").stderr, "warning: the export is empty")

	again := to.feed(export.stdout, "import")
	require.Equal(t, "imported 0 messages; left out 2 imported before or in their queue already; "+keptOne, again.stdout)
	require.Contains(t, again.stderr, "--name")
	from.ok("pause", "orders")
	require.Equal(t, "imported 1 queue and 2 messages; paused 1 queue\n", from.another().feed(from.ok("export"), "import").stdout)
	require.Equal(t, 2.0, parseRecords(t, from.another().feed(from.ok("browse", "orders", "--json"), "import", "--json").stdout)[0]["messages"])
}

func TestExportRefusesANameThatIsEmptyOrUnknown(t *testing.T) {
	s := newStore(t)
	require.Contains(t, s.fails(1, "export"), "does not exist")
	s.ok("send", "orders", "a")
	for status, args := range map[int][]string{1: {"export", "orders", "order"}, 2: {"export", ""}} {
		r := s.feed("", args...)
		require.Equal(t, []any{status, ""}, []any{r.status, r.stdout})
	}
	s.fails(2, "export", "--output", "")
	s.fails(2, "import", "--name", "")
	require.Contains(t, s.fails(1, "import"), "the input holds no records")
}

func TestAnExportedFileIsPrivateWholeAndReplacesNothing(t *testing.T) {
	s, dir := newStore(t), t.TempDir()
	s.ok("send", "orders", "a")
	path := filepath.Join(dir, "backup.jsonl")
	require.Contains(t, s.fails(1, "export", "nope", "-o", path), "Nothing was written to "+path)
	require.Contains(t, s.fails(1, "export", "-o", filepath.Join(dir, "gone", "x")), "cannot make a file in "+filepath.Join(dir, "gone")+":")
	require.Equal(t, "exported 1 queue and 1 message to "+path, s.ok("export", "-o", path))
	require.Contains(t, s.fails(1, "export", "-o", path), "exists")

	redirected, err := os.Create(filepath.Join(dir, "redirected.jsonl"))
	require.NoError(t, err)
	defer redirected.Close()
	require.NoError(t, redirected.Chmod(0o644))
	require.Zero(t, s.call(t.Context(), nil, redirected, io.Discard, "export"))

	files, err := os.ReadDir(dir)
	require.NoError(t, err)
	require.Len(t, files, 2)
	for _, file := range files {
		info, err := file.Info()
		require.NoError(t, err)
		require.Equal(t, os.FileMode(0o600), info.Mode())
		require.Equal(t, "imported 1 queue and 1 message", s.another().ok("import", filepath.Join(dir, file.Name())))
	}
}

func TestAnInterruptedExportIsNotCalledAnOutage(t *testing.T) {
	s := store{t, testserver.StartRedis(t).URL()}
	s.sendLines("orders", slices.Repeat([]string{strings.Repeat("x", 1000)}, 20_000))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var stderr output
	require.Equal(t, 1, s.call(ctx, nil, onOutput(cancel), &stderr, "export"))
	require.Contains(t, stderr.String(), "interrupted")
	require.NotContains(t, stderr.String(), "unreachable")
}

func TestAnInterruptEndsAnImportThatWaitsForInput(t *testing.T) {
	s := newStore(t)
	s.ok("create", "orders")
	lines := strings.Repeat(`{"destination": "orders", "body": "x"}`+"\n", 1500)
	r, w := io.Pipe()
	defer w.Close()
	importing := s.start(r, "import")
	_, err := io.WriteString(w, lines)
	require.NoError(t, err)
	s.await("the first commit", func() bool { return s.count("orders", "waiting") == 1000 })
	require.Equal(t, 1, importing.stop())
	require.Contains(t, importing.stderr.String(), "interrupted\nBefore that, it imported 1,000 messages")
	require.Zero(t, s.feed(lines, "import").status)
	require.Equal(t, 1500, s.count("orders", "waiting"))
}

func TestOnATerminalExportEscapesAndImportDoesNotWait(t *testing.T) {
	s := newStore(t)
	s.ok("send", "orders", "a\u009b\u202e")
	status, screen := s.onTerminal("", "export")
	require.Zero(t, status)
	require.Contains(t, screen, `"body":"a\u009b\u202e"`)
	require.Contains(t, screen, "exported 1 queue and 1 message")
	status, screen = s.onTerminal("", "import")
	require.Equal(t, 2, status)
	require.Contains(t, screen, "nothing to import")
}

func TestWhatBrowsePrintsIsImportedWithItsPropertyTypes(t *testing.T) {
	from := newStore(t)
	require.Zero(t, from.feed(`{"destination": "orders", "body": "a", "properties": {"f": 2.0, "huge": 1e30, "i": 2}}`, "import").status)
	to := from.another()
	require.Zero(t, to.feed(from.ok("browse", "orders", "--json"), "import").status)
	require.Equal(t, from.ok("export"), to.ok("export"))
}

func TestExportTakesOneSubscriptionAsOtherCommandsDo(t *testing.T) {
	s := newStore(t)
	s.ok("create", "topic:news@a")
	s.ok("create", "topic:news@b")
	require.Equal(t, s.ok("export", "topic:news@a"), s.ok("export", "topic:news", "-s", "a"))
	require.Contains(t, s.fails(2, "export", "-s", "a"), "needs its topic")
	s.fails(2, "export", "topic:news", "-s", "")
}

func TestImportSaysHowManyMessagesHadExpired(t *testing.T) {
	const records = `{"destination": "q", "body": "sent", "expires_at": "2020-01-01T00:00:00Z"}
		{"destination": "q", "body": "in time", "expires_at": "2999-01-01T00:00:00Z"}
		{"destination": "q", "body": "restored", "expires_at": "2020-01-01T00:00:00Z", "id": "01J00000000000000000000000"}
		{"destination": "q", "body": "kept", "expires_at": "2020-01-01T00:00:00Z", "id": "01J00000010000000000000000", "state": "dead"}`
	s := newStore(t)
	require.Equal(t, "imported 4 messages, with 2 expired already, which no handler will get\n", s.feed(records, "import").stdout)
	require.Equal(t, []int{1, 1}, []int{s.count("q", "waiting"), s.count("q", "dead")})
}
