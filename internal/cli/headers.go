package cli

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/onmessage/onmessage/message"
)

// headers are the flags of send that describe the message.
type headers struct {
	fixed           message.Message
	delay, ttl      time.Duration
	typed, verbatim []string
}

func (h *headers) addFlags(cmd *cobra.Command) {
	flags, m := cmd.Flags(), &h.fixed
	flags.StringArrayVarP(&h.typed, "property", "p", nil, "a property, as `K=V`; may repeat")
	flags.StringArrayVar(&h.verbatim, "string-property", nil, "a property that stays text whatever it looks like, as `K=V`")
	flags.StringVar(&m.ContentType, "content-type", "", "the body's `MEDIA-TYPE` (default text/plain for UTF-8, else application/octet-stream)")
	flags.StringVar(&m.Type, "type", "", "the message's `TYPE`")
	flags.StringVar(&m.CorrelationID, "correlation-id", "", "an `ID` that ties it to other messages")
	flags.StringVar(&m.Key, "key", "", "messages with one `KEY` are handled one at a time, in order")
	flags.StringVar(&m.DedupKey, "dedup-key", "", "a second send with this `KEY` is dropped")
	flags.BoolVar(&m.NonPersistent, "non-persistent", false, "do not wait for the disk or for replicas")
	flag(cmd, &m.ReplyTo, "reply-to", parseSendable, "the `DEST` for a reply")
	flag(cmd, &m.Priority, "priority", parsePriority, "`N` from -4 to 5; higher goes first")
	flag(cmd, &h.delay, "delay", parseDuration, "deliver it after this `DURATION`")
	flag(cmd, &m.DeliverAt, "deliver-at", parseTime, "deliver it at this `TIME`")
	flag(cmd, &h.ttl, "ttl", positive(parseDuration), "let it expire this `DURATION` after the send")
	flag(cmd, &m.ExpiresAt, "expires-at", parseTime, "let it expire at this `TIME`")
	cmd.MarkFlagsMutuallyExclusive("delay", "deliver-at")
	cmd.MarkFlagsMutuallyExclusive("ttl", "expires-at")
}

func parseSendable(text string) (message.Destination, error) {
	d, err := message.ParseDestination(text)
	if err != nil {
		return d, err
	}
	return d, d.Validate()
}

func parsePriority(text string) (int, error) {
	n, err := strconv.Atoi(text)
	if err != nil || n < message.MinPriority || n > message.MaxPriority {
		return 0, fmt.Errorf("it takes %d to %d", message.MinPriority, message.MaxPriority)
	}
	return n, nil
}

// resolve reads the properties, and refuses a message that no handler could ever get.
func (h *headers) resolve() error {
	h.fixed.Properties = map[string]any{}
	for i, pair := range append(h.typed, h.verbatim...) {
		name, text, ok := strings.Cut(pair, "=")
		if !ok || name == "" {
			return fmt.Errorf("property %.80q must be NAME=VALUE", pair)
		}
		if _, twice := h.fixed.Properties[name]; twice {
			return fmt.Errorf("property %.80q is given twice", name)
		}
		if h.fixed.Properties[name] = text; i < len(h.typed) {
			h.fixed.Properties[name] = propertyValue(text)
		}
	}
	now := time.Now()
	switch m := h.message(nil, now); {
	case m.ExpiresAt.IsZero():
	case !m.ExpiresAt.After(now):
		return fmt.Errorf("--expires-at %s has passed, so no handler would get the message", m.ExpiresAt.Format(time.RFC3339))
	case !m.ExpiresAt.After(m.DeliverAt):
		return errors.New("the message would expire before it is delivered; --ttl counts from the send, so it must be longer than the delay")
	}
	return nil
}

var decimal = regexp.MustCompile(`^-?(0|[1-9][0-9]*)\.[0-9]+$`)

// exactDigits is how many decimal digits a float64 always keeps.
const exactDigits = 15

// propertyValue makes a boolean or a number only of text that is plainly one, and that loses no digit by it.
func propertyValue(text string) any {
	if text == "true" || text == "false" {
		return text == "true"
	}
	if n, err := strconv.ParseInt(text, 10, 64); err == nil && strconv.FormatInt(n, 10) == text {
		return n
	}
	if f, err := strconv.ParseFloat(text, 64); err == nil && decimal.MatchString(text) &&
		(len(strings.TrimPrefix(text, "-")) <= exactDigits+1 || strconv.FormatFloat(f, 'f', -1, 64) == text) {
		return f
	}
	return text
}

// message makes the message of a body that is sent at now.
func (h *headers) message(body []byte, now time.Time) *message.Message {
	m := h.fixed
	m.Body = body
	if m.ContentType == "" {
		m.ContentType = contentTypeOf(body)
	}
	if h.delay > 0 {
		m.DeliverAt = now.Add(h.delay)
	}
	if h.ttl > 0 {
		m.ExpiresAt = now.Add(h.ttl)
	}
	return &m
}

func contentTypeOf(body []byte) string {
	if utf8.Valid(body) {
		return message.ContentTypeText
	}
	return message.ContentTypeBytes
}
