package framework

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/consuming"
	"github.com/onmessage/onmessage/framework/internal/sending"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Tx collects the sends and acknowledgements of one Transact.
type Tx struct {
	app *App
	ctx context.Context

	mu    sync.Mutex
	sends []*commit.Outgoing
	size  commit.BatchSize
	acks  []*consuming.Delivery
	// err is the first failed Send. It fails the whole, even if fn passes over it.
	err   error
	ended bool
}

var errTxEnded = errors.New("the transaction has ended")

// Transact stores all that fn sends and acknowledges if fn returns nil, and otherwise none of it. It covers this
// store only. Its sends wait for room as Send does, unless it also acknowledges.
// If a delivery has moved on, it returns ErrMovedOn, and hands back the others.
func (a *App) Transact(ctx context.Context, fn func(tx *Tx) error) error {
	if err := a.client.About.Require(transports.Transactions); err != nil {
		return err
	}
	tx := &Tx{app: a, ctx: ctx}
	err := fn(tx)
	tx.mu.Lock()
	tx.ended = true
	tx.mu.Unlock()
	switch {
	case err != nil:
		return err
	case tx.err != nil:
		return tx.err
	case len(tx.acks) > 0:
		if err = a.readyToSend(ctx); err == nil {
			err = a.consumers.CommitWithAcks(ctx, tx.acks, tx.sends)
		}
	case len(tx.sends) > 0:
		for _, o := range tx.sends {
			o.Via = tx.sends[0].Target.Destination
		}
		err = a.deliver(ctx, sending.RequestOf(tx.sends))
	}
	if err != nil {
		return fmt.Errorf("transact: %w", err)
	}
	a.commits.AwaitForwarded(ctx, tx.sends)
	return nil
}

// Send adds a message, which is copied at once. If its DedupKey or UniqueKey turns out to repeat, nothing is stored under the id.
func (tx *Tx) Send(to message.Destination, m *message.Message) (id string, err error) {
	a, o := tx.app, new(commit.Outgoing)
	if err = to.Validate(); err == nil {
		ctx, op := a.client.Telemetry.StartSend(tx.ctx, to, 1)
		extras := a.envelopeFor(ctx)
		if err = commit.SendError(to, a.commits.Encode(o, to, m, extras, true)); err == nil {
			op.SetID(o.ID())
		}
		op.End(ctx, err)
	}
	tx.mu.Lock()
	defer tx.mu.Unlock()
	if tx.ended {
		return "", errTxEnded
	}
	if err == nil {
		tx.size.AddSend(o, 1)
		err = tx.size.Check()
	}
	if err != nil {
		tx.err = errors.Join(tx.err, err)
		return "", err
	}
	tx.sends = append(tx.sends, o)
	return o.ID(), nil
}

// Ack adds the acknowledgement of a message from one of this App's receivers.
func (tx *Tx) Ack(d *Delivery) {
	tx.mu.Lock()
	defer tx.mu.Unlock()
	switch {
	case tx.ended:
	case d == nil || !tx.app.consumers.Owns(d.held):
		tx.err = errors.Join(tx.err, errors.New("transact: Ack needs a Delivery from a Receiver of the same App"))
	default:
		tx.acks = append(tx.acks, d.held)
	}
}
