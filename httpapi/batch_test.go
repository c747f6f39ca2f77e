package httpapi_test

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

// newLaxSite also sends what openapi.yaml does not promise to take, such as a null.
func newLaxSite(t *testing.T) *site {
	s := newSite(t, inMemory(t))
	s.client = &http.Client{Transport: s.client.Transport.(validating).next}
	return s
}

func (s *site) importRecord(fields string) error {
	_, err := s.Admin().Import(s.Context(), strings.NewReader(`{"destination": "orders", `+fields+"}"), framework.ImportOptions{})
	return err
}

func TestABatchAndAnImportMakeTheSameMessageOfARecord(t *testing.T) {
	const text = message.ContentTypeText
	nine := time.Date(2999, 1, 31, 9, 0, 0, 0, time.UTC)
	for fields, want := range map[string]message.Message{
		`"body": "caf\u00e9", "key": null, "priority": null, "deliver_at": ""`: {Body: []byte("café"), ContentType: text},
		`"body": { "n": [1.0, 12345678901234567890] }`:                         {Body: []byte(`{"n":[1.0,12345678901234567890]}`), ContentType: message.ContentTypeJSON},
		`"body": "\ufffd", "body_base64": "/w=="`:                              {Body: []byte{0xff}, ContentType: message.ContentTypeBytes},
		`"body": "x", "key": {"base64": "/g=="}, "reply_to": "answers"`:        {Body: []byte("x"), ContentType: text, Key: "\xfe", ReplyTo: message.Queue("answers")},
		`"body": "x", "deliver_at": "2999-01-31 10:00:00+0100", "expires_at": "2999-01-31T10:00Z"`: {
			Body: []byte("x"), ContentType: text, DeliverAt: nine, ExpiresAt: nine.Add(time.Hour),
		},
		`"body": "x", "properties": {"i": 7, "f": 7.0, "g": {"float": "7"}, "big": {"int": "9007199254740993"}}`: {
			Body: []byte("x"), ContentType: text, Properties: map[string]any{"i": int64(7), "f": 7.0, "g": 7.0, "big": int64(9007199254740993)},
		},
	} {
		s := newLaxSite(t)
		s.expect(http.StatusCreated, post, batchToOrders, "[{"+fields+"}]", asJSON)
		require.NoError(t, s.importRecord(fields))
		stored := append(s.Browse(orders, framework.BrowseOptions{}), s.Browse(orders, framework.BrowseOptions{State: framework.Delayed})...)
		require.Len(t, stored, 2)
		assert.Equal(t, []message.Message{want, want}, []message.Message{asSent(stored[0].Message), asSent(stored[1].Message)}, fields)
	}
}

func TestABatchAndAnImportRefuseARecordInTheSameWords(t *testing.T) {
	s := newSite(t, inMemory(t))
	for fields, says := range map[string]string{
		`"body": "y"`:                               `"body" is given twice`,
		`"properties": {"a": 1, "a": 2}`:            `"properties.a" is given twice`,
		`"properties": {"a": null}`:                 `"properties.a": it is null`,
		`"properties": {"a": 99999999999999999999}`: "64 bits",
		`"properties": [1]`:                         `"properties" cannot be an array`,
		`"Key": "k"`:                                `"Key" is not a field`,
		`"key": 7`:                                  `"key": it is 7, and must be text`,
		`"key": "\ud83d alone"`:                     "surrogate",
		`"priority": "3"`:                           `"priority" cannot be text`,
		`"non_persistent": 1`:                       `"non_persistent" cannot be a number`,
		`"reply_to": "qeue:a"`:                      "must begin with",
		`"deliver_at": "tomorrow"`:                  "is not a time",
		`"body_base64": "!"`:                        `"body_base64" is not in base64`,
		`"body_base64": "eQ=="`:                     "differ",
		`"content_type": "application/json"`:        "the body is not JSON",
	} {
		fields = `"body": "x", ` + fields
		detail := s.expect(http.StatusBadRequest, post, batchToOrders, "[{"+fields+"}]", asJSON).text("detail")
		assert.Contains(t, detail, says)
		assert.ErrorContains(t, s.importRecord(fields), strings.Replace(detail, "message 0", "line 1", 1))
	}
	s.requireEmptyStore()
}

func TestInABatchNullKeepsADefaultAndZeroReplacesIt(t *testing.T) {
	s := newLaxSite(t)
	ids := batchField(s.expect(http.StatusCreated, post, batchToOrders, `[
		{"body": "x", "key": null, "priority": null, "tenant": null, "reply_to": null, "non_persistent": null, "deliver_at": null, "properties": null, "ttl": null},
		{"body": "x", "key": "", "priority": 0, "tenant": "", "reply_to": "", "non_persistent": false, "properties": {"a": 0}}]`,
		asJSON, "Message-Key: k", "Message-Priority: 2", "Message-Tenant: t", "Message-Reply-To: r", "Message-Non-Persistent: true",
		"Message-Deliver-At: 2999-01-31", `Message-Properties: {"a": 1}`), "id")
	due := time.Date(2999, 1, 31, 0, 0, 0, 0, time.UTC)
	assert.Equal(t, message.Message{
		Body: []byte("x"), ContentType: message.ContentTypeText, Key: "k", Priority: 2, Tenant: "t", ReplyTo: message.Queue("r"), NonPersistent: true,
		DeliverAt: due, Properties: map[string]any{"a": int64(1)},
	}, asSent(s.stored(ids[0].(string))))
	assert.Equal(t, message.Message{Body: []byte("x"), ContentType: message.ContentTypeText, DeliverAt: due, Properties: map[string]any{"a": int64(0)}},
		asSent(s.stored(ids[1].(string))))
}
