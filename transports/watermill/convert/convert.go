// Package convert turns messages into plain Watermill messages, and back.
//
// The body is the payload, untouched. Properties are metadata of the same name, written as text. The correlation id is
// under the key that Watermill's middleware uses. The other headers, and the types of the properties that are not
// strings, are under keys that begin with "onmessage_".
package convert

import (
	"fmt"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/onmessage/onmessage/message"
)

// UUIDProperty is the property that holds the UUID of a message from a Watermill program.
// A message that is sent with it has that UUID in Watermill, and any other has its ID there.
const UUIDProperty = "watermill_uuid"

// EscapePrefix comes before the name of a property whose own name means something else as a metadata key.
const EscapePrefix = "onmessage_property_"

const (
	keyCorrelationID = middleware.CorrelationIDMetadataKey
	keyContentType   = "onmessage_content_type"
	keyType          = "onmessage_type"
	keyReplyTo       = "onmessage_reply_to"
	// keyTypes is a URL query such as "count=int&rush=bool".
	keyTypes = "onmessage_types"
)

// shadowedUUID is the property for metadata whose key is UUIDProperty, which the UUID would overwrite.
const shadowedUUID = EscapePrefix + UUIDProperty

const (
	typeBool  = "bool"
	typeInt   = "int"
	typeFloat = "float"
)

// ToWatermill gives m as a Watermill message, which shares its body.
func ToWatermill(m *message.Message) *wm.Message {
	w := wm.NewMessage(m.ID, m.Body)
	types := url.Values{}
	for name, value := range m.Properties {
		text, kind := format(value)
		if name == UUIDProperty && kind == "" {
			w.UUID = text
			continue
		}
		if kind != "" {
			types.Set(name, kind)
		}
		if name == shadowedUUID && kind == "" && hasUUID(m) {
			name = UUIDProperty
		} else if reserved(name) {
			name = EscapePrefix + name
		}
		w.Metadata[name] = text
	}
	for _, header := range [...][2]string{
		{keyCorrelationID, m.CorrelationID}, {keyContentType, m.ContentType}, {keyType, m.Type},
		{keyReplyTo, m.ReplyTo.String()}, {keyTypes, types.Encode()},
	} {
		if header[1] != "" {
			w.Metadata[header[0]] = header[1]
		}
	}
	return w
}

func hasUUID(m *message.Message) bool {
	_, isText := m.Properties[UUIDProperty].(string)
	return isText
}

func reserved(name string) bool {
	switch name {
	case keyCorrelationID, keyContentType, keyType, keyReplyTo, keyTypes:
		return true
	}
	return strings.HasPrefix(name, EscapePrefix)
}

func format(value any) (text, kind string) {
	if text, ok := value.(string); ok {
		return text, ""
	}
	switch v := reflect.ValueOf(value); {
	case v.Kind() == reflect.Bool:
		return strconv.FormatBool(v.Bool()), typeBool
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), typeInt
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), typeInt
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'g', -1, 64), typeFloat
	}
	return fmt.Sprint(value), ""
}

// FromWatermill sets m's body, properties, ContentType, Type, CorrelationID and ReplyTo from w.
// Unless w's UUID is m's ID, it becomes the UUIDProperty. Metadata that does not read as what it claims to be stays
// a string property.
func FromWatermill(w *wm.Message, m *message.Message) {
	m.Body, m.Properties = w.Payload, nil
	m.ContentType, m.Type, m.CorrelationID, m.ReplyTo = "", "", "", message.Destination{}
	set := func(name string, value any) {
		if m.Properties == nil {
			m.Properties = make(map[string]any, len(w.Metadata)+1)
		}
		m.Properties[name] = value
	}
	var types url.Values
	if text := w.Metadata[keyTypes]; text != "" {
		types, _ = url.ParseQuery(text) // it gives the pairs that it could read
	}
	for key, text := range w.Metadata {
		switch key {
		case keyCorrelationID:
			m.CorrelationID = text
		case keyContentType:
			m.ContentType = text
		case keyType:
			m.Type = text
		case keyTypes:
		case keyReplyTo:
			if to, err := message.ParseDestination(text); err == nil && to.Validate() == nil {
				m.ReplyTo = to
			} else {
				set(key, text)
			}
		case "", EscapePrefix:
			set(EscapePrefix, text) // a property needs a name
		default:
			name := strings.TrimPrefix(key, EscapePrefix)
			if key == UUIDProperty && !types.Has(key) {
				name = shadowedUUID
			}
			set(name, parse(text, types.Get(name)))
		}
	}
	if m.ID == "" || w.UUID != m.ID {
		set(UUIDProperty, w.UUID)
	}
}

func parse(text, kind string) any {
	switch kind {
	case typeBool:
		if value, err := strconv.ParseBool(text); err == nil {
			return value
		}
	case typeInt:
		if value, err := strconv.ParseInt(text, 10, 64); err == nil {
			return value
		}
	case typeFloat:
		if value, err := strconv.ParseFloat(text, 64); err == nil {
			return value
		}
	}
	return text
}
