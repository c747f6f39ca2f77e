package framework_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
)

func TestSendsJustAfterAFlushReachEverySubscriptionThatComesBack(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	s, mail, audit := apptest.At(t, server.URL()), newInbox(), newInbox()
	lease := func(c *framework.Config) { c.Lease = 3 * time.Second }
	s.Serve(binding{Topic: "news", Subscription: "mail"}, mail, lease)
	s.Serve(binding{Topic: "news", Subscription: "audit"}, audit, lease)
	s.Worker(onJobs, func(ctx context.Context, m *message.Message) error { return handlers.SendOnAck(ctx, news, m) }, lease)
	sender := s.App(lease)
	for _, text := range []string{"before", "after"} {
		sender.PutTexts(jobs, text+", on ack")
		sender.PutTexts(news, text)
		for _, in := range []inbox{mail, audit} {
			assert.ElementsMatch(t, []string{text, text + ", on ack"}, in.texts(t, 2))
		}
		require.NoError(t, server.Client().FlushAll(t.Context()).Err())
	}
}

func TestASendWaitsForALostSubscriptionAndNotForADeletedOne(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	s, sport := apptest.At(t, server.URL()), message.Topic("sport")
	sender, operator := s.App(longLease), s.Client()
	for _, topic := range []message.Destination{news, sport} {
		operator.Create(subscription(topic.Name(), "mail"), framework.CreateOptions{})
		sender.PutTexts(topic, "before")
	}
	counted(t, 1)(operator.Admin().Delete(t.Context(), subscription("sport", "mail")))
	sent, err := sender.SendAndReport(apptest.Context(t), sport, message.Text("unwanted"))
	require.NoError(t, err)
	assert.True(t, sent[0].Unrouted)

	require.NoError(t, server.Client().FlushAll(t.Context()).Err())
	_, err = sender.Send(apptest.Within(t, time.Second), news, message.Text("too early"))
	assert.ErrorIs(t, err, framework.ErrAwaitingSubscriptions)
	assert.NotErrorIs(t, err, framework.ErrUnconfirmed)
	operator.Create(subscription("news", "mail"), framework.CreateOptions{})
	sender.PutTexts(news, "after")
	assert.Equal(t, []string{"after"}, operator.Texts(subscription("news", "mail"), framework.Waiting))
}
