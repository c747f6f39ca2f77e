package chaos

import (
	"context"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// census is what an idle pipeline holds on to.
type census struct {
	// Goroutines and Files are those of the sender and the worker that live through the storm. Files include connections.
	Goroutines, Files int
	// Servers is how many masters those hold a pool of connections for.
	Servers int
	// Keys counts those in the queues' shards, less the ones that expire by themselves.
	Keys int
	// Ghosts are the keys where Redis still lists a worker that has ended.
	Ghosts []string
}

// within allows for connections and the framework's own queues, which open on demand.
// The allowance does not grow with the number of faults.
func (c census) within(first census) bool {
	return c.Goroutines <= first.Goroutines+16 && c.Files <= first.Files+24+6*max(c.Servers-1, 0) && c.Keys <= first.Keys+10 && len(c.Ghosts) == 0
}

func (s *storm) census() (c census) {
	for _, p := range s.workers {
		p.await(ready, 1)
	}
	for _, p := range []*process{s.sender, s.workers[0]} {
		e := p.census()
		c.Goroutines, c.Files = c.Goroutines+e.Goroutines, c.Files+e.Files
	}
	if s.masters == nil {
		return c
	}
	ctx := s.t.Context()
	for _, master := range s.masters() {
		c.Servers++
		client := master.Client()
		keys, err := client.Keys(ctx, "*").Result()
		require.NoError(s.t, err)
		for _, key := range keys {
			if inPipeline(key) && client.PTTL(ctx, key).Val() == noExpiry {
				c.Keys++
			}
			for _, owner := range ownersIn(ctx, client, key) {
				if pidOf(owner) != s.sender.pid() && !slices.ContainsFunc(s.workers, func(p *process) bool { return p.pid() == pidOf(owner) }) {
					c.Ghosts = append(c.Ghosts, key)
				}
			}
		}
	}
	return c
}

func ownersIn(ctx context.Context, client *redis.Client, key string) (owners []string) {
	switch key[strings.LastIndexByte(key, '|')+1:] {
	case "members":
		return client.ZRange(ctx, key, 0, -1).Val()
	case "info":
		return client.HKeys(ctx, key).Val()
	case "holders":
		return client.SMembers(ctx, key).Val()
	case "stream":
		for _, consumer := range client.XInfoConsumers(ctx, key, groupName).Val() {
			owners = append(owners, consumer.Name)
		}
	}
	return owners
}

// noExpiry is PTTL's answer for a key that stays.
const noExpiry = -1

func inPipeline(key string) bool {
	for _, d := range append(stormQueues, outputQueue) {
		if shard, _, _ := strings.Cut(keyOf(d, ""), "}"); strings.HasPrefix(key, shard) {
			return true
		}
	}
	return false
}
