package httpapi

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/internal/httpmessage"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const (
	// storePatience is how long a call waits for the store: below the timeouts of common clients, so that they get the
	// 503. A send has a second more for each MiB.
	storePatience = 5 * time.Second
	// roomPatience lets a burst through a queue that is being worked, and tells the sender to a stuck one at once.
	roomPatience = 250 * time.Millisecond
)

// to makes the endpoint of a path that ends in the name of a queue or a topic.
func to(kind func(name string) message.Destination, send func(http.ResponseWriter, *http.Request, message.Destination) *problem) endpoint {
	return func(w http.ResponseWriter, r *http.Request, name string) *problem {
		destination := kind(name)
		if err := destination.Validate(); err != nil {
			return badInput(err)
		}
		return send(w, r, destination)
	}
}

func (a *API) readerOf(r *http.Request) httpmessage.Reader {
	return httpmessage.Reader{Header: r.Header, Dedup: a.store.Features.Has(transports.Dedup)}
}

// readMessage gives a message whose body may lie in buffer.
func (a *API) readMessage(buffer *bytes.Buffer, w http.ResponseWriter, r *http.Request) (*message.Message, *problem) {
	reader := a.readerOf(r)
	if p := readBody(buffer, w, r, reader.MaxBytes()); p != nil {
		return nil, p
	}
	m, err := reader.One(buffer.Bytes(), time.Now())
	if err != nil {
		return nil, badInput(err)
	}
	return m, nil
}

func (a *API) sendOne(w http.ResponseWriter, r *http.Request, to message.Destination) *problem {
	buffer := newBuffer()
	defer recycle(buffer)
	m, p := a.readMessage(buffer, w, r)
	if p != nil {
		return p
	}
	sent, p := a.send(r, to, []*message.Message{m}, buffer.Len())
	if p == nil {
		writeJSON(w, http.StatusCreated, report.SentOf(sent[0], to, 0))
	} else if sent != nil {
		p.ID = sent[0].ID
	}
	return p
}

// sentBatch has the messages of a batch, in its order.
type sentBatch struct {
	Messages []report.Sent `json:"messages"`
}

func (a *API) sendBatch(w http.ResponseWriter, r *http.Request, to message.Destination) *problem {
	var buffer bytes.Buffer
	if p := readBody(&buffer, w, r, httpmessage.MaxJSONBytes); p != nil {
		return p
	}
	ms, err := a.readerOf(r).Batch(buffer.Bytes(), time.Now())
	if err != nil {
		return badInput(err)
	}
	sent, p := a.send(r, to, ms, buffer.Len())
	if p != nil {
		for _, one := range sent {
			p.IDs = append(p.IDs, one.ID)
		}
		return p
	}
	batch := sentBatch{make([]report.Sent, len(sent))}
	for i, one := range sent {
		batch.Messages[i] = report.SentOf(one, to, 0)
	}
	writeJSON(w, http.StatusCreated, batch)
	return nil
}

// send gives the ids with a problem too, if the store did not answer. It goes on if the caller leaves, who may only
// have closed its half of the connection.
func (a *API) send(r *http.Request, to message.Destination, ms []*message.Message, size int) ([]framework.Sent, *problem) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), storePatience+time.Duration(size>>20)*time.Second)
	defer cancel()
	sent, err := a.app.SendAndReport(sendContext(ctx, r, ms), to, ms...)
	if err != nil {
		return sent, a.sendFailure(err, to, ms)
	}
	return sent, nil
}

func sendContext(ctx context.Context, r *http.Request, ms []*message.Message) context.Context {
	return wait.ForRoomAtMost(httpmessage.ReadTrace(ctx, r.Header, ms), roomPatience)
}

// sendFailure says "not stored" only where that is certain.
func (a *API) sendFailure(err error, to message.Destination, ms []*message.Message) *problem {
	for _, m := range ms {
		if _, unfit := envelope.AppendHead(nil, to, m, envelope.Extras{}); unfit != nil {
			return badInput(err)
		}
	}
	p := failure(err)
	_, partial := errors.AsType[*transports.PartialError](err)
	inSteps := !a.store.Features.Has(transports.Transactions) && (len(ms) > 1 || to.IsTopic())
	if errors.Is(err, framework.ErrUnconfirmed) || p.Status == http.StatusInternalServerError ||
		inSteps && (partial || errors.Is(err, framework.ErrFull)) {
		p.Stored = maybeStored
	}
	return p
}
