package httpapi_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/message"
)

const messages = "/v1/messages/"

// clerk fails on "fail", hangs on "hang", and answers all else in upper case.
func clerk(ctx context.Context, m *message.Message) error {
	answer := &message.Message{Body: []byte(strings.ToUpper(m.Text())), ContentType: "text/html", Type: "a\nb", Properties: map[string]any{"n": 1}}
	switch {
	case m.Text() == "fail":
		return handlers.Permanent(errors.New("out of stock"))
	case m.Text() == "hang":
		<-ctx.Done()
		return ctx.Err()
	case m.ReplyTo.IsZero():
		return handlers.SetResult(ctx, answer)
	}
	return handlers.Reply(ctx, answer)
}

func TestARequestGetsItsReplyOrWhyNot(t *testing.T) {
	apptest.Each(t, func(t *testing.T, store *apptest.Store) {
		store.Worker(framework.Binding{Queue: "orders"}, clerk)
		store.Worker(framework.Binding{Topic: "news", Subscription: "reader"}, clerk)
		s := newSite(t, store.Client())
		const ask = "/v1/requests/queues/orders"
		reply := s.expect(http.StatusOK, post, ask, "hello", "Message-Correlation-Id: c", "Idempotency-Key: k")
		assert.Equal(t, "HELLO", reply.body)
		for name, want := range map[string]string{
			"Content-Type": "text/html", "Message-Type": `"a\nb"`, "Message-Correlation-Id": "c", "Message-Properties": `{"n":1}`,
			"Content-Security-Policy": "sandbox", "X-Content-Type-Options": "nosniff",
		} {
			assert.Equal(t, want, reply.header.Get(name))
		}
		assert.Equal(t, "HI", s.expect(http.StatusOK, post, "/v1/requests/topics/news?timeout=1m", "hi", "Message-Delay: 1ms").body)

		for _, c := range []struct {
			path, body, header string
			status             int
			says, stored       string
		}{
			{ask, "hello", "Idempotency-Key: k", http.StatusConflict, "no reply", "no"},
			{ask, "fail", "Message-Type: t", http.StatusBadGateway, "out of stock", "yes"},
			{"/v1/requests/queues/unworked?timeout=1s", "x", "Message-Type: t", http.StatusGatewayTimeout, "within 1s", "yes"},
			{"/v1/requests/topics/unheard", "x", "Message-Type: t", http.StatusNotFound, "no subscription", "no"},
			{ask, "x", "Message-Reply-To: q", http.StatusBadRequest, "Message-Reply-To", "no"},
			{ask, "x", "Message-Delay: 1m", http.StatusBadRequest, "before it is delivered", "no"},
			{ask, "x", `Message-Tenant: "\n"`, http.StatusBadRequest, "Tenant", "no"},
			{ask + "?timeout=0s", "x", "Message-Type: t", http.StatusBadRequest, "more than 0", "no"},
			{ask + "?timeout=2h", "x", "Message-Type: t", http.StatusBadRequest, "1h at most", "no"},
		} {
			a := s.expect(c.status, post, c.path, c.body, c.header)
			assert.Contains(t, a.text("detail"), c.says)
			assert.Equal(t, c.stored, a.text("stored"), c.says)
		}
	})
}

func TestStatusAndWait(t *testing.T) {
	apptest.Each(t, func(t *testing.T, store *apptest.Store) {
		s := newSite(t, store.Client())
		id := s.send("hello")
		for _, query := range []string{"", "?wait=0s", "?wait=20ms"} {
			assert.Equal(t, "waiting", s.expect(http.StatusOK, get, messages+id+query, "").text("state"))
		}
		store.Worker(framework.Binding{Queue: "orders"}, clerk)
		done := s.expect(http.StatusOK, get, messages+strings.ToLower(id)+"?wait=1h", "")
		assert.Equal(t, []string{id, "done", "HELLO", "no-store"}, []string{done.text("id"), done.text("state"), done.text("result"), done.header.Get("Cache-Control")})
		failed := s.expect(http.StatusOK, get, messages+s.send("fail")+"?wait=1h", "")
		assert.Equal(t, []string{"failed", "out of stock"}, []string{failed.text("state"), failed.text("error")})

		for _, query := range []string{"", "?wait=1h"} {
			assert.Equal(t, "unknown", s.expect(http.StatusNotFound, get, messages+someID+query, "").text("state"))
		}
		for _, rest := range []string{"nonsense", id + "?wait=", id + "?wait=1s&wait=2s", id + "?wiat=1s", id + "?wait=%"} {
			s.expect(http.StatusBadRequest, get, messages+rest, "")
		}
	})
}

func TestCancelActsOnlyOnWhatWasNamed(t *testing.T) {
	apptest.Each(t, func(t *testing.T, store *apptest.Store) {
		store.Worker(framework.Binding{Queue: "orders"}, clerk)
		s := newSite(t, store.Client())
		delayed, running, dead := s.send("later", "Message-Delay: 1h"), s.send("hang"), s.send("fail")
		s.AwaitCounts(orders, apptest.Counts{Delayed: 1, Running: 1, Dead: 1})

		assert.Equal(t, []any{"queue:orders"}, s.expect(http.StatusOK, del, messages+delayed, "").fields["removed"])
		s.expect(http.StatusNotFound, del, messages+delayed, "")
		assert.Equal(t, "cancelled", s.expect(http.StatusOK, get, messages+delayed, "").text("state"))
		assert.Contains(t, s.expect(http.StatusConflict, del, messages+dead, "").text("detail"), "dead letter")
		assert.Contains(t, s.expect(http.StatusConflict, del, messages+running+"?running=false", "").text("detail"), "?running=true")
		s.expect(http.StatusBadRequest, del, messages+running+"?running=", "")
		assert.Equal(t, 1.0, s.expect(http.StatusOK, del, messages+running+"?running=true", "").fields["aborted"])
		s.expect(http.StatusNotFound, del, messages, "")

		part := message.Step{To: message.Queue("unworked"), Message: message.Text("x")}
		group, err := s.SendGroup(t.Context(), message.Group{Parts: []message.Step{part, part}})
		require.NoError(t, err)
		assert.Contains(t, s.expect(http.StatusConflict, del, messages+group, "").text("detail"), "is a group")
		assert.Equal(t, 2.0, s.expect(http.StatusOK, get, messages+group, "").fields["total"])
		assert.Equal(t, 2.0, s.expect(http.StatusOK, del, messages+group+"?running=true", "").fields["waiting"])
		assert.Equal(t, []string{"fail"}, s.Texts(orders, framework.Dead))
	})
}

func TestACancelThatFailsSaysWhatItRemoved(t *testing.T) {
	s := newSite(t, apptest.At(t, "sqlite::memory:").Worker(framework.Binding{Topic: "news", Subscription: "busy"}, clerk))
	s.Create(framework.Target{Destination: message.Topic("news"), Subscription: "idle"}, framework.CreateOptions{})
	id := s.expect(http.StatusCreated, post, "/v1/topics/news", "hang").text("id")
	s.AwaitCounts(framework.Target{Destination: message.Topic("news"), Subscription: "busy"}, apptest.Counts{Running: 1})
	copies := s.expect(http.StatusConflict, del, messages+id, "").fields["cancellation"].(map[string]any)
	assert.Equal(t, []any{[]any{"topic:news@idle"}, []any{"topic:news@busy"}}, []any{copies["removed"], copies["running"]})
}
