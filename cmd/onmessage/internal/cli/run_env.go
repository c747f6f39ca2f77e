package cli

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel/propagation"

	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/message"
)

const (
	propertyPrefix = "MESSAGE_PROPERTY_"
	// longestVariable is below what Linux allows for one.
	longestVariable = 120 << 10
)

// environment sets every header, also the empty ones, so that none is inherited.
func (h *programHandler) environment(ctx context.Context, m *message.Message) (env []string) {
	set := func(name, value string) { env = append(env, name+"="+strings.ReplaceAll(value, "\x00", "\ufffd")) }
	properties, _ := jsonLine(report.Properties(m))
	if len(properties) > longestVariable {
		properties = ""
	}
	for name, value := range map[string]string{
		"ID": m.ID, "DESTINATION": m.Destination.String(), "SUBSCRIPTION": h.subscription, "SENT_AT": input.Timestamp(m.SentAt),
		"ATTEMPT": strconv.Itoa(m.Attempt), "REDELIVERED": strconv.FormatBool(m.Redelivered), "CONTENT_TYPE": m.ContentType, "TYPE": m.Type,
		"CORRELATION_ID": m.CorrelationID, "REPLY_TO": m.ReplyTo.String(), "PRIORITY": strconv.Itoa(m.Priority), "KEY": m.Key,
		"DEDUP_KEY": m.DedupKey, "DELIVER_AT": input.Timestamp(m.DeliverAt), "EXPIRES_AT": input.Timestamp(m.ExpiresAt),
		"TENANT": m.Tenant, "UNIQUE_KEY": m.UniqueKey, "REPLACE_KEY": m.ReplaceKey,
		"NON_PERSISTENT": strconv.FormatBool(m.NonPersistent), "PROPERTIES": strings.TrimSpace(properties),
	} {
		set("MESSAGE_"+name, value)
	}
	for _, name := range slices.Sorted(maps.Keys(m.Properties)) {
		set(propertyPrefix+strings.Map(variableRune, strings.ToUpper(name)), propertyText(m.Properties[name]))
	}
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	for name, value := range carrier {
		set(strings.ToUpper(name), value)
	}
	// So that the program's own onmessage commands reach the same store.
	if h.url != "" {
		set("ONMESSAGE_URL", h.url)
	}
	if h.namespace != "" {
		set("ONMESSAGE_NAMESPACE", h.namespace)
	}
	return env
}

func variableRune(r rune) rune {
	if 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' {
		return r
	}
	return '_'
}
