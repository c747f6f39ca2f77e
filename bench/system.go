package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	"github.com/redis/go-redis/v9"
)

// system is something that carries messages.
type system struct {
	name   string
	title  string
	launch func(ctx context.Context, dir string, o serverOptions) (*site, error)
	// dial connects, and declares what the workload needs to keep its messages.
	dial func(ctx context.Context, at address, w workload) (client, error)
	// ours marks what -cpuprofile covers.
	ours bool
}

// client is a connection that follows one workload. A peer follows only the parts that its rows use.
type client interface {
	// send returns once the message is stored. It does not keep body.
	send(ctx context.Context, body []byte) error
	// consume starts the workers, which run until close.
	consume(ctx context.Context, handle handler) error
	// unfinished counts what the store has not yet seen acknowledged. It is asked once all has been handled.
	unfinished(ctx context.Context) (int64, error)
	close() error
}

// bulkSender is a client with a faster way to store a backlog.
type bulkSender interface {
	sendMany(ctx context.Context, bodies [][]byte) error
}

type handler func(binding int, body []byte) error

var (
	onRedis        = system{name: "onmessage", title: "onmessage, Redis", launch: launchRedis, dial: dialOnmessage, ours: true}
	onSQLite       = system{name: "sqlite", title: "onmessage, SQLite", launch: launchFile, dial: dialOnmessage, ours: true}
	watermillRedis = system{name: "watermill", title: "Watermill, Redis", launch: launchRedis, dial: dialWatermill}
	asynqRedis     = system{name: "asynq", title: "Asynq", launch: launchRedis, dial: dialAsynq}
	jetStream      = system{name: "jetstream", title: "NATS JetStream", launch: launchNATS, dial: dialJetStream}
	riverSQLite    = system{name: "river", title: "River, SQLite", launch: launchFile, dial: dialRiver}
	bareLoop       = system{name: "bare", title: "bare Redis loop", launch: launchRedis, dial: dialBare}
)

func systemNames() (names []string) {
	for _, s := range []system{onRedis, onSQLite, watermillRedis, asynqRedis, jetStream, riverSQLite, bareLoop} {
		names = append(names, s.name)
	}
	return names
}

// errorLog shows what goes wrong, and not the planned failures, which are warnings.
var errorLog = slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelError}))

// peerRedis never makes a peer wait for a connection, or time out on a large body and send it again.
func peerRedis(at address, w workload) redis.UniversalClient {
	connections := 3*w.workers*w.bindings + w.senders
	return redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: at.Hosts, PoolSize: connections, ReadTimeout: time.Minute, WriteTimeout: time.Minute,
	})
}
