package console

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"time"

	"github.com/onmessage/onmessage/framework"
)

// While a tail runs, senders store a copy of each message for it. These limits keep a forgotten one from costing much.
const (
	maxTails        = 8
	maxTailMessages = 1000
	maxTailTime     = 15 * time.Minute
	tailBatch       = 16
)

// tailLine is one line of the stream: a message, or else a note on the tail's state.
type tailLine struct {
	Note        string `json:"note,omitempty"`
	ID          string `json:"id,omitempty"`
	At          string `json:"at,omitempty"`
	Destination string `json:"destination,omitempty"`
	Type        string `json:"type,omitempty"`
	Excerpt     string `json:"excerpt,omitempty"`
	Size        string `json:"size,omitempty"`
}

func (c *Console) tailPage(r *request) (*page, error) {
	return formPage(r, "tail", "Tail", nil), nil
}

// streamTail answers a POST, because a tail adds a temporary subscription to the store.
func (c *Console) streamTail(w http.ResponseWriter, hr *http.Request) {
	r, err := newRequest(hr.Context(), hr)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	select {
	case c.tails <- struct{}{}:
		defer func() { <-c.tails }()
	default:
		http.Error(w, fmt.Sprintf("%d tails are running; stop one first", maxTails), http.StatusTooManyRequests)
		return
	}
	ended := make(chan struct{})
	stop := c.work.start(func(ctx context.Context) {
		defer close(ended)
		c.tail(ctx, w, r)
	})
	defer context.AfterFunc(hr.Context(), stop)()
	<-ended
}

func (c *Console) openTail(ctx context.Context, r *request) (*framework.Receiver, error) {
	from, err := r.destination("from")
	if err != nil {
		return nil, badInput(err)
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return c.admin.Tail(ctx, from, r.param("selector"))
}

func (c *Console) tail(ctx context.Context, w http.ResponseWriter, r *request) {
	receiver, err := c.openTail(ctx, r)
	if err != nil {
		http.Error(w, err.Error(), refusalOf(err).Status)
		return
	}
	defer receiver.Close()
	w.Header().Set("Content-Type", "application/x-ndjson")
	w.Header().Set("X-Accel-Buffering", "no")
	control, encoder := http.NewResponseController(w), json.NewEncoder(w)
	write := func(lines ...tailLine) error {
		_ = control.SetWriteDeadline(time.Now().Add(storeTimeout)) // not every server has deadlines
		defer func() { _ = control.SetWriteDeadline(time.Time{}) }()
		for _, line := range lines {
			if err := encoder.Encode(line); err != nil {
				return err
			}
		}
		return control.Flush()
	}
	ctx, cancel := context.WithTimeout(ctx, maxTailTime)
	defer cancel()
	err = write(tailLine{Note: "Listening"})
	for seen := 0; err == nil && seen < maxTailMessages; {
		var lines []tailLine
		if lines, err = c.nextLines(ctx, receiver, min(tailBatch, maxTailMessages-seen)); err == nil {
			seen, err = seen+len(lines), write(lines...)
		}
	}
	note := "Stopped after " + plural(maxTailMessages, "message") + ", to spare the store."
	if ctx.Err() == context.DeadlineExceeded {
		note = "Stopped after " + span(maxTailTime) + ", to spare the store."
	} else if err != nil {
		note = "Stopped: " + err.Error()
	}
	_ = write(tailLine{Note: note}) // the reader may have left
}

func (c *Console) nextLines(ctx context.Context, receiver *framework.Receiver, limit int) (lines []tailLine, err error) {
	deliveries, err := receiver.ReceiveBatch(ctx, limit)
	if err != nil {
		return nil, err
	}
	err = c.app.Transact(ctx, func(tx *framework.Tx) error {
		for _, d := range deliveries {
			tx.Ack(d)
			lines = append(lines, tailLine{
				ID: d.ID, At: d.SentAt.UTC().Format("15:04:05.000"), Destination: d.Destination.String(),
				Type: clip(excerptLength, d.Type), Excerpt: excerpt(d.Body), Size: size(len(d.Body)),
			})
		}
		return nil
	})
	return lines, err
}
