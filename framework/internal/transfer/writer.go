package transfer

import (
	"bufio"
	"bytes"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/onmessage/onmessage/internal/jsonmessage"
	"github.com/onmessage/onmessage/transports"
)

// writer writes lines. Its first failure sticks.
type writer struct {
	out     *bufio.Writer
	encoded bytes.Buffer
	enc     *jsontext.Encoder

	// Neighbours often differ only in id and body. model is the last message, and the two slices are the parts of its
	// line before and between those. They are empty if it is no model.
	model             transports.Entry
	modelQueue        transports.Queue
	beforeID, between []byte
	line              line
}

func newWriter(w io.Writer) *writer {
	lines := &writer{out: bufio.NewWriterSize(w, ioBytes)}
	lines.enc = jsontext.NewEncoder(&lines.encoded, json.Deterministic(true))
	return lines
}

func (w *writer) write(l *line) (err error) {
	w.encoded.Reset()
	w.beforeID = nil
	if l.Kind == kindMessage && l.isNew() {
		err = json.MarshalEncode(w.enc, &l.common)
	} else {
		err = json.MarshalEncode(w.enc, l)
	}
	if err == nil {
		_, err = w.out.Write(w.encoded.Bytes())
	}
	return err
}

func (w *writer) writeMessage(q transports.Queue, m *transports.Stored) error {
	if w.beforeID != nil && w.followsModel(q, m) {
		b := append(append(append(w.out.AvailableBuffer(), w.beforeID...), m.ID.String()...), w.between...)
		b, _ = jsontext.AppendQuote(b, m.Body) // it is UTF-8
		_, err := w.out.Write(append(b, "}\n"...))
		return err
	}
	l := &w.line
	if err := l.describe(q, m); err != nil {
		return err
	} else if err := w.write(l); err != nil || !l.isNew() || l.Body.IsZero() {
		return err
	}
	// A quote within a string is escaped, and properties come earlier, so the last match is the body's own name.
	const bodyName = `"body":`
	before, after, _ := bytes.Cut(w.encoded.Bytes(), []byte(l.ID))
	w.model, w.modelQueue, w.beforeID, w.between = m.Entry, q, before, after[:bytes.LastIndex(after, []byte(bodyName))+len(bodyName)]
	return nil
}

func (w *writer) followsModel(q transports.Queue, m *transports.Stored) bool {
	e := &w.model
	return bytes.Equal(m.Head, e.Head) && len(m.State) == 0 && m.Status != transports.Running && m.Status != transports.Dead && q == w.modelQueue &&
		m.Due == e.Due && m.Expires == e.Expires && m.Key == e.Key && m.Priority == e.Priority && m.Tenant == e.Tenant &&
		m.ID.Shard() == e.ID.Shard() && jsonmessage.IsText(m.Body)
}
