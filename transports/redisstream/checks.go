package redisstream

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/transports"
)

const oldestMajor = 7

// checkServers refuses a server on which the promises cannot be kept, and names one that keeps nothing.
func (t *Transport) checkServers(ctx context.Context) error {
	findings, err := t.Diagnose(ctx)
	if err != nil {
		return err
	}
	for _, f := range findings {
		if f.Level == transports.Problem && f.Check != "memory" { // a full server must still be drained
			return fmt.Errorf("redis at %s is refused: %s. %s", t.address, f.Detail, f.Advice)
		}
	}
	clock, asked := timeCall(t.keys.format()), time.Now()
	format := &call{key: clock.key, args: []any{"GET", clock.key}}
	if err := t.repeatable(ctx, clock, format); err != nil {
		return err
	}
	t.readClock(clock, asked)
	if i := slices.IndexFunc(findings, func(f transports.Finding) bool { return f.Check == "persistence" && f.Level != transports.OK }); i >= 0 {
		t.log.Warn("redis runs without AOF, so its restart would lose messages; set appendonly yes", "address", t.address, "check", "persistence")
	}
	return t.checkFormat(format.reply.text())
}

// Diagnose checks each master's version, persistence, eviction policy, memory and replicas.
func (t *Transport) Diagnose(ctx context.Context) ([]transports.Finding, error) {
	var mu sync.Mutex
	var findings []transports.Finding
	examine := func(ctx context.Context, client *redis.Client) error {
		n, c := t.nodeOf(client), &call{args: []any{"INFO"}}
		if t.send(ctx, n, c); brokenConnection(c.err) {
			t.send(ctx, n, c)
		}
		if c.err != nil {
			return c.err
		}
		info := parseInfo(c.reply.text())
		t.countReplicas(n, info)
		mu.Lock()
		defer mu.Unlock()
		for _, f := range t.judge(info, n.replicas.Load()) {
			if t.cluster != nil {
				f.Detail = client.Options().Addr + ": " + f.Detail
			}
			findings = append(findings, f)
		}
		return nil
	}
	var err error
	if client, single := t.client.(*redis.Client); single {
		err = examine(ctx, client)
	} else {
		err = t.cluster.ForEachMaster(ctx, examine)
	}
	return findings, t.explain(ctx, err)
}

func (t *Transport) judge(info serverInfo, replicas int64) (findings []transports.Finding) {
	check := func(name string, bad bool, level transports.Level, detail, advice string) {
		if !bad {
			level, advice = transports.OK, ""
		}
		findings = append(findings, transports.Finding{Check: name, Level: level, Detail: detail, Advice: advice})
	}
	major, _, _ := strings.Cut(info["redis_version"], ".")
	number, _ := strconv.Atoi(major)
	product := "Redis " + info["redis_version"]
	if version := info["valkey_version"]; version != "" {
		product = "Valkey " + version
	}
	check("version", number < oldestMajor, transports.Problem, "the server is "+product, "Use Redis 7.0 or later, or Valkey.")
	switch mode := cmp.Or(info["redis_mode"], info["server_mode"]); {
	case mode == "cluster" && t.cluster == nil:
		check("mode", true, transports.Problem, "the server is a node of a cluster", "Use a redis+cluster:// URL.")
	case mode == "sentinel":
		check("mode", true, transports.Problem, "the server is a sentinel", "Use a redis+sentinel://HOST:PORT/MASTER URL.")
	}

	if info["aof_enabled"] == "1" {
		check("persistence", false, "", "AOF is on; a crash can lose the last 2 s unless appendfsync is always", "")
	} else {
		check("persistence", true, transports.Warning, "AOF is off, so a restart loses messages", "Set appendonly yes and appendfsync always.")
	}

	limit, _ := strconv.ParseInt(info["maxmemory"], 10, 64)
	used, _ := strconv.ParseInt(info["used_memory"], 10, 64)
	const fix = "Set maxmemory-policy noeviction."
	switch policy := info["maxmemory_policy"]; {
	case limit == 0:
		check("eviction", false, "", "there is no memory limit, so nothing is evicted", "")
	case strings.HasPrefix(policy, "allkeys-"):
		check("eviction", true, transports.Problem, "maxmemory-policy "+policy+" would evict whole queues at the memory limit", fix)
	case policy != "noeviction":
		check("eviction", true, transports.Warning, "maxmemory-policy "+policy+" keeps messages, but may evict dedup keys and journals", fix)
	default:
		check("eviction", false, "", "maxmemory-policy is noeviction", "")
	}
	if limit > 0 {
		level := map[bool]transports.Level{true: transports.Problem, false: transports.Warning}[used >= limit]
		check("memory", used > limit/10*8, level, info["used_memory_human"]+" of "+info["maxmemory_human"]+" is in use",
			"Sends fail at the limit. Drain the backlogs, drop dead letters, or raise maxmemory.")
	}
	check("replicas", replicas < int64(t.replicas), transports.Warning, fmt.Sprintf("%d online; a send waits for them all", replicas),
		fmt.Sprintf("Sends fail until %d are online, as the URL asks.", t.replicas))
	return findings
}
