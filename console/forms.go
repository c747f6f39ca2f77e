package console

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

const maxSuggestions = 200

// formView is a form with what was typed into it, so that a refusal loses nothing.
type formView struct {
	Values       url.Values
	Err          error
	Destinations []string
}

func formPage(r *request, name, title string, err error) *page {
	v := formView{Values: r.params, Err: err}
	for _, q := range r.snapshot.Queues {
		if name == "tail" || q.Destination.Validate() == nil {
			v.Destinations = append(v.Destinations, q.Destination.String())
		}
	}
	v.Destinations = slices.Compact(v.Destinations)
	v.Destinations = v.Destinations[:min(len(v.Destinations), maxSuggestions)]
	p := &page{template: name, Title: title, Section: name, View: v}
	if err != nil {
		p.status = refusalOf(err).Status
	}
	return p
}

func (c *Console) sendPage(r *request) (*page, error) {
	return formPage(r, "send", "Send a message", nil), nil
}

func (c *Console) send(r *request) (*page, error) {
	to, toErr := r.destination("to")
	m, err := messageOf(r)
	var id string
	if err = badInput(cmp.Or(toErr, err)); err == nil {
		id, err = c.app.Send(r.ctx, to, m)
	}
	if err != nil {
		return formPage(r, "send", "Send a message", err), nil
	}
	return &page{redirect: link("message", "id", id, "done", "sent")}, nil
}

func messageOf(r *request) (*message.Message, error) {
	m := &message.Message{
		// A browser sends each line break of a text area as CRLF, whatever was typed.
		Body:        []byte(strings.ReplaceAll(r.params.Get("body"), "\r\n", "\n")),
		ContentType: r.param("content-type"), Type: r.param("type"), CorrelationID: r.param("correlation-id"), Key: r.param("key"),
	}
	switch isJSON := json.Valid(m.Body); {
	case m.ContentType == message.ContentTypeJSON && !isJSON:
		return nil, fmt.Errorf("the body is not JSON: %w", json.Unmarshal(m.Body, new(json.RawMessage)))
	case m.ContentType == "" && isJSON && mayBeJSON(m.Body, ""):
		m.ContentType = message.ContentTypeJSON
	case m.ContentType == "":
		m.ContentType = message.ContentTypeText
	}
	var err error
	if m.Priority, err = strconv.Atoi(cmp.Or(r.param("priority"), "0")); err != nil {
		return nil, fmt.Errorf("the priority is %.40q; it must be a whole number from %d to %d", r.param("priority"), message.MinPriority, message.MaxPriority)
	}
	delay, err := parseDuration("delay", r.param("delay"))
	if err != nil {
		return nil, err
	}
	if delay > 0 {
		m.DeliverAt = time.Now().Add(delay)
	}
	m.Properties, err = parseProperties(r.params.Get("properties"))
	return m, err
}

func parseDuration(name, text string) (time.Duration, error) {
	d, err := time.ParseDuration(cmp.Or(text, "0"))
	if err != nil || d < 0 {
		return 0, fmt.Errorf("the %s is %.40q; write it like 30s, 15m or 24h", name, text)
	}
	return d, nil
}

// parseProperties reads one NAME=VALUE a line.
func parseProperties(text string) (map[string]any, error) {
	properties := map[string]any{}
	for line := range strings.Lines(text) {
		name, value, hasValue := strings.Cut(line, "=")
		name = strings.TrimSpace(name)
		switch _, repeated := properties[name]; {
		case name == "" && !hasValue:
		case name == "" || !hasValue:
			return nil, fmt.Errorf("the property %.60q is not NAME=VALUE", strings.TrimSpace(line))
		case repeated:
			return nil, fmt.Errorf("the property %.60q is given twice", name)
		default:
			properties[name] = propertyValue(strings.TrimSpace(value))
		}
	}
	return properties, nil
}

// propertyValue reads a JSON number, boolean or string. Anything else, such as 007, is the text itself.
func propertyValue(text string) any {
	var value any
	if json.Unmarshal([]byte(text), &value) != nil {
		return text
	}
	switch value.(type) {
	case float64:
		if n, err := strconv.ParseInt(text, 10, 64); err == nil {
			return n
		} else if strings.ContainsAny(text, ".eE") { // a longer integer would lose digits as a float
			return value
		}
	case string, bool:
		return value
	}
	return text
}

func (c *Console) createPage(r *request) (*page, error) {
	return formPage(r, "create", "New destination", nil), nil
}

func (c *Console) create(r *request) (*page, error) {
	target, options, err := declarationOf(r)
	if err = badInput(err); err == nil {
		err = c.admin.Create(r.ctx, target, options)
	}
	switch {
	case err != nil:
		return formPage(r, "create", "New destination", err), nil
	case target.Destination.IsTopic() && target.Subscription == "":
		return &page{redirect: link("", "done", "created")}, nil
	}
	return &page{redirect: link("queue", "q", target, "done", "created")}, nil
}

// declarationOf reads only the fields that the form shows for the chosen kind.
func declarationOf(r *request) (t framework.Target, o framework.CreateOptions, err error) {
	if r.param("depth") != "" {
		o.MaxDepth = new(int64)
		*o.MaxDepth, err = parseDepth(r.param("depth"))
	}
	if r.param("kind") != "topic" {
		return framework.Target{Destination: message.Queue(r.param("name"))}, o, err
	}
	if selector := r.param("selector"); selector != "" {
		o.Selector = &selector
	}
	if r.param("retain") != "" {
		keep, keepErr := parseDuration("retention", r.param("retain"))
		o.Retain, err = &keep, errors.Join(err, keepErr)
	}
	return framework.Target{Destination: message.Topic(r.param("name")), Subscription: r.param("subscription")}, o, err
}
