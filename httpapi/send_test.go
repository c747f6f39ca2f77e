package httpapi_test

import (
	"bufio"
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/httpmessage"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
)

// asSent leaves out what a delivery adds.
func asSent(m *message.Message) message.Message {
	sent := *m
	sent.ID, sent.Destination, sent.SentAt, sent.Attempt = "", message.Destination{}, time.Time{}, 0
	sent.DeliverAt, sent.ExpiresAt = sent.DeliverAt.UTC(), sent.ExpiresAt.UTC()
	return sent
}

func batchField(a answer, field string) (values []any) {
	for _, sent := range a.fields["messages"].([]any) {
		values = append(values, sent.(map[string]any)[field])
	}
	return values
}

func TestEveryHeaderArrivesAloneAndInABatch(t *testing.T) {
	apptest.Each(t, func(t *testing.T, store *apptest.Store) {
		s := newSite(t, store.Client())
		want := message.Message{
			Body: []byte("\x00\xff"), ContentType: "image/png", Type: "order.placed", CorrelationID: "100% a%20b", Key: "café\n", DedupKey: "one",
			Tenant: "zoë", Priority: -4, NonPersistent: true, ReplyTo: message.Topic("answers"),
			DeliverAt: time.Date(2999, 1, 31, 8, 0, 0, 0, time.UTC), ExpiresAt: time.Date(2999, 2, 1, 0, 0, 0, 0, time.UTC),
			Properties: map[string]any{"camelCase": int64(9007199254740993), "f": 2.0, "zip": "01234", "ok": true},
		}
		const properties = `{"camelCase": 9007199254740993, "f": 2.0, "zip": "01234", "ok": true}`
		assert.Equal(t, want, asSent(s.stored(s.send("\x00\xff", "Content-Type: image/png", "message-type: order.placed",
			"Message-Correlation-Id: 100% a%20b", `Message-Key: "caf\u00e9\n"`, "Idempotency-Key: one", "Message-Tenant: zoë", "Message-Priority: -4",
			"Message-Non-Persistent: true", "Message-Reply-To: topic:answers", "Message-Deliver-At: 2999-01-31T09:00:00+01:00",
			"Message-Expires-At: 2999-02-01", "Message-Properties: "+properties))))

		want.DedupKey = "two"
		ids := batchField(s.expect(http.StatusCreated, post, batchToOrders, `[{"body_base64": "AP8=", "content_type": "image/png",
			"type": "order.placed", "correlation_id": "100% a%20b", "key": "café\n", "dedup_key": "two", "tenant": "zoë", "priority": -4,
			"non_persistent": true, "reply_to": "topic:answers", "deliver_at": "2999-01-31T08:00:00Z", "expires_at": "2999-02-01",
			"properties": `+properties+`}, {"unique_key": "u", "delay": "1h", "ttl": "2h"}, {"replace_key": "r"}]`, asJSON), "id")
		assert.Equal(t, want, asSent(s.stored(ids[0].(string))))
		assert.Equal(t, "r", s.stored(ids[2].(string)).ReplaceKey)
		assert.Equal(t, "r2", s.stored(s.send("", "Message-Replace-Key: r2")).ReplaceKey)

		for _, id := range []string{ids[1].(string), s.send("", "Message-Unique-Key: u2", "Message-Delay: 1h", "Message-TTL: 2h")} {
			m := s.stored(id)
			assert.Contains(t, m.UniqueKey, "u")
			assert.WithinDuration(t, time.Now().Add(time.Hour), m.DeliverAt, time.Minute)
			assert.WithinDuration(t, m.DeliverAt.Add(time.Hour), m.ExpiresAt, time.Millisecond)
		}
	})
}

func TestARepeatAndADropAreReported(t *testing.T) {
	s := newSite(t, inMemory(t))
	id := s.send("first", "Idempotency-Key: k")
	assert.Equal(t, map[string]any{"id": id, "destination": "queue:orders", "duplicate": true, "unrouted": false},
		s.expect(http.StatusCreated, post, toOrders, "again", `Idempotency-Key: "k"`).fields)
	assert.Equal(t, []string{"first"}, s.Texts(orders, framework.Waiting))

	assert.Equal(t, true, s.expect(http.StatusCreated, post, "/v1/topics/news", "lost").fields["unrouted"])
	reader := framework.Target{Destination: message.Topic("news"), Subscription: "reader"}
	s.Create(reader, framework.CreateOptions{})
	assert.Equal(t, false, s.expect(http.StatusCreated, post, "/v1/topics/news", "one").fields["unrouted"])
	s.expect(http.StatusCreated, post, "/v1/batches/topics/news", `[{"body": "two"}]`, asJSON)
	assert.Equal(t, []string{"one", "two"}, s.Texts(reader, framework.Waiting))
}

func TestABatchSharesItsHeadersAndCanBeRepeated(t *testing.T) {
	s := newSite(t, inMemory(t))
	send := func() answer {
		return s.expect(http.StatusCreated, post, batchToOrders,
			`[{"body": "same", "properties": {"b": 2}}, {"body": "same", "type": "own"}, {"body": {"n": 1}, "unique_key": "u"}]`,
			asJSON, "Idempotency-Key: k", "Message-Type: shared", `Message-Properties: {"a": 1}`)
	}
	first, again := send(), send()
	assert.Equal(t, batchField(first, "id"), batchField(again, "id"))
	assert.Equal(t, []any{true, true, true}, batchField(again, "duplicate"))
	var got []message.Message
	for _, m := range s.Browse(orders, framework.BrowseOptions{}) {
		got = append(got, asSent(m.Message))
	}
	a := map[string]any{"a": int64(1)}
	assert.Equal(t, []message.Message{
		{Body: []byte("same"), ContentType: message.ContentTypeText, Type: "shared", DedupKey: "k/0", Properties: map[string]any{"a": int64(1), "b": int64(2)}},
		{Body: []byte("same"), ContentType: message.ContentTypeText, Type: "own", DedupKey: "k/1", Properties: a},
		{Body: []byte(`{"n":1}`), ContentType: message.ContentTypeJSON, Type: "shared", UniqueKey: "u", Properties: a},
	}, got)
	assert.JSONEq(t, `{"messages": []}`, s.expect(http.StatusCreated, post, batchToOrders, "[]", asJSON).body)
}

func TestANameIsTakenExactly(t *testing.T) {
	s := newSite(t, inMemory(t))
	for _, name := range []string{"a/b", "a//b", "a/../b", "orders/", "queue:x", "größe"} {
		assert.Equal(t, "queue:"+name, s.expect(http.StatusCreated, post, "/v1/queues/"+url.PathEscape(name), "x").text("destination"))
	}
	for _, path := range []string{"/v1/queues/a//b", "/v1/queues/a/../b", "/v1/queues/orders/", "/v1/queues/", "/v1/queues", "/", "/healthz/x"} {
		s.expect(http.StatusNotFound, post, path, "x")
	}
	assert.Equal(t, "POST", s.expect(http.StatusMethodNotAllowed, get, toOrders, "").header.Get("Allow"))
	assert.Equal(t, "GET, DELETE", s.expect(http.StatusMethodNotAllowed, post, "/v1/messages/"+someID, "").header.Get("Allow"))
	s.client = &http.Client{Transport: s.client.Transport.(validating).next} // OpenAPI has no slash in a parameter
	assert.Equal(t, "queue:a/b", s.expect(http.StatusCreated, post, "/v1/queues/a/b", "x").text("destination"))
}

func TestBadInputIsNamedAndStoresNothing(t *testing.T) {
	s := newSite(t, inMemory(t))
	refused := func(says, path, body string, headers ...string) {
		t.Helper()
		a := s.expect(http.StatusBadRequest, post, path, body, headers...)
		assert.Contains(t, a.text("detail"), says)
		assert.Equal(t, "no", a.text("stored"))
	}
	for headers, says := range map[string]string{
		"Message-Dealy: 1s":                                "Message-Delay",
		"Message_Delay: 1s":                                "Message-Delay",
		"Message-Delay: 5":                                 "such as 500ms",
		"Message-Delay: ":                                  "such as 500ms",
		"Message-Ttl: 0s":                                  "more than 0",
		"Message-Priority: 6":                              "-4 to 5",
		"Message-Non-Persistent: maybe":                    "true or false",
		"Message-Reply-To: qeue:a":                         "must begin with",
		"Message-Expires-At: 2020-01-01":                   "has passed",
		"Message-Delay: 1h|Message-Ttl: 1m":                "expire before",
		"Message-Delay: 1h|Message-Deliver-At: 2999-01-01": "not both",
		"Message-Ttl: 1h|Message-Expires-At: 2999-01-01":   "not both",
		"Message-Key: a|Message-Key: b":                    "twice",
		"Message-Key: caf\xe9":                             "not UTF-8",
		"Idempotency-Key: a|Message-Unique-Key: b":         "more than one of",
		`Message-Tenant: "a\nb"`:                           "control characters",
		"Message-Properties: a=1":                          "JSON object",
		`Message-Properties: {"a": [1]}`:                   `"a": it cannot be an array`,
		`Message-Properties: {"a": 1, "a": 2}`:             `"a" is given twice`,
		`Message-Properties: {"a": 99999999999999999999}`:  "64 bits",
		`Message-Properties: {"": 1}`:                      "empty name",
		asJSON:                                             "not JSON",
		"Content-Type: application/cloudevents-batch+json": "/v1/batches/",
	} {
		refused(says, toOrders, "x", strings.Split(headers, "|")...)
	}
	for body, says := range map[string]string{
		"":                                       "not JSON",
		`[{"body": "a"}`:                         "not JSON",
		`{"body": "a"}`:                          "JSON array",
		"{}\n{}\n":                               "JSON array",
		"\ufeff\ufeff[]":                         "not JSON",
		`[{}, {},]`:                              "at byte 9",
		`[{}, "a"]`:                              "message 1 is not",
		`[null]`:                                 "message 0 is not",
		`[{}, {"bdy": "a"}]`:                     `message 1: "bdy" is not a field`,
		`[{"destination": "other"}]`:             `"destination" is not a field`,
		`[{"key": {}}]`:                          `"key": an object here`,
		`[{"delay": 5}]`:                         `"delay": it is 5`,
		`[{"ttl": "0s"}]`:                        `"ttl": it must be more than 0`,
		`[{"body_base64": "!"}]`:                 "base64",
		`[{"content_type": "application/json"}]`: "not JSON",
		`[{}, {"tenant": "\n"}]`:                 "message 1",
	} {
		refused(says, batchToOrders, body, asJSON)
	}
	refused("only letters", "/v1/topics/a.*", "x")
	refused("Message-Delay", toOrders+"?delay=1h", "x")
	s.expect(http.StatusUnsupportedMediaType, post, toOrders, "x", "Content-Encoding: gzip")
	s.requireEmptyStore()
}

func TestWhatIsTooLargeGets413(t *testing.T) {
	s := newSite(t, inMemory(t))
	largest := strings.Repeat("x", message.MaxBodyBytes)
	for _, a := range []answer{
		s.do(post, toOrders, "x", "Message-Key: "+largest[:message.MaxHeaderBytes]),
		s.do(post, batchToOrders, "["+strings.Repeat("{},", httpmessage.MaxBatch)+"{}]", asJSON),
		s.do(post, batchToOrders, `[{"body_base64": "`+base64.StdEncoding.EncodeToString([]byte(largest+"x"))+`"}]`, asJSON),
	} {
		assert.Equal(t, []any{http.StatusRequestEntityTooLarge, "no"}, []any{a.status, a.text("stored")}, a.body)
	}
	for _, announced := range []int64{message.MaxBodyBytes + 1, -1} {
		r := localRequest(post, toOrders, largest+"x")
		r.ContentLength = announced
		assert.Equal(t, http.StatusRequestEntityTooLarge, s.record(r).Code)
	}
	s.requireEmptyStore()
	assert.Len(t, s.stored(s.send(largest)).Body, message.MaxBodyBytes)
}

func TestACallerHearsOf413WhetherItSendsAllFirstOrWaits(t *testing.T) {
	s := newSite(t, inMemory(t))
	const size = 2 * message.MaxBodyBytes
	for _, sent := range []int{0, size} {
		conn, err := net.Dial("tcp", strings.TrimPrefix(s.url, "http://"))
		require.NoError(t, err)
		defer conn.Close()
		require.NoError(t, conn.SetDeadline(time.Now().Add(apptest.Patience)))
		_, err = conn.Write(append(fmt.Appendf(nil, "POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n", toOrders, size), make([]byte, sent)...))
		require.NoError(t, err)
		status, err := statusOf(http.ReadResponse(bufio.NewReader(conn), nil))
		require.NoError(t, err)
		assert.Equal(t, http.StatusRequestEntityTooLarge, status)
	}
}

func TestAFullQueueGets429AndABatchThatCanNeverFit413(t *testing.T) {
	apptest.Each(t, func(t *testing.T, store *apptest.Store) {
		s := newSite(t, store.Client())
		s.Create(orders, framework.CreateOptions{MaxDepth: new(int64(1))})
		s.expect(http.StatusRequestEntityTooLarge, post, batchToOrders, "[{}, {}]", asJSON)
		id := s.send("fits")
		for _, path := range []string{toOrders, batchToOrders, "/v1/requests/queues/orders"} {
			a := s.expect(http.StatusTooManyRequests, post, path, "[{}]", asJSON)
			assert.Equal(t, []string{"1", "no"}, []string{a.header.Get("Retry-After"), a.text("stored")})
		}
		require.NoError(t, s.Cancel(t.Context(), id))
		s.send("fits now")
		assert.Equal(t, []string{"fits now"}, s.Texts(orders, framework.Waiting))
	})
}

func TestTheHandlerContinuesTheCallersTrace(t *testing.T) {
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	const parent = "00-" + traceID + "-00f067aa0ba902b7-01"
	seen := make(chan []string, 1)
	s := newSite(t, apptest.At(t, "sqlite::memory:").Worker(framework.Binding{Queue: "orders"}, func(ctx context.Context, _ *message.Message) error {
		span := trace.SpanContextFromContext(ctx)
		seen <- []string{span.TraceID().String(), span.TraceState().String(), baggage.FromContext(ctx).String()}
		return nil
	}))
	s.send("x", "traceparent: "+parent, "tracestate: a=b", "baggage: user=ada")
	assert.Equal(t, []string{traceID, "a=b", "user=ada"}, apptest.Next(t, seen))
	s.expect(http.StatusCreated, post, batchToOrders, "[{}]", asJSON, "traceparent: "+parent)
	assert.Equal(t, traceID, apptest.Next(t, seen)[0])
	s.send("x", "ce-specversion: 1.0", "ce-id: 1", "ce-source: /s", "ce-type: t", "ce-traceparent: "+parent)
	assert.Equal(t, traceID, apptest.Next(t, seen)[0])
	s.send("x", "traceparent: nonsense")
	assert.Equal(t, trace.TraceID{}.String(), apptest.Next(t, seen)[0])
}
