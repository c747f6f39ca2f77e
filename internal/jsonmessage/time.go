package jsonmessage

import (
	"fmt"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/onmessage/onmessage/internal/input"
)

// zonedLayouts are RFC 3339, and what databases and strftime make of it. Each has a zone, so none is a guess.
var zonedLayouts = []string{
	time.RFC3339, "2006-01-02 15:04:05Z07:00", "2006-01-02T15:04:05Z0700", "2006-01-02 15:04:05Z0700",
	"2006-01-02T15:04Z07:00", "2006-01-02 15:04Z07:00",
}

// Time is written in RFC 3339, and read in any of zonedLayouts.
type Time struct{ time.Time }

// UnmarshalJSONFrom leaves t as it is for null and for empty text.
func (t *Time) UnmarshalJSONFrom(dec *jsontext.Decoder) error { return t.read(dec, nil) }

// AssumeUTC has a decoder take a Time with no zone too, as an HTTP header does.
// As a variable, it would link the whole decoder into every worker.
func AssumeUTC() json.Options {
	return json.WithUnmarshalers(json.UnmarshalFromFunc(func(dec *jsontext.Decoder, t *Time) error { return t.read(dec, time.UTC) }))
}

func (t *Time) read(dec *jsontext.Decoder, assumed *time.Location) error {
	var written Text
	if err := written.UnmarshalJSONFrom(dec); err != nil || written == "" {
		return err
	}
	for _, layout := range zonedLayouts {
		if parsed, err := time.Parse(layout, string(written)); err == nil {
			t.Time = parsed
			return nil
		}
	}
	if assumed != nil {
		if parsed, err := input.Time(string(written), assumed); err == nil {
			t.Time = parsed
			return nil
		}
	}
	return fmt.Errorf("%.40q is not a time with a zone, such as 2030-01-31T09:00:00Z", written)
}
