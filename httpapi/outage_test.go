package httpapi_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/httpapi"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/transports"
)

func TestAStoreThatIsAwayGets503AndTheIDsToAskFor(t *testing.T) {
	apptest.InVirtualTime(t, func(t *testing.T, store *apptest.Store) {
		api, err := httpapi.New(store.Client().App, httpapi.Config{Auth: httpapi.LoopbackOnly()})
		require.NoError(t, err)
		s := &site{T: t, App: store.Client(), api: api}
		require.Equal(t, http.StatusOK, s.record(localRequest(get, "/readyz", "")).Code)
		s.Link.Cut()
		defer s.Link.Restore()
		for _, c := range []struct {
			method, path, stored string
			ids                  int
		}{
			{post, toOrders, "maybe", 1}, {post, batchToOrders, "maybe", 2}, {post, "/v1/requests/queues/orders?timeout=5s", "no", 0},
		} {
			began := time.Now()
			w := s.record(localRequest(c.method, c.path, "[{}, {}]"))
			var problem struct {
				Stored, ID string
				IDs        []string
			}
			require.NoError(t, json.Unmarshal(w.Body.Bytes(), &problem))
			assert.Equal(t, []any{http.StatusServiceUnavailable, c.stored, c.ids, 5 * time.Second},
				[]any{w.Code, problem.Stored, len(problem.ID)/len(someID) + len(problem.IDs), time.Since(began)}, "%s: %s", c.path, w.Body)
		}
		assert.Equal(t, http.StatusServiceUnavailable, s.record(localRequest(get, "/readyz", "")).Code)
		assert.Equal(t, http.StatusOK, s.record(localRequest(get, "/healthz", "")).Code)
	})
}

func TestASendThatMayHaveBeenStoredIsSafeToRepeatWithItsKey(t *testing.T) {
	t.Parallel()
	redis := testserver.StartRedis(t)
	store := apptest.At(t, redis.URL())
	// The send needs an open connection to reach Redis's socket, so the other calls have their own.
	s, onlooker := newSite(t, store.App()), newSite(t, store.App())
	id := s.send("before", "Idempotency-Key: first")
	redis.Freeze()
	var looks sync.WaitGroup
	for _, method := range []string{get, del} {
		looks.Go(func() {
			assert.Equal(t, http.StatusServiceUnavailable, onlooker.do(method, messages+id, "").status, method)
		})
	}
	unsure := s.expect(http.StatusServiceUnavailable, post, toOrders, "during", "Idempotency-Key: k")
	looks.Wait()
	redis.Thaw()
	assert.Equal(t, "maybe", unsure.text("stored"))
	s.AwaitCounts(orders, apptest.Counts{Waiting: 2}) // Redis had the request in its socket
	assert.Equal(t, unsure.text("id"), s.send("during", "Idempotency-Key: k"))
	assert.Equal(t, []string{"before", "during"}, s.Texts(orders, framework.Waiting))
}

func TestAnUnknownFailureIsLoggedAndAClosedAppGets503(t *testing.T) {
	s := newSite(t, inMemory(t))
	s.Link.Refuse.Store(new(func(*transports.Batch) error { return errors.New("disk on fire") }))
	assert.Equal(t, "maybe", s.expect(http.StatusInternalServerError, post, toOrders, "x").text("stored"))
	assert.Equal(t, 1, s.Log.Count("disk on fire"))
	s.Link.Refuse.Store(nil)
	s.Stop()
	assert.Equal(t, "no", s.expect(http.StatusServiceUnavailable, post, toOrders, "x").text("stored"))
	s.expect(http.StatusServiceUnavailable, get, messages+someID+"?wait=1s", "")
}

func TestABodyThatStallsOrIsCutShortStoresNothing(t *testing.T) {
	s := newSite(t, inMemory(t))
	for err, status := range map[error]int{os.ErrDeadlineExceeded: http.StatusRequestTimeout, io.ErrUnexpectedEOF: http.StatusBadRequest} {
		r := localRequest(post, toOrders, "half")
		r.Body = io.NopCloser(io.MultiReader(r.Body, iotest.ErrReader(err)))
		assert.Equal(t, status, s.record(r).Code)
	}
	s.requireEmptyStore()
}

// plainBroker is a store with no features, as a broker may be.
type plainBroker struct {
	transports.Transport
	full atomic.Bool
}

func (b *plainBroker) Describe() transports.Description {
	return transports.Description{System: "plain"}
}

func (b *plainBroker) Commit(ctx context.Context, batch *transports.Batch) (transports.Result, error) {
	if b.full.Load() {
		return transports.Result{}, transports.ErrFull
	}
	return b.Transport.Commit(ctx, batch)
}

func TestABrokerSaysWhatItLacksAndMayHaveTakenPartOfABatch(t *testing.T) {
	broker := &plainBroker{Transport: apptest.At(t, "sqlite::memory:").Transport()}
	app := framework.New(broker, framework.Config{})
	defer func() { assert.NoError(t, app.Shutdown(apptest.Context(t))) }()
	s := newSite(t, &apptest.App{App: app})
	s.send("an event needs no dedup", "ce-specversion: 1.0", "ce-id: 1", "ce-source: /s", "ce-type: t")
	assert.Equal(t, "no", s.expect(http.StatusNotImplemented, post, toOrders, "x", "Idempotency-Key: k").text("stored"))
	s.expect(http.StatusNotImplemented, get, messages+someID, "")
	broker.full.Store(true)
	for path, stored := range map[string]string{toOrders: "no", batchToOrders: "maybe", "/v1/topics/news": "maybe"} {
		assert.Equal(t, stored, s.expect(http.StatusTooManyRequests, post, path, "[{}, {}]", asJSON).text("stored"), path)
	}
}
