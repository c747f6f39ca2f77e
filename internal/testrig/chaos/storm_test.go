package chaos

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
)

// storm drives a pipeline through random faults, in rounds. After each round it lets the queues empty, audits the
// ledger and takes a census.
type storm struct {
	*world
	random *rand.Rand
	faults map[string]func()
	allow  allowance
	// The first worker is never killed, so whatever it leaks adds up.
	workers []*process
	// masters gives the servers that hold the keys now. It is nil for SQLite.
	masters    func() []*testserver.Redis
	struck     map[string]int
	deck       []string
	timetables map[string]*timetable
}

var stormQueues = []message.Destination{plainQueue, keyedQueue, tenantQueue}

// stormLease is short in the long run too, so that leases run out often.
const stormLease = time.Second

func TestAStormOfRandomFaultsLosesDoublesReordersAndLeaksNothing(t *testing.T) {
	if !long {
		t.Parallel() // the long one has the machine to itself, and leaves it quiet for the tests that measure time
	}
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("ONMESSAGE_CHAOS_SEED"), "1"), 10, 64)
	require.NoError(t, err, "ONMESSAGE_CHAOS_SEED")
	for _, c := range []struct {
		name    string
		prepare func(*testing.T) *storm
		workers int
		// The long run's faults in each of its rounds, and jobs for each fault. In all: 240 faults, over a million jobs.
		faults, jobs int
	}{
		{"redis", redisStorm, 3, 21, 6000},
		{"sentinel", sentinelStorm, 3, 8, 4500},
		{"cluster", clusterStorm, 3, 9, 4000},
		{"sqlite", sqliteStorm, 7, 10, 2100},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s, rounds := c.prepare(t), 5
			if !long {
				rounds, c.faults, c.jobs = 2, 3, 400
			}
			s.random, s.lease, s.struck = rand.New(rand.NewPCG(seed, 0)), stormLease, map[string]int{}
			for range c.workers {
				s.workers = append(s.workers, s.launchWorker(settings{Inputs: stormQueues}))
			}
			started := time.Now()
			s.run(rounds, c.faults, c.jobs)
			t.Logf("seed %d: %d messages, %d faults, %d repeated runs, %d sends that failed, in %v; faults: %v", seed,
				len(s.ledger.outputs), rounds*c.faults, s.ledger.repeats(), s.sender.count(unsure), time.Since(started).Round(time.Second), s.struck)
		})
	}
}

func (s *storm) run(rounds, faults, jobs int) {
	var first census
	for round := range rounds {
		s.withSchedules(func() {
			for range faults {
				s.underLoad(jobs, s.random.Float64()/2, s.nextFault(),
					load{To: tenantQueue, Count: jobs / 4, Batch: 1 + jobs/200, Varied: true},
					load{To: plainQueue, Count: jobs / 2, Batch: 50, Varied: true}, // which Redis keeps in packs
					load{To: plainQueue, Count: jobs / 4, Batch: 8, Varied: true, Grouped: true})
			}
		})
		s.awaitIdle()
		s.collect()
		s.auditTicks()
		if s.audit(s.allow); s.t.Failed() {
			s.t.FailNow()
		}
		if round == 0 {
			first = s.census()
		}
		var now census
		s.await(func() bool {
			if now = s.census(); !now.within(first) {
				s.t.Logf("waiting for %+v to come down to %+v", now, first)
				time.Sleep(5 * stormLease)
			}
			return now.within(first)
		}, "what the faults left behind to go")
		s.t.Logf("round %d: %+v", round+1, now)
	}
	s.check(s.allow)
	assert.Zero(s.t, s.sender.count(refused))
	s.auditTicks()
	for _, q := range stormQueues {
		assert.Empty(s.t, s.deadLetters(q))
	}
	assert.True(s.t, slices.ContainsFunc(s.processes, func(p *process) bool { return p.count(resultsRead) > 0 }), "no Then read its results")
	for _, p := range s.processes {
		assert.Empty(s.t, p.logged("database is locked"))
	}
}

// nextFault deals from a shuffled deck, so that every kind comes up.
func (s *storm) nextFault() func() {
	if len(s.deck) == 0 {
		s.deck = slices.Sorted(maps.Keys(s.faults))
		s.random.Shuffle(len(s.deck), func(i, j int) { s.deck[i], s.deck[j] = s.deck[j], s.deck[i] })
	}
	name := s.deck[0]
	s.deck = s.deck[1:]
	s.struck[name]++
	return s.faults[name]
}

// linger lets a fault last for up to two and a half leases.
func (s *storm) linger() { time.Sleep(time.Duration(s.random.Int64N(int64(stormLease * 5 / 2)))) }

func (s *storm) replaceAWorker(end func(*process)) {
	i := 1 + s.random.IntN(len(s.workers)-1)
	s.workers[i].await(ready, 1)
	end(s.workers[i])
	s.workers[i] = s.launchWorker(settings{Inputs: stormQueues})
}

func (s *storm) freeze(p *process) {
	p.freeze()
	s.linger()
	p.thaw()
}

// newStorm has the faults of processes, which every store meets.
func newStorm(w *world) *storm {
	s := &storm{world: w, timetables: map[string]*timetable{}}
	s.faults = map[string]func(){
		"kill worker":   func() { s.replaceAWorker((*process).kill) },
		"rushed stop":   func() { s.replaceAWorker(func(p *process) { p.stop(time.Millisecond) }) },
		"freeze worker": func() { s.freeze(s.workers[s.random.IntN(len(s.workers))]) },
		"freeze sender": func() { s.freeze(s.sender) },
	}
	return s
}

func sqliteStorm(t *testing.T) *storm {
	s := newStorm(newWorld(t, sqliteURL(t)))
	s.faults["lock file"] = func() {
		defer s.lockSQLite()()
		s.linger()
	}
	return s
}

func (s *storm) addServerFaults(masters func() []*testserver.Redis) {
	s.masters = masters
	pick := func() *testserver.Redis {
		all := masters()
		return all[s.random.IntN(len(all))]
	}
	s.faults["flush scripts"] = func() { require.NoError(s.t, pick().Client().ScriptFlush(s.t.Context()).Err()) }
	s.faults["kill clients"] = func() {
		client := pick().Client()
		for _, kind := range []string{"normal", "pubsub"} {
			require.NoError(s.t, client.ClientKillByFilter(s.t.Context(), "TYPE", kind).Err())
		}
	}
}

func redisStorm(t *testing.T) *storm {
	w, server := redisWorld(t)
	proxy, s := testserver.StartProxy(t, server.Addr), newStorm(w)
	w.url = "redis://" + proxy.Addr
	s.addServerFaults(func() []*testserver.Redis { return []*testserver.Redis{server} })
	outage := func(begin, end func()) func() {
		return func() {
			begin()
			s.linger()
			end()
		}
	}
	s.faults["restart server"] = outage(server.Kill, server.Restart)
	s.faults["freeze server"] = outage(server.Freeze, server.Thaw)
	s.faults["stall connections"] = outage(proxy.Stall, proxy.Resume)
	s.faults["reset connections"] = proxy.ResetConnections
	s.faults["drop reply"] = func() {
		before := proxy.DroppedReplies()
		proxy.DropReplyTo("EVALSHA")
		s.await(func() bool { return proxy.DroppedReplies() > before }, "a reply to drop")
	}
	return s
}

func sentinelStorm(t *testing.T) *storm {
	sentinel := testserver.StartSentinel(t)
	s := newStorm(newWorld(t, sentinel.URL()+oneReplica))
	s.addServerFaults(func() []*testserver.Redis { return []*testserver.Redis{sentinel.Master()} })
	s.allow, s.faults["failover"] = afterFailover, sentinel.Failover
	return s
}

func clusterStorm(t *testing.T) *storm {
	w, cluster := clusterWorld(t, 1, oneReplica)
	s := newStorm(w)
	var keys []string
	for _, d := range append(stormQueues, outputQueue, tickQueue, message.Queue("onmessage-schedules")) {
		keys = append(keys, keyOf(d, ""))
	}
	s.addServerFaults(func() (masters []*testserver.Redis) {
		for _, key := range keys {
			if master := cluster.MasterOf(key); !slices.Contains(masters, master) {
				masters = append(masters, master)
			}
		}
		return masters
	})
	s.allow = afterFailover
	s.faults["failover"] = func() { cluster.Failover(keys[s.random.IntN(len(keys))]) }
	s.faults["planned failover"] = func() { cluster.Switchover(keys[s.random.IntN(len(keys))]) }
	s.faults["move slot"] = func() { cluster.MoveSlot(keys[s.random.IntN(len(keys))]) }
	return s
}
