package transporttest_test

import (
	"context"
	"errors"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
	"github.com/onmessage/onmessage/transports/transporttest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// plain is a store with no Features. It refuses whatever would need one, and fetches one message at a time.
type plain struct {
	transports.Transport
	queues func(context.Context) ([]transports.Queue, error)
}

func (p plain) Describe() transports.Description {
	d := p.Transport.Describe()
	d.Features = 0
	return d
}

func (p plain) Commit(ctx context.Context, b *transports.Batch) (transports.Result, error) {
	queues, err := p.queues(ctx)
	if err != nil {
		return transports.Result{}, err
	}
	routed := transports.Batch{Settles: b.Settles}
	unsupported := len(b.Guards)+len(b.Puts)+len(b.Notes) > 0
	for _, a := range b.Appends {
		unsupported = unsupported || len(a.Queues) != 1 || a.DedupKeys != nil
		for _, e := range a.Entries {
			unsupported = unsupported || e.Key != "" || e.Due != 0 || e.Expires != 0 || e.Priority != 0
		}
		if to := a.Queues[0].Destination; to.IsTopic() {
			a.Queues = nil
			for _, q := range queues {
				if q.Destination == to {
					a.Queues = append(a.Queues, q)
				}
			}
		}
		routed.Appends = append(routed.Appends, a)
	}
	if unsupported {
		return transports.Result{}, errors.ErrUnsupported
	}
	return p.Transport.Commit(ctx, &routed)
}

func (p plain) Heartbeat(context.Context, []transports.Beat) ([]transports.Pulse, error) {
	return nil, errors.ErrUnsupported
}

func (p plain) Join(ctx context.Context, m transports.Member) (transports.Consumer, error) {
	c, err := p.Transport.Join(ctx, m)
	return plainConsumer{c}, err
}

type plainConsumer struct{ transports.Consumer }

func (c plainConsumer) Fetch(ctx context.Context, _ transports.FetchRequest) (transports.Fetched, error) {
	return c.Consumer.Fetch(ctx, transports.FetchRequest{Max: 1})
}

func (c plainConsumer) Scan(context.Context, int8, int) (transports.Fetched, error) {
	return transports.Fetched{}, errors.ErrUnsupported
}

func TestTheBaseChecksNeedNoFeatures(t *testing.T) {
	url := "sqlite:" + filepath.Join(t.TempDir(), "store.db")
	transporttest.Run(t, func(t *testing.T, namespace string) transports.Transport {
		store, err := sqlite.Open(t.Context(), url, sqlite.WithNamespace(namespace))
		require.NoError(t, err)
		return plain{store, store.Queues}
	})
}
