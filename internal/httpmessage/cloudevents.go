package httpmessage

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/jsonmessage"
	"github.com/onmessage/onmessage/message"
)

const (
	eventFormats    = "application/cloudevents"
	structuredEvent = eventFormats + "+json"
	eventBatch      = eventFormats + "-batch+json"
	eventVersion    = "1.0"
	// An attribute is a header in binary mode, and a property in a message, with a name that a selector can use.
	attributeHeader   = "Ce-"
	attributeProperty = "ce_"
)

var attributeName = regexp.MustCompile(`^[a-z0-9]+$`)

// attributes are those of a CloudEvent, by name. A value is what a property's can be.
type attributes map[string]any

func (a attributes) text(name string) string {
	text, _ := a[name].(string)
	return text
}

func (a attributes) check() error {
	for _, name := range []string{"specversion", "id", "source", "type"} {
		if a.text(name) == "" {
			return fmt.Errorf("a CloudEvent needs the attribute %q, as a string", name)
		}
	}
	if version := a.text("specversion"); version != eventVersion {
		return fmt.Errorf("the CloudEvent has specversion %.20q; only %s is supported", version, eventVersion)
	}
	if _, err := time.Parse(time.RFC3339, a.text("time")); err != nil && a["time"] != nil {
		return errors.New(`the CloudEvent's time must be like "2030-01-31T09:00:00Z"`)
	}
	for name := range a {
		if !attributeName.MatchString(name) {
			return fmt.Errorf("the CloudEvent's attribute %.80q must be named with lower-case letters and digits", name)
		}
	}
	return nil
}

// describe puts an event's attributes in h.
func (r Reader) describe(h *input.Headers, a attributes) error {
	if err := a.check(); err != nil {
		return err
	}
	m := &h.Fixed
	m.Type, m.Key = a.text("type"), cmp.Or(m.Key, a.text("partitionkey"))
	if r.Dedup && !hasIdentity(m) {
		m.DedupKey = a.text("source") + " " + a.text("id")
	}
	properties := make(map[string]any, len(m.Properties)+len(a))
	for name, value := range a {
		if name != "type" && name != "datacontenttype" {
			properties[attributeProperty+name] = value
		}
	}
	maps.Copy(properties, m.Properties) // which has kept the types, if the event was delivered before
	m.Properties = properties
	return nil
}

// readBinaryEvent does nothing for a request that has no attributes.
func (r Reader) readBinaryEvent(h *input.Headers) error {
	var a attributes
	for header, values := range r.Header {
		name, isAttribute := strings.CutPrefix(header, attributeHeader)
		if !isAttribute {
			continue
		}
		text, err := unquote(values[0])
		if len(values) > 1 {
			err = errors.New("it is given twice")
		}
		if err != nil {
			return fmt.Errorf("header %.80s: %w", header, err)
		}
		if decoded, err := url.PathUnescape(text); err == nil { // some SDKs leave a % as it is
			text = decoded
		}
		if a == nil {
			a = attributes{}
		}
		a[strings.ToLower(name)] = text
	}
	if a == nil {
		return nil
	}
	return r.describe(h, a)
}

// event is a CloudEvent in structured mode. An attribute that is null is nil.
type event struct {
	Data       jsontext.Value                   `json:"data"`
	DataBase64 []byte                           `json:"data_base64"`
	Attributes map[string]*jsonmessage.Property `json:",inline"`
}

func (r Reader) readStructuredEvent(h *input.Headers, dec *jsontext.Decoder) (body []byte, err error) {
	var e event
	if err := json.UnmarshalDecode(dec, &e); err != nil {
		return nil, jsonmessage.Explain(err)
	}
	a := attributes{}
	for name, attribute := range e.Attributes {
		if attribute != nil {
			a[name] = attribute.Value
		}
	}
	if err := r.describe(h, a); err != nil {
		return nil, err
	}
	contentType := &h.Fixed.ContentType
	*contentType = cmp.Or(a.text("datacontenttype"), *contentType)
	switch kind := e.Data.Kind(); {
	case e.DataBase64 != nil && e.Data != nil && kind != 'n':
		return nil, errors.New("a CloudEvent has data or data_base64, not both")
	case e.DataBase64 != nil || e.Data == nil:
		return e.DataBase64, nil
	case *contentType == "" || message.IsJSON(*contentType) || strings.HasPrefix(*contentType, "text/json"):
		*contentType = cmp.Or(*contentType, message.ContentTypeJSON)
	case kind == 'n':
		return nil, nil
	case kind == '"':
		return jsontext.AppendUnquote(nil, e.Data)
	}
	return e.Data, nil
}

func isEvent(m *message.Message) bool { return m.Properties[attributeProperty+"specversion"] != nil }

// writeEvent makes a message that came as a CloudEvent one again, in binary mode.
func writeEvent(to http.Header, m *message.Message) {
	if !isEvent(m) {
		return
	}
	a := attributes{}
	for property, value := range m.Properties {
		if name, isAttribute := strings.CutPrefix(property, attributeProperty); isAttribute && attributeName.MatchString(name) {
			a[name] = value
		}
	}
	if a["type"] = m.Type; a.check() != nil {
		return
	}
	for name, value := range a {
		to.Set(attributeHeader+name, percentEncode(fmt.Sprint(value)))
	}
}

// percentEncode leaves the spaces inside a text, which a reader that does not decode then gets right too.
func percentEncode(text string) string {
	var encoded strings.Builder
	for i, b := range []byte(text) {
		if !isPrintableASCII(rune(b)) || b == '%' || b == '"' || b == ' ' && (i == 0 || i == len(text)-1) {
			fmt.Fprintf(&encoded, "%%%02X", b)
		} else {
			encoded.WriteByte(b)
		}
	}
	return encoded.String()
}
