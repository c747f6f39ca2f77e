package core

import (
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/watermill/convert"
)

const (
	// keyID is the ID, a space and the UUID, where those differ. The UUID is there because Watermill programs
	// copy metadata from one message to the next.
	keyID = "onmessage_id"
	// keyHead has the encoded head, if the back end cannot carry it as plain metadata.
	keyHead  = "onmessage_head"
	keyState = "onmessage_state"
	// keyTraceKeys lists, with spaces between them, the keys of a trace context that are not the W3C's.
	keyTraceKeys = "onmessage_trace_keys"
	// keyAttempts is on dead letters.
	keyAttempts = "onmessage_attempts"

	// UUIDKey is where watermill-amqp and watermill-redisstream keep the UUID.
	UUIDKey = "_watermill_message_uuid"
	// redeliveredKey is how watermill-amqp's subscriber marks a redelivery.
	redeliveredKey = "_watermill_amqp_redelivered"

	maxStateBytes = 16 << 10
	// copyRoom is the room in metadata that a send leaves for what a retry or a dead letter adds.
	copyRoom = 7 << 10
)

var (
	w3cKeys = []string{"traceparent", "tracestate", "baggage"}
	// ownKeys are those that no handler sees.
	ownKeys     = slices.Concat(w3cKeys, []string{keyID, keyHead, keyState, keyTraceKeys, keyWait, UUIDKey, redeliveredKey})
	poisonKeys  = []string{middleware.ReasonForPoisonedKey, middleware.PoisonedTopicKey, middleware.PoisonedSubscriberKey, keyAttempts}
	redelivered = (&envelope.State{Redelivered: true}).Encode()

	errTemporaryReplyTo = errors.New("its ReplyTo is a temporary queue, which this transport does not have")
)

func (t *Transport) encode(q transports.Queue, e *transports.Entry) (*wm.Message, error) {
	id := e.ID.String()
	m := message.Message{ID: id, Body: bytes.Clone(e.Body)}
	var w *wm.Message
	if extras, err := envelope.DecodeHead(e.Head, q.Destination, &m); err == nil {
		if (transports.Queue{Destination: m.ReplyTo}).Temporary() {
			return nil, t.about.Require(transports.Replies)
		}
		w = convert.ToWatermill(&m)
		addCarrier(w.Metadata, extras.Carrier)
		bindID(w, id)
	}
	if w == nil || t.backend.Room(w.Metadata) < copyRoom {
		w = wm.NewMessage(id, m.Body)
		w.Metadata[keyHead] = base64.StdEncoding.EncodeToString(e.Head)
		if t.backend.Room(w.Metadata) < copyRoom {
			return nil, fmt.Errorf("%w: its %d properties are too many for %s", envelope.ErrTooLarge, len(m.Properties), t.about.System)
		}
	}
	setState(w.Metadata, e.State)
	return w, nil
}

// addCarrier adds a trace context, and moves the properties that are in its way or in the way of ownKeys.
func addCarrier(metadata wm.Metadata, carrier map[string]string) {
	var others []string
	for key := range carrier {
		if !slices.Contains(w3cKeys, key) {
			others = append(others, key)
		}
	}
	for _, keys := range [...][]string{ownKeys, others} {
		for _, key := range keys {
			if value, taken := metadata[key]; taken {
				metadata[convert.EscapePrefix+key] = value
				delete(metadata, key)
			}
		}
	}
	maps.Copy(metadata, carrier)
	if len(others) > 0 {
		metadata[keyTraceKeys] = strings.Join(others, " ")
	}
}

func bindID(w *wm.Message, id string) {
	if w.UUID != id {
		w.Metadata[keyID] = id + " " + w.UUID
	}
}

func setState(metadata wm.Metadata, state []byte) {
	if delete(metadata, keyState); len(state) > 0 {
		metadata[keyState] = base64.StdEncoding.EncodeToString(state)
	}
}

// decode leaves a's message as it came, and sets a.Damage if it cannot be read.
func (c *consumer) decode(a *Arrival) transports.Stored {
	w := a.Message
	stored := transports.Stored{Status: transports.Running, BodySize: int32(len(w.Payload))}
	stored.ID, stored.Body = c.identify(a), bytes.Clone(w.Payload)
	if a.Damage == nil {
		a.Damage = c.decodeMetadata(w, &stored)
	}
	if a.Damage != nil {
		stored.Damaged, stored.Head, stored.State = true, nil, nil
	}
	if len(stored.State) == 0 && (a.Redelivered || w.Metadata[redeliveredKey] == "true") {
		stored.State = bytes.Clone(redelivered)
	}
	return stored
}

func (c *consumer) decodeMetadata(w *wm.Message, stored *transports.Stored) (err error) {
	if text, ok := w.Metadata[keyState]; ok {
		if stored.State, err = base64.StdEncoding.DecodeString(text); err != nil {
			return fmt.Errorf("metadata %s: %w", keyState, err)
		}
	}
	var m message.Message
	if text, ok := w.Metadata[keyHead]; ok {
		if stored.Head, err = base64.StdEncoding.DecodeString(text); err != nil {
			return fmt.Errorf("metadata %s: %w", keyHead, err)
		}
		// The framework reports a head that it cannot decode.
		if extras, bad := envelope.DecodeHead(stored.Head, c.queue.Destination, &m); bad == nil {
			stored.Head = withPoisonKeys(stored.Head, w.Metadata, &m, extras)
		}
	} else {
		// An id has its destination's shard, which tells it from a ULID that a Watermill program made.
		if stored.ID.Shard() == c.shard && len(w.UUID) == idLength {
			m.ID = stored.ID.String()
		}
		plain, carrier := splitMetadata(w.Metadata)
		convert.FromWatermill(&wm.Message{UUID: w.UUID, Payload: w.Payload, Metadata: plain}, &m)
		stored.Head, err = envelope.AppendHead(make([]byte, 0, 128), c.queue.Destination, &m, envelope.Extras{Carrier: carrier})
	}
	if (transports.Queue{Destination: m.ReplyTo}).Temporary() {
		return errTemporaryReplyTo
	}
	return err
}

// withPoisonKeys adds to a packed head what deadLetter wrote beside it, if there is room.
func withPoisonKeys(head []byte, metadata wm.Metadata, m *message.Message, extras envelope.Extras) []byte {
	if _, dead := metadata[keyAttempts]; !dead {
		return head
	}
	if m.Properties == nil {
		m.Properties = map[string]any{}
	}
	for _, key := range poisonKeys {
		m.Properties[key] = metadata[key]
	}
	if extended, err := envelope.AppendHead(nil, m.Destination, m, extras); err == nil {
		return extended
	}
	return head
}

// splitMetadata takes ownKeys and the trace context out of metadata, without changing it.
func splitMetadata(metadata wm.Metadata) (plain wm.Metadata, carrier map[string]string) {
	plain = metadata
	others := strings.Fields(metadata[keyTraceKeys])
	for i, keys := range [...][]string{ownKeys, others} {
		for _, key := range keys {
			value, ok := plain[key]
			if !ok {
				continue
			}
			if len(plain) == len(metadata) {
				plain = maps.Clone(metadata)
			}
			if delete(plain, key); i == 1 || slices.Contains(w3cKeys, key) {
				if carrier == nil {
					carrier = map[string]string{}
				}
				carrier[key] = value
			}
		}
	}
	return plain, carrier
}

const idLength = 26

// identify gives the same ID at each delivery of a message.
func (c *consumer) identify(a *Arrival) (id transports.ID) {
	w := a.Message
	text := w.UUID
	if bound, uuid, ok := strings.Cut(w.Metadata[keyID], " "); ok && uuid == w.UUID {
		text = bound
	}
	if len(text) == idLength {
		if id, err := transports.ParseID(text); err == nil {
			return id
		}
	}
	name := []byte(w.UUID)
	if len(name) == 0 {
		name = w.Payload
	}
	sum := sha256.Sum256(name)
	binary.BigEndian.PutUint32(id[12:], uint32(c.shard))
	binary.BigEndian.PutUint64(id[:], uint64(a.StoredAt)<<16)
	copy(id[6:13], sum[:])
	return id
}

// copyWith gives the message again, for another place. If the back end cannot carry what add makes of its
// metadata, it goes as it came.
func (h *holding) copyWith(add func(wm.Metadata)) *wm.Message {
	w := h.Message.Copy()
	delete(w.Metadata, redeliveredKey)
	delete(w.Metadata, UUIDKey)
	delete(w.Metadata, keyWait)
	bindID(w, h.id.String())
	if add(w.Metadata); h.consumer.transport.backend.Room(w.Metadata) < 0 {
		return h.Message.Copy()
	}
	return w
}

func (h *holding) retryCopy() *wm.Message {
	return h.copyWith(func(metadata wm.Metadata) {
		metadata[keyState] = ""
		room := base64.StdEncoding.DecodedLen(h.consumer.transport.backend.Room(metadata))
		setState(metadata, shorten(h.state, min(room, maxStateBytes)))
	})
}

// shorten drops the oldest failures until a state fits in limit bytes. Its count of attempts stays.
func shorten(encoded []byte, limit int) []byte {
	if len(encoded) <= limit {
		return encoded
	}
	state, _ := envelope.DecodeState(encoded)
	for len(encoded) > limit && len(state.Failures) > 0 {
		state.Failures = state.Failures[1:]
		encoded = state.Encode()
	}
	return encoded
}

// deadLetter has the metadata of Watermill's poison queue. It has no state, so whoever reads it starts afresh.
func (h *holding) deadLetter() *wm.Message {
	state, _ := envelope.DecodeState(h.state)
	var reason string
	if h.Damage != nil {
		reason = "cannot decode the message: " + h.Damage.Error()
	} else if n := len(state.Failures); n > 0 {
		reason = state.Failures[n-1].Error
	}
	return h.copyWith(func(metadata wm.Metadata) {
		delete(metadata, keyState)
		metadata[middleware.ReasonForPoisonedKey] = reason
		metadata[middleware.PoisonedTopicKey] = h.consumer.place.Name
		metadata[middleware.PoisonedSubscriberKey] = h.consumer.place.Group()
		metadata[keyAttempts] = strconv.Itoa(state.Attempts)
	})
}
