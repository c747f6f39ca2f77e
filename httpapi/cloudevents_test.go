package httpapi_test

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"time"

	cloudevents "github.com/cloudevents/sdk-go/v2"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

const asEvent = "Content-Type: application/cloudevents+json"

func newEvent(id string) cloudevents.Event {
	event := cloudevents.NewEvent()
	event.SetID(id)
	event.SetSource("https://shop.test/orders")
	event.SetType("order.placed")
	return event
}

func TestTheSDKsEventsArriveAlikeInBothModes(t *testing.T) {
	for mode, encoding := range map[string]func(context.Context) context.Context{
		"binary": cloudevents.WithEncodingBinary, "structured": cloudevents.WithEncodingStructured,
	} {
		s := newSite(t, inMemory(t))
		client, err := cloudevents.NewClientHTTP(cloudevents.WithTarget(s.url+toOrders), cehttp.WithClient(*s.client))
		require.NoError(t, err)
		for i, c := range []struct {
			contentType string
			data        any
			body        string
		}{
			{"application/json", map[string]int64{"id": 9007199254740993}, `{"id":9007199254740993}`},
			{"application/json", "text", `"text"`},
			{"application/json", []byte(`[1]`), `[1]`},
			{"application/json", nil, ""},
			{"text/plain", "a \"b\"\n", "a \"b\"\n"},
			{"image/png", []byte("\x00\xff"), "\x00\xff"},
		} {
			id := strconv.Itoa(i)
			event := newEvent(id)
			event.SetSubject("größe 100%")
			event.SetTime(time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC))
			event.SetExtension("partitionkey", "customer-"+id)
			if event.SetDataContentType(c.contentType); c.data != nil {
				require.NoError(t, event.SetData(c.contentType, c.data))
			}
			for range 2 {
				result := client.Send(encoding(t.Context()), event)
				require.True(t, cloudevents.IsACK(result), "%s %d: %v", mode, i, result)
			}
			stored := s.Browse(orders, framework.BrowseOptions{})
			require.Len(t, stored, i+1, "the repeat is dropped")
			got := asSent(stored[i].Message)
			assert.Equal(t, c.body, got.Text(), mode)
			got.Body = nil
			assert.Equal(t, message.Message{
				ContentType: c.contentType, Type: "order.placed", Key: "customer-" + id, DedupKey: "https://shop.test/orders " + id,
				Properties: map[string]any{
					"ce_specversion": "1.0", "ce_id": id, "ce_source": "https://shop.test/orders", "ce_subject": "größe 100%",
					"ce_time": "2030-01-31T09:00:00Z", "ce_partitionkey": "customer-" + id,
				},
			}, got, mode)
		}
	}
}

func TestTheSDKsBatchArrivesInOrder(t *testing.T) {
	s := newSite(t, inMemory(t))
	events := []cloudevents.Event{newEvent("1"), newEvent("2")}
	for i := range events {
		events[i].SetExtension("amount", 120)
		require.NoError(t, events[i].SetData(cloudevents.ApplicationJSON, i))
	}
	request, err := cloudevents.NewHTTPRequestFromEvents(t.Context(), s.url+batchToOrders, events)
	require.NoError(t, err)
	response, err := s.client.Do(request)
	require.NoError(t, err)
	defer response.Body.Close()
	assert.Equal(t, http.StatusCreated, response.StatusCode)
	assert.Equal(t, []string{"0", "1"}, s.Texts(orders, framework.Waiting))
	assert.Len(t, s.Browse(orders, framework.BrowseOptions{Selection: framework.Selection{Selector: "ce_amount > 100 AND ce_id = '2'"}}), 1)
}

func TestAnEventTakesAMessagesHeadersToo(t *testing.T) {
	s := newSite(t, inMemory(t))
	m := s.stored(s.send("x", "ce-specversion: 1.0", "ce-id: 1", "ce-source: /s", "ce-type: t", "ce-subject: Euro%20%E2%82%AC", "Message-Unique-Key: u"))
	assert.Equal(t, []any{"Euro €", "u", ""}, []any{m.Properties["ce_subject"], m.UniqueKey, m.DedupKey})
	m = s.stored(s.send(`{"specversion": "1.0", "id": "1", "source": "/s", "type": "t", "subject": null, "data": {"a": 1}}`,
		asEvent+"; charset=utf-8", "Message-Tenant: acme", "Idempotency-Key: k"))
	assert.Equal(t, []string{`{"a": 1}`, message.ContentTypeJSON, "acme", "k"}, []string{m.Text(), m.ContentType, m.Tenant, m.DedupKey})
}

func TestABrokenEventIsRefused(t *testing.T) {
	s := newSite(t, inMemory(t))
	const whole = `{"specversion": "1.0", "id": "1", "source": "/s", "type": "t"`
	for body, says := range map[string]string{
		whole:                            "not JSON",
		"[]":                             "not a JSON object",
		"null":                           "not a JSON object",
		"{}":                             "specversion",
		whole + `, "id": "2"}`:           `"id" is given twice`,
		whole + `, "subject": "\ud83d"}`: "surrogate",
		`{"specversion": "0.3", "id": "1", "source": "/s", "type": "t"}`: "only 1.0",
		`{"specversion": "1.0", "id": 1, "source": "/s", "type": "t"}`:   `"id"`,
		whole + `, "time": "today"}`:                                     "time",
		whole + `, "Odd-Name": 1}`:                                       "Odd-Name",
		whole + `, "nested": {}}`:                                        "nested",
		whole + `, "data": 1, "data_base64": ""}`:                        "not both",
		whole + `, "data_base64": "!"}`:                                  "base64",
	} {
		assert.Contains(t, s.expect(http.StatusBadRequest, post, toOrders, body, asEvent).text("detail"), says)
	}
	assert.Contains(t, s.expect(http.StatusBadRequest, post, toOrders, "x", "ce-specversion: 1.0", "ce-id: 1", "ce-type: t").text("detail"), "source")
	assert.Contains(t, s.expect(http.StatusBadRequest, post, toOrders, "x", "Content-Type: application/cloudevents+avro").text("detail"), "only in JSON")
	s.requireEmptyStore()
}
