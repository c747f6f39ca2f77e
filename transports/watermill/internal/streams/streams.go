// Package streams is the back end for the Redis streams of watermill-redisstream programs.
//
// Entries are written and read by that library's marshaller, and its consumer groups are shared. The commands are
// issued here, to read and acknowledge many entries at once, to keep a long handler's claim alive, and to carry on
// after an entry that cannot be decoded or a group that has vanished.
package streams

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"

	"github.com/ThreeDotsLabs/watermill-redisstream/pkg/redisstream"
	wm "github.com/ThreeDotsLabs/watermill/message"
	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/watermill/internal/core"
)

// maxReaders is the most blocking reads at once. Each binding has one.
const maxReaders = 4096

var marshaller redisstream.DefaultMarshallerUnmarshaller

// Backend is a core.Backend.
type Backend struct {
	// readers has the blocking reads, so that they cannot use up the connections of client.
	client, readers *redis.Client

	log *slog.Logger
}

// Open connects to a redis:// or rediss:// URL, with one try.
func Open(ctx context.Context, url string, log *slog.Logger) (*Backend, error) {
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, errors.New("the URL is not of the form watermill+redis://USER:PASSWORD@HOST:PORT/DB, or has an unknown parameter")
	}
	options.MaxRetries, options.DialerRetries, options.ContextTimeoutEnabled = -1, 1, true
	forReading := *options
	forReading.PoolSize = maxReaders
	b := &Backend{client: redis.NewClient(options), readers: redis.NewClient(&forReading), log: log}
	if err := b.Ping(ctx); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

func classify(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, redis.ErrClosed):
		return transports.ErrClosed
	case redis.HasErrorPrefix(err, "OOM"):
		return fmt.Errorf("%w: %w", transports.ErrFull, err)
	case core.IsNetworkError(err), errors.Is(err, redis.ErrPoolTimeout), slices.ContainsFunc(passingReplies, func(prefix string) bool {
		return redis.HasErrorPrefix(err, prefix)
	}):
		return core.Unreachable(err)
	}
	return err
}

var passingReplies = []string{"LOADING", "BUSY ", "READONLY", "MASTERDOWN", "max number of clients"}

// groupIsGone reports whether a flush or an operator has taken the stream or its group.
func groupIsGone(err error) bool {
	return redis.HasErrorPrefix(err, "NOGROUP") || redis.HasErrorPrefix(err, "UNBLOCKED")
}

// Ping implements core.Backend.
func (b *Backend) Ping(ctx context.Context) error { return classify(b.client.Ping(ctx).Err()) }

// Declare makes the consumer group, which starts at the stream's first entry as watermill-redisstream's do.
func (b *Backend) Declare(ctx context.Context, p core.Place) error {
	if p.Topic && p.Subscription == "" {
		return nil
	}
	return b.createGroup(ctx, p.Name, p.Group())
}

func (b *Backend) createGroup(ctx context.Context, stream, group string) error {
	err := b.client.XGroupCreateMkStream(ctx, stream, group, "0").Err()
	if err == nil || redis.HasErrorPrefix(err, "BUSYGROUP") {
		return nil
	}
	return fmt.Errorf("create group %q of stream %q: %w", group, stream, classify(err))
}

// Publish adds all of messages or none.
func (b *Backend) Publish(ctx context.Context, p core.Place, messages []*wm.Message) error {
	if len(messages) == 1 {
		return classify(add(ctx, b.client, p.Name, messages[0]))
	}
	return b.transact(ctx, func(pipe redis.Pipeliner) error {
		for _, w := range messages {
			if err := add(ctx, pipe, p.Name, w); err != nil {
				return err
			}
		}
		return nil
	})
}

// transact gives the reason why a command was refused, in place of EXEC's summary.
func (b *Backend) transact(ctx context.Context, queue func(redis.Pipeliner) error) error {
	commands, err := b.client.TxPipelined(ctx, queue)
	for _, command := range commands {
		if refusal := command.Err(); refusal != nil && !redis.HasErrorPrefix(refusal, "EXECABORT") {
			return classify(refusal)
		}
	}
	return classify(err)
}

func add(ctx context.Context, to redis.Cmdable, stream string, w *wm.Message) error {
	values, err := marshaller.Marshal(stream, w)
	if err != nil {
		return err
	}
	return to.XAdd(ctx, &redis.XAddArgs{Stream: stream, Values: values}).Err()
}

// Room implements core.Backend.
func (b *Backend) Room(wm.Metadata) int { return core.NoLimit }

// Close implements core.Backend.
func (b *Backend) Close() error { return errors.Join(b.client.Close(), b.readers.Close()) }
