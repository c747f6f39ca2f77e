package transfer

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

func TestALineDoesNotDependOnTheOneBefore(t *testing.T) {
	rng, q := rand.New(rand.NewPCG(3, 4)), transports.Queue{Destination: message.Queue("q")}
	bodies := []string{"", "plain", `{"body":"<é>"}` + "\n\u2028", `"body":`, "\xff", "\x00", `\"body`}
	rarely := func() bool { return rng.IntN(20) == 0 }
	var got, want strings.Builder
	var ids transports.IDSource
	w := newWriter(&got)
	for range 5000 {
		m, in := message.Message{Properties: map[string]any{"body": "x"}}, q
		if rarely() {
			m.Type = "other"
		}
		head, err := envelope.AppendHead(nil, q.Destination, &m, envelope.Extras{})
		require.NoError(t, err)
		stored := &transports.Stored{Entry: transports.Entry{ID: ids.Next(timeOf(1).Time, q.Shard()), Head: head, Body: []byte(bodies[rng.IntN(len(bodies))])}}
		for _, change := range []func(){
			func() { stored.Status = transports.Running }, func() { stored.Status = transports.Dead }, func() { stored.ID[15]++ },
			func() { stored.Due = 5 }, func() { stored.Expires = 5 }, func() { stored.Key = "k" }, func() { stored.Priority = 1 },
			func() { stored.Tenant = "t" }, func() { stored.State = (&envelope.State{Attempts: 1}).Encode() }, func() { in.Destination = message.Queue("r") },
		} {
			if rarely() {
				change()
			}
		}
		require.NoError(t, w.writeMessage(in, stored))
		var l line
		require.NoError(t, l.describe(in, stored))
		require.NoError(t, json.MarshalWrite(&want, &l, json.Deterministic(true)))
		want.WriteByte('\n')
	}
	require.NoError(t, w.out.Flush())
	require.Equal(t, strings.Split(want.String(), "\n"), strings.Split(got.String(), "\n"))
}
