package httpmessage

import (
	"cmp"
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"

	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/jsonmessage"
	"github.com/onmessage/onmessage/message"
)

// record is one message of a batch.
type record struct {
	jsonmessage.Headers
	jsonmessage.Content
	Delay *jsonmessage.Text `json:"delay"`
	TTL   *jsonmessage.Text `json:"ttl"`
}

// recordOptions have null leave a field's default as it is.
var recordOptions = json.JoinOptions(json.RejectUnknownMembers(true), jsonv1.MergeWithLegacySemantics(true), jsonmessage.AssumeUTC())

// readRecord takes what h has as the defaults.
func readRecord(h *input.Headers, dec *jsontext.Decoder) (body []byte, err error) {
	sharedProperties := h.Fixed.Properties
	h.Fixed.Properties = nil
	r := record{Headers: jsonmessage.HeadersOf(&h.Fixed)}
	if err := json.UnmarshalDecode(dec, &r, recordOptions); err != nil {
		return nil, jsonmessage.Explain(err)
	}
	h.Fixed = r.Message()
	h.Fixed.Properties = merged(sharedProperties, h.Fixed.Properties)
	if r.IsJSON() {
		h.Fixed.ContentType = cmp.Or(h.Fixed.ContentType, message.ContentTypeJSON)
	}
	if err := cmp.Or(setDuration(&h.Delay, "delay", r.Delay, input.Duration), setDuration(&h.TTL, "ttl", r.TTL, input.Positive(input.Duration))); err != nil {
		return nil, err
	}
	return r.Bytes()
}

func setDuration(d *time.Duration, field string, written *jsonmessage.Text, read func(string) (time.Duration, error)) (err error) {
	if written == nil {
		return nil
	} else if *d, err = read(string(*written)); err != nil {
		return fmt.Errorf("%q: %w", field, err)
	}
	return nil
}
