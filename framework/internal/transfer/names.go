package transfer

import (
	"errors"
	"fmt"
	"strings"

	"github.com/onmessage/onmessage/framework/internal/role"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// names reads destinations and queues. It remembers the last of each, which most lines repeat.
type names struct {
	destinationText, queueText string
	lastDestination            message.Destination
	lastQueue                  transports.Queue
}

func (n *names) destination(text string) (message.Destination, error) {
	if text == "" {
		return message.Destination{}, errors.New(`it has no "destination"`)
	} else if text != n.destinationText {
		to, err := input.Destination(text)
		if err != nil {
			return to, err
		}
		n.destinationText, n.lastDestination = text, to
	}
	return n.lastDestination, nil
}

func (n *names) queue(text string) (transports.Queue, error) {
	if text == "" {
		return transports.Queue{}, errors.New(`it has no "queue"`)
	} else if text != n.queueText {
		q, err := parseQueue(text)
		if err != nil {
			return q, err
		}
		n.queueText, n.lastQueue = text, q
	}
	return n.lastQueue, nil
}

// parseQueue takes the framework's own queues too.
func parseQueue(text string) (transports.Queue, error) {
	q, err := transports.ParseQueue(text)
	of, isNotices := strings.CutPrefix(q.Subscription, role.NoticesPrefix)
	switch {
	case err != nil:
	case isNotices && of != "":
		err = message.ValidateName("subscription", of)
	case isNotices, q.Subscription == role.OutboxName, q.Subscription == role.GroupsName, q.Subscription == routing.RetainedName,
		q == role.StoredSchedules, q == role.DeclaredSchedules:
	case q.Temporary():
		err = fmt.Errorf("%v is temporary, and exists only while its owner runs", q)
	case q.Destination.IsTopic() && q.Subscription == "":
		err = fmt.Errorf("%v is a topic; name one subscription, as %[1]v@NAME", q)
	default:
		return input.Target(text, "")
	}
	return q, err
}
