package routing_test

import (
	"context"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/selector"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	eu    = message.Topic("news.eu")
	shard = transports.ShardOf(eu)
)

func openStore(t *testing.T) transports.Transport {
	store, err := sqlite.Open(t.Context(), "sqlite::memory:")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, store.Close()) })
	return store
}

func save(t *testing.T, router *routing.Router, rules routing.Rules) *routing.Table {
	table, err := router.Update(t.Context(), shard, func(stored *routing.Rules) (bool, error) {
		*stored = rules
		return true, nil
	})
	require.NoError(t, err)
	return table
}

func plant(t *testing.T, store transports.Transport, value string) {
	_, err := store.Commit(t.Context(), &transports.Batch{Puts: []transports.Put{
		{Key: routing.Key(shard), Record: transports.Record{Version: value, Value: []byte(value)}},
	}})
	require.NoError(t, err)
}

// color is a message with one property.
type color string

func (c color) Field(string) selector.Value { return selector.String(string(c)) }

func names(queues []transports.Queue) (all []string) {
	for _, q := range queues {
		all = append(all, q.Subscription)
	}
	return all
}

func TestATableInTheFirstFormatRoutesByPatternAndSelector(t *testing.T) {
	store := openStore(t)
	plant(t, store, `{"routes": [
		{"topic": "topic:news.eu", "subscription": "exact"}, {"topic": "topic:news.us", "subscription": "other"},
		{"topic": "topic:news.*", "subscription": "red", "selector": "color = 'red'"}, {"topic": "topic:news.#", "subscription": "~tap.1"},
		{"topic": "topic:news.#", "subscription": "catching-up", "catchUp": {"Major": 1, "Minor": 2}}
	], "retain": [{"topic": "topic:news.eu", "for": 7}, {"topic": "topic:news.*", "for": 5}]}`)
	tables, err := routing.NewRouter(store).Load(t.Context(), shard)
	require.NoError(t, err)

	match := tables[0].Match(eu)
	assert.Equal(t, []string{"exact", "red"}, names(match.Queues(color("red"))))
	assert.Equal(t, []string{"exact"}, names(match.Queues(color("blue"))))
	require.Len(t, match.Copies, 2)
	assert.Equal(t, routing.Copy{Queue: routing.RetainedQueue(eu), For: 7}, match.Copies[1], "the longest retention wins")

	root := tables[0].Match(message.Topic("news"))
	assert.Equal(t, []any{0, 1, false, false}, []any{len(root.Queues(nil)), len(root.Copies), root.Retained(), root.Selective()})
	assert.Equal(t, []transports.Queue{{Destination: message.Queue("news.eu")}}, tables[0].Match(message.Queue("news.eu")).Queues(nil))
}

func TestADamagedTableIsAnErrorAndIsNotOverwritten(t *testing.T) {
	store := openStore(t)
	for _, value := range []string{"{", `{"routes": [{"topic": "topic:news", "subscription": "s", "selector": "("}]}`} {
		plant(t, store, value)
		_, err := routing.NewRouter(store).Update(t.Context(), shard, func(*routing.Rules) (bool, error) { return true, nil })
		require.Error(t, err)
		records, err := store.Records(t.Context(), routing.Key(shard))
		require.NoError(t, err)
		assert.Equal(t, value, string(records[0].Value))
	}
}

func TestConcurrentUpdatesLoseNoRouteAndEmptyRulesLeaveNothing(t *testing.T) {
	store := openStore(t)
	var updates errgroup.Group
	for i := range 12 {
		updates.Go(func() error {
			_, err := routing.NewRouter(store).Update(t.Context(), shard, func(rules *routing.Rules) (bool, error) {
				rules.Routes = append(rules.Routes, routing.Route{Topic: eu, Subscription: strconv.Itoa(i)})
				return true, nil
			})
			return err
		})
	}
	require.NoError(t, updates.Wait())
	router := routing.NewRouter(store)
	tables, err := router.Load(t.Context(), shard)
	require.NoError(t, err)
	assert.Equal(t, 12, router.FanOut(shard, eu))
	assert.Equal(t, 1, router.FanOut(shard, message.Topic("orders.elsewhere")))

	save(t, router, routing.Rules{})
	records, err := store.Records(t.Context(), routing.Key(shard))
	require.NoError(t, err)
	assert.Empty(t, records[0].Version)
	assert.Len(t, tables[0].Match(eu).Queues(nil), 12, "a table never changes")
}

func TestASenderWaitsOutAHoldAndLiftsOneThatLapsed(t *testing.T) {
	router, routes := routing.NewRouter(openStore(t)), []routing.Route{{Topic: eu, Subscription: "s"}}
	save(t, router, routing.Rules{Routes: routes, HoldUntil: time.Now().Add(time.Hour).UnixMilli()})
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Millisecond)
	defer cancel()
	_, err := router.Current(ctx, shard)
	require.ErrorIs(t, err, context.DeadlineExceeded)

	held := save(t, router, routing.Rules{Routes: routes, HoldUntil: 1})
	lifted, err := router.Current(t.Context(), shard)
	require.NoError(t, err)
	assert.Equal(t, routing.Rules{Routes: routes}, lifted.Rules)
	assert.NotEqual(t, held.Guard, lifted.Guard)
}

func TestAWaitingSenderLiftsNoHoldThroughAnothersUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		router, until := routing.NewRouter(openStore(t)), time.Now().Add(time.Hour).UnixMilli()
		save(t, router, routing.Rules{Routes: []routing.Route{{Topic: eu, Subscription: "s"}}, HoldUntil: until})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		var others errgroup.Group
		require.NoError(t, router.Finish(ctx, shard, func(*routing.Table) (bool, error) {
			others.Go(func() error {
				_, err := router.Update(ctx, shard, func(*routing.Rules) (bool, error) { return true, nil })
				return err
			})
			others.Go(func() error {
				_, err := router.Current(ctx, shard)
				return err
			})
			time.Sleep(time.Second) // both are now waiting to write
			return false, nil
		}))
		assert.Error(t, others.Wait(), "the sender is still held")
		tables, err := router.Load(t.Context(), shard)
		require.NoError(t, err)
		assert.Equal(t, until, tables[0].HoldUntil)
	})
}

func TestASubscriptionThatIsLostIsAwaitedAndOneThatIsDeletedIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store, us := openStore(t), message.Topic("news.us")
		sender, operator := routing.NewRouter(store), routing.NewRouter(store)
		mail, audit := routing.Route{Topic: eu, Subscription: "mail"}, routing.Route{Topic: us, Subscription: "audit"}
		all := routing.Rules{Routes: []routing.Route{mail, audit, {Topic: eu, Subscription: "~brief"}}}
		awaited := func() [2]bool {
			tables, err := sender.Load(t.Context(), shard)
			require.NoError(t, err)
			return [2]bool{tables[0].Awaits(eu, time.Minute), tables[0].Awaits(us, time.Minute)}
		}
		save(t, operator, all)
		require.Zero(t, awaited())

		_, err := store.Commit(t.Context(), &transports.Batch{Puts: []transports.Put{{Key: routing.Key(shard)}}})
		require.NoError(t, err)
		assert.Equal(t, [2]bool{true, true}, awaited())
		save(t, sender, routing.Rules{Routes: []routing.Route{mail}})
		assert.Equal(t, [2]bool{false, true}, awaited())
		time.Sleep(time.Minute)
		assert.Zero(t, awaited())

		save(t, operator, all)
		require.Zero(t, awaited())
		save(t, operator, routing.Rules{})
		assert.Zero(t, awaited())
	})
}
