package cli_test

import (
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const someID = "01JG3Z8Q7M0000AB12CD34EF56"

func (s store) path() string { return strings.TrimPrefix(s.url, "sqlite:") }

func TestAWrongCallExitsWith2AndTouchesNothing(t *testing.T) {
	s := newStore(t)
	for line, says := range map[string]string{
		"sned":                                  "send",
		"dead lst q":                            "Did you mean dead list?",
		"dead":                                  "list, retry and drop",
		"send":                                  "DEST is missing",
		"send q two words":                      "too many arguments",
		"send q x --lines":                      "takes no BODY",
		"send q x --propert a=b":                "Did you mean --property?",
		"send q x -p novalue":                   "NAME=VALUE",
		"send q x -p a=1 --string-property a=2": "twice",
		"send q x --priority 6":                 "-4 to 5",
		"send q x --delay 5":                    "such as 500ms",
		"send q x --delay -1s":                  "such as 500ms",
		"send q x --ttl 0":                      "more than 0",
		"send q x --delay 1h --ttl 1m":          "expire before",
		"send q x --delay 1h --deliver-at 2999-01-01": "deliver-at",
		"send q x --deliver-at 01/02/2030":            "2030-01-31",
		"send q x --expires-at 2020-01-01":            "has passed",
		"send q x -priority=3":                        "Did you mean --priority?",
		"dead list q -selector a=1":                   "Did you mean --selector?",
		"purge q --yes --url=":                        "--url is empty",
		"purge q --yes --namespace=":                  "--namespace is empty",
		"send topic:a.* x":                            "only letters",
		"send qeue:a x":                               "must begin with",
		"browse q --selector a>>1":                    "--selector",
		"browse q --state asleep":                     "waiting, blocked",
		"browse q --limit -1":                         "0 or more",
		"browse q -s billing":                         "did you mean topic:q?",
		"purge q --yes --selector=":                   "is empty",
		"purge topic:t --yes --subscription=":         "is empty",
		"purge topic:t@ --yes":                        "after the @",
		"purge topic:t@a -s b":                        "names one subscription",
		"receive q --count 0":                         "more than 0",
		"create topic:t":                              "--subscription or --retain",
		"create q --retain 1h":                        "needs a topic",
		"replay topic:t -s a":                         "since",
		"trace nonsense":                              "not a message id",
		"dead retry q":                                "say which",
		"dead retry q --all " + someID:                "cannot go with",
		"dead retry q --all --rate NaN":               "0 or more",
		"move q topic:t --to-subscription=":           "is empty",
		"move q":                                      "second DEST is missing",
		"run q cat":                                   "then --",
		"run topic:t -- cat":                          "--non-durable",
		"send q x --unique-key a --replace-key b":     "replace-key",
		"list --tenants 5":                            "needs a DEST",
		"schedules ad x":                              "unknown command",
		"schedules add x @daily":                      "DEST is missing",
		"schedules add x @daily q --ttl 1h":           "unknown flag",
		"schedules delete":                            "NAME is missing",
		"status nonsense":                             "not a message id",
		"wait":                                        "ID is missing",
		"bench --size 99999999":                       "the limit is",
	} {
		assert.Contains(t, s.fails(2, strings.Fields(line)...), says, line)
	}
	assert.NoFileExists(t, s.path())
}

func TestAFlagWithOneDashIsRefusedWithoutItsValue(t *testing.T) {
	s := newStore(t)
	for _, line := range []string{"list -url=redis://:secret@", "-url=redis://:secret@ list", "-url redis://:secret@ list"} {
		said := s.fails(2, strings.Fields(line)...)
		assert.Contains(t, said, "Did you mean --url?", line)
		assert.NotContains(t, said, "secret", line)
	}
	s.ok("send", "q", "-pkey=1", "--type", "-key", "--", "-delay")
	sent := s.records("browse", "q")[0]
	assert.Equal(t, []any{"-delay", "-key", map[string]any{"key": 1.0}}, []any{sent["body"], sent["type"], sent["properties"]})
}

func TestLookingCreatesNoDatabase(t *testing.T) {
	s := newStore(t)
	for _, command := range []string{"list", "workers", "schedules"} {
		assert.Empty(t, s.ok(command))
		assert.Equal(t, result{}, s.feed("", command, "--json"))
	}
	for _, line := range []string{"browse q", "tail q", "dead list q", "trace " + someID, "status " + someID, "wait " + someID, "cancel " + someID, "purge q -y", "delete q -y", "pause q"} {
		assert.Contains(t, s.fails(1, strings.Fields(line)...), "test.db does not exist", line)
	}
	assert.Equal(t, []string{"warning"}, pluck(s.records("doctor"), "level"))
	s.ok("__complete", "browse", "")
	assert.NoFileExists(t, s.path())
}

func TestAMistypedNameGetsASuggestion(t *testing.T) {
	s := newStore(t)
	s.ok("create", "orders")
	s.ok("create", "topic:staff.#", "-s", "accounting")
	for typed, meant := range map[string]string{
		"ordres": "queue:orders", "topic:orders": "queue:orders", "staff.left": "topic:staff.#", "topic:staff.#@acounting": "topic:staff.#@accounting",
	} {
		assert.Contains(t, s.fails(1, "browse", typed), "Did you mean "+meant+"?")
	}
	assert.NotContains(t, s.fails(1, "browse", "invoices"), "Did you mean")
	assert.Contains(t, s.feed("", "receive", "order", "--timeout", "1ms").stderr, "Did you mean queue:orders?")
}

func TestCompletionOffersWhatExists(t *testing.T) {
	s := newStore(t)
	s.ok("create", "orders")
	s.ok("create", "topic:staff", "-s", "hr")
	s.ok("create", "topic:other", "-s", "elsewhere")
	assert.Equal(t, "orders\n:4", s.ok("__complete", "dead", "list", "or"))
	assert.Equal(t, "topic:staff\n:4", s.ok("__complete", "move", "orders", "topic:s"))
	assert.Equal(t, "hr\n:4", s.ok("__complete", "pause", "topic:staff", "--subscription", ""))
	assert.Contains(t, s.ok("completion", "bash"), "__start_onmessage")
}

func TestEveryCommandHasExamplesAndIsInTheManual(t *testing.T) {
	s := newStore(t)
	manual, err := os.ReadFile("../../../../docs/operations.md")
	require.NoError(t, err)
	commands := []string{"dead list", "dead retry", "dead drop", "schedules add", "schedules delete"}
	for line := range strings.Lines(s.ok("__complete", "")) {
		if name, _, found := strings.Cut(line, "\t"); found && name != "help" && name != "completion" {
			commands = append(commands, name)
		}
	}
	require.Greater(t, len(commands), 20)
	for _, command := range commands {
		assert.Contains(t, s.ok(append(strings.Fields(command), "--help")...), "Examples:", command)
		assert.True(t, strings.Contains(string(manual), "onmessage "+command), command)
	}
	assert.Regexp(t, `^onmessage version .*\(go1`, s.ok("--version"))
}

func TestAnEmptySubscriptionIsNeverAll(t *testing.T) {
	s := newStore(t)
	s.ok("create", "topic:news@a")
	for _, command := range []string{"list", "browse", "export", "pause"} {
		assert.Contains(t, s.fails(2, command, "topic:news", "-s", ""), "is empty", command)
	}
}
