package core

import (
	"context"
	"maps"

	"github.com/onmessage/onmessage/transports"
)

type consumer struct {
	transport *Transport
	queue     transports.Queue
	shard     transports.Shard
	place     Place
	feed      Feed
	wake      Signal
	fetched   []transports.Stored
}

// holding is a fetched message that the back end has not been told the outcome of.
type holding struct {
	Arrival
	consumer *consumer
	receipt  transports.Receipt
	id       transports.ID
	state    []byte
	// kept says that state differs from what the back end has.
	kept bool
	// copied says that its retry or dead letter is stored, so that a repeated commit only acknowledges.
	copied bool
}

func (c *consumer) Fetch(ctx context.Context, req transports.FetchRequest) (transports.Fetched, error) {
	t := c.transport
	switch {
	case t.checkOpen() != nil:
		return transports.Fetched{}, transports.ErrClosed
	case req.Only != nil:
		return transports.Fetched{}, t.about.Require(transports.QueueSelectors)
	case req.MaxGroups != 0 || req.Rate != 0:
		return transports.Fetched{}, t.about.Require(transports.Limits)
	}
	arrivals, err := c.feed.Take(ctx, req.Max)
	if len(arrivals) == 0 {
		return transports.Fetched{}, err
	}
	clear(c.fetched)
	c.fetched = c.fetched[:0]
	holdings := make([]*holding, len(arrivals))
	for i := range arrivals {
		stored := c.decode(&arrivals[i])
		c.fetched = append(c.fetched, stored)
		holdings[i] = &holding{Arrival: arrivals[i], consumer: c, id: stored.ID, state: stored.State}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, h := range holdings {
		t.lastReceipt++
		h.receipt, t.held[t.lastReceipt] = t.lastReceipt, h
		c.fetched[i].Receipt, c.fetched[i].Position.Minor = h.receipt, uint64(h.receipt)
	}
	return transports.Fetched{Messages: c.fetched}, nil
}

func (c *consumer) Scan(context.Context, int8, int) (transports.Fetched, error) {
	return transports.Fetched{}, c.transport.about.Require(transports.QueueSelectors)
}

func (c *consumer) Wake() <-chan struct{} { return c.wake }

func (c *consumer) Close(ctx context.Context) error {
	t := c.transport
	t.mu.Lock()
	open := t.consumers[c]
	delete(t.consumers, c)
	maps.DeleteFunc(t.held, func(_ transports.Receipt, h *holding) bool { return h.consumer == c })
	t.mu.Unlock()
	if !open {
		return nil
	}
	c.wake.Raise()
	return c.feed.Close(ctx)
}
