// Package client holds what all parts of an App share.
package client

import (
	"crypto/rand"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework/internal/presence"
	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/transports"
)

// Client is what every part of an App shares: its store, its name there, its settings, and its logs.
type Client struct {
	Store     transports.Transport
	About     transports.Description
	Inspector transports.Inspector // nil if the store has none
	Router    *routing.Router

	Lease, DedupWindow, ResultTTL time.Duration
	JournalBytes                  int64

	Log       *slog.Logger
	Warnings  *pacedLog
	Telemetry *telemetry.Telemetry
	// Worker names this App in the store. instance is its random part.
	Worker, Instance string

	// Shutdown ends these in turn, first to last.
	Fetching, Handling, Forwarding, Storing *Stage

	names  atomic.Uint64
	format storeFormat
}

// New leaves the settings and the telemetry to its caller.
func New(t transports.Transport, log *slog.Logger) *Client {
	c := &Client{
		Store: t, About: t.Describe(), Router: routing.NewRouter(t), Log: log, Warnings: &pacedLog{log: log},
		Instance: strings.ToLower(rand.Text()[:10]),
		Fetching: NewStage(), Handling: NewStage(), Forwarding: NewStage(), Storing: NewStage(),
	}
	c.Worker = fmt.Sprintf("%s:%d:%s", hostname(), os.Getpid(), c.Instance)
	if c.About.Features.Has(transports.Administration) {
		c.Inspector, _ = t.(transports.Inspector)
	}
	return c
}

func hostname() string {
	name, err := os.Hostname()
	if err != nil {
		return "unknown"
	}
	return name
}

// UniqueName gives a name that no App has used or will use.
func (c *Client) UniqueName() string {
	return c.Instance + "." + strconv.FormatUint(c.names.Add(1), 10)
}

// NewOwner gives a name for one membership of a queue.
func (c *Client) NewOwner() string {
	return c.Worker + presence.OwnerSeparator + strconv.FormatUint(c.names.Add(1), 10)
}

// UsesOutboxes is true of a store where one commit cannot reach every queue.
func (c *Client) UsesOutboxes() bool {
	return c.About.Sharded && c.About.Features.Has(transports.Transactions)
}

// SharesStoreWith reports whether a queue of one name is the same queue for both.
func (c *Client) SharesStoreWith(other *Client) bool {
	return c == other || !c.About.Private && c.About == other.About
}

// PerShard holds one value for each shard, or one for the whole store if that is not sharded.
type PerShard[T any] struct {
	whole  atomic.Pointer[T]
	values sync.Map
}

// Of gives a shard's value, and makes it at its first use.
func (p *PerShard[T]) Of(c *Client, shard transports.Shard, create func() *T) *T {
	if !c.About.Sharded {
		if p.whole.Load() == nil {
			p.whole.CompareAndSwap(nil, create())
		}
		return p.whole.Load()
	}
	value, ok := p.values.Load(shard)
	if !ok {
		value, _ = p.values.LoadOrStore(shard, create())
	}
	return value.(*T)
}
