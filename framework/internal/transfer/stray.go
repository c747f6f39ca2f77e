package transfer

import (
	"cmp"
	"fmt"
	"reflect"

	"github.com/go-json-experiment/json"

	"github.com/onmessage/onmessage/internal/jsonmessage"
	"github.com/onmessage/onmessage/message"
)

// refuseStrays names the fields that l's kind does not have, which would otherwise be dropped with no word.
func (l *line) refuseStrays() error {
	isMessage := l.Kind == "" || l.Kind == kindMessage
	if isMessage && l.settings == (settings{}) && l.memoFields == (memoFields{}) && l.frame == (frame{}) {
		return nil // the usual case, with no copy
	}
	rest := *l
	if rest.Kind = ""; !l.HasBody() || l.Kind == kindRecord {
		rest.Content = jsonmessage.Content{}
	}
	switch l.Kind {
	case "", kindMessage:
		rest = line{frame: l.frame, settings: l.settings, memoFields: l.memoFields}
	case kindQueue:
		rest.Queue, rest.settings = "", settings{Topic: l.Topic, Retain: l.Retain}
	case kindRetention:
		rest.Topic, rest.Retain = message.Destination{}, ""
	case kindRecord:
		rest.memoFields = memoFields{}
	case kindDedup:
		rest.ID, rest.Name, rest.Until = "", "", instant{}
	default:
		return fmt.Errorf(`"kind" is %.40q; leave it out for a message`, l.Kind)
	}
	if reflect.ValueOf(&rest).Elem().IsZero() {
		return nil
	}
	if !isMessage && (l.Destination != "" || rest.HasBody()) {
		return fmt.Errorf(`it has the fields of a message, but its "kind" is %q`, l.Kind)
	}
	fields, _ := json.Marshal(&rest) // it has just been read
	return fmt.Errorf(`%.200s belongs to another "kind" of record than a %s`, fields, cmp.Or(l.Kind, kindMessage))
}
