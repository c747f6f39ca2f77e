package transfer

import (
	"bytes"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

const (
	good     = `{"destination": "q", "body": "é"}`
	exported = `{"id": "01J00000000000000000000000", "destination": "topic:t", "subscription": "s", "body": "\ufffd", "body_base64": "/w==", "state": "dead", "key": {"base64": "/g=="},
		"due": "2030-01-01T00:00:00Z", "properties": {"f": {"float": "1"}, "n": 7}, "failures": [{"at": "2026-01-01T00:00:00Z", "attempt": 1, "worker": "w", "error": "e"}]}`
)

func newCommitter(t testing.TB) *commit.Committer {
	store, err := sqlite.Open(t.Context(), "sqlite::memory:")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, store.Close()) })
	return &commit.Committer{Client: client.New(store, slog.New(slog.DiscardHandler))}
}

func readAll(cm *commit.Committer, r io.Reader) (items []item, err error) {
	err = readChunks(newReader(r), &parser{commits: cm}, func(chunk []item) ([]item, error) {
		items = append(items, chunk...)
		return nil, nil
	})
	return items, err
}

func TestEverySpellingOfAnInputGivesTheSameRecords(t *testing.T) {
	cm := newCommitter(t)
	clean, err := readAll(cm, strings.NewReader(good+"\n"+good+"\n"))
	require.NoError(t, err)
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(good + "\r\n" + good)
	require.NoError(t, err)
	for input, secondLine := range map[string]int{
		"\ufeff" + good + "\r\n" + good: 2, "\n\n" + good + "\r\n \r\n\r\n" + good + "\n\n": 6, "[" + good + "," + good + "]": 1, wide: 2,
		"[\n  {\n    \"body\": \"\\u00e9\",\n    \"destination\": \"queue:q\"\n  },\n  " + good + "\n]\n": 6,
	} {
		for _, r := range []io.Reader{strings.NewReader(input), iotest.OneByteReader(strings.NewReader(input))} {
			items, err := readAll(cm, r)
			require.NoError(t, err, input)
			require.Len(t, items, 2)
			require.Equal(t, []any{clean[1].print, "é", secondLine}, []any{items[1].print, string(items[1].send.Entry.Body), items[1].number}, input)
		}
	}
}

func TestATimeMayBeWrittenAsDatabasesAndStrftimeDo(t *testing.T) {
	cm := newCommitter(t)
	for _, written := range []string{"2030-01-31T09:00:00.5Z", "2030-01-31 10:00:00.5+01:00", "2030-01-31T09:30:00.500+0030"} {
		items, err := readAll(cm, strings.NewReader(`{"destination": "q", "body": "", "deliver_at": "`+written+`"}`))
		require.NoError(t, err)
		require.Equal(t, time.Date(2030, 1, 31, 9, 0, 0, 5e8, time.UTC).UnixMilli(), items[0].send.Entry.Due)
	}
}

func TestAFaultIsRefusedByItsLine(t *testing.T) {
	cm := newCommitter(t)
	with := func(fields string) string { return `{"destination": "q", "body": "", ` + fields + "}" }
	for bad, want := range map[string]string{
		`orders,hello`:                              "a record must be a JSON object",
		`"text"`:                                    "a record must be a JSON object",
		"[" + good + "]":                            "a record must be a JSON object",
		`{"destination": "q", "body": "x"`:          "it is not valid JSON",
		"{\"body\": \"\xff\"}":                      "invalid UTF-8",
		`{"body": "x"}`:                             `it has no "destination"`,
		`{"destination": "q", "body": null}`:        `it has no "body"`,
		`{"destination": "a b", "body": ""}`:        `holds ' '`,
		with(`"body": "x"`):                         `"body" is given twice`,
		with(`"Key": "k"`):                          `"Key" is not a field`,
		with(`"key": 7`):                            `"key": it is 7, and must be text`,
		with(`"priority": "high"`):                  `"priority" cannot be text`,
		with(`"priority": 6`):                       "Priority is 6",
		with(`"deliver_at": "tomorrow"`):            `"deliver_at": "tomorrow" is not a time with a zone`,
		with(`"deliver_at": "2030-01-31 09:00:00"`): "is not a time with a zone",
		with(`"priority": 1.0`):                     `"priority" must be a whole number`,
		with(`"properties": {"p": null}`):           `"properties.p": it is null`,
		with(`"properties": {"p": {"a": 1}}`):       `"properties.p.a": an object here`,
		with(`"properties": {"p": [1]}`):            `"properties.p": it cannot be an array`,
		with(`"properties": {"p": 1e999}`):          `"properties.p" is out of range`,
		with(`"state": "dead"`):                     `cannot have {"state":"dead"}`,
		with(`"paused": true`):                      `belongs to another "kind"`,
		with(`"kind": "queue", "queue": "q"`):       "it has the fields of a message",
		with(`"body_base64": "Yg=="`):               `"body" and "body_base64" differ`,
		with(`"id": "7"`):                           `"7" is not a message id`,
		with(`"name": "ada"`):                       `{"name":"ada"} belongs to another "kind" of record than a message`,
		with(`"deliver_at": "2999-01-02T00:00:00Z", "expires_at": "2999-01-01T00:00:00Z"`): "no handler would get",
		`{"kind": "queue", "queue": "topic:t@s", "retain": "1h"}`:                          `{"retain":"1h"} belongs to another "kind" of record than a queue`,
		`{"kind": "queue", "queue": "q", "subscription": "s"}`:                             `{"subscription":"s"} belongs`,
		`{"kind": "retention", "topic": "topic:t", "retain": "1h", "max_depth": 5}`:        `{"max_depth":5} belongs`,
		`{"kind": "dedup", "name": "queue:q|k", "dedup_key": "k"}`:                         `{"dedup_key":"k"} belongs`,
		`{"kind": "record", "body": "x", "key": "k"}`:                                      `{"key":"k"} belongs`,
		with(`"kind": "note"`):                     `"kind" is "note"`,
		with(`"content_type": "application/json"`): "the body is not JSON",
		`{"kind": "end"}`:                          "whose first line is missing",
		`{"kind": "export", "version": 2}`:         "the export has version 2",
		`{"kind": "queue", "queue": "topic:t"}`:    "name one subscription",
		`{"kind": "queue", "queue": "topic:t@~x"}`: "is temporary",
		`{"kind": "record", "name": "routes", "shard": "0", "revision": "r", "body": "x"}`: "a record needs",
		`{"kind": "export", "version": 1} {"kind": "end", "records": 3}`:                   "had 3 records, and 0 have come",
		strings.Replace(exported, `"subscription": "s",`, "", 1):                           `leave "id" out to publish it`,
	} {
		items, err := readAll(cm, strings.NewReader(good+"\r\n\r\n"+bad+"\n"+good+"\n"))
		require.ErrorContains(t, err, "line 3: ", bad)
		require.ErrorContains(t, err, want, bad)
		require.Empty(t, items)
	}
	for input, want := range map[string]string{
		"": "holds no records", "[]": "holds no records", "[" + good + "]\n" + good: "line 2: something follows the array", "[" + good + ",\n": "cut short",
	} {
		_, err := readAll(cm, strings.NewReader(input))
		require.ErrorContains(t, err, want, input)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, bytes.Repeat([]byte{'x'}, len(p))), nil }

func TestARecordWithNoEndIsRefusedBeforeItFillsMemory(t *testing.T) {
	r := newReader(io.MultiReader(strings.NewReader(good+"\n"+`{"body": "`), endless{}))
	r.source.limit = 1 << 20
	require.NoError(t, r.next(new(line)))
	require.EqualError(t, r.next(new(line)), "line 2: the record is too large: the limit is 1 MiB")
}

// FuzzReader also checks that any message which can be imported is exported as a line that gives the same message.
func FuzzReader(f *testing.F) {
	for _, seed := range []string{good, exported, "[" + good + ",\n" + exported + "]", `{"kind":"export","version":1}{"kind":"queue","queue":"topic:t@s","selector":"a = 1"}
		{"kind":"dedup","name":"queue:q|k","id":"01J00000000000000000000000","until":"2030-01-01T00:00:00Z"}{"kind":"end","records":2}`,
		`{"id":"01J00000000000000000000000","queue":"queue:q@$groups","head_base64":"e30=","body":""}`} {
		f.Add([]byte(seed))
	}
	cm := newCommitter(f)
	respell := func(t *testing.T, it *item) []byte {
		var l line
		stored := &transports.Stored{Entry: it.entry, Status: transports.Ready}
		if it.dead {
			stored.Status = transports.Dead
		}
		require.NoError(t, l.describe(it.queue, stored))
		spelled, err := json.Marshal(&l, json.Deterministic(true))
		require.NoError(t, err)
		return spelled
	}
	f.Fuzz(func(t *testing.T, input []byte) {
		items, _ := readAll(cm, bytes.NewReader(input))
		for _, it := range items {
			if it.kind == kindMessage {
				spelled := respell(t, &it)
				again, err := readAll(cm, bytes.NewReader(spelled))
				require.NoError(t, err, "%s", spelled)
				require.Equal(t, string(spelled), string(respell(t, &again[0])))
				require.Equal(t, []any{it.queue, it.entry.ID, it.entry.Due, string(it.entry.Body)}, []any{again[0].queue, again[0].entry.ID, again[0].entry.Due, string(again[0].entry.Body)})
			}
		}
	})
}
