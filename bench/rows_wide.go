package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

func wideSections() []section {
	return []section{
		{title: "Body sizes", rounds: 1, rows: bodyRows()},
		{title: "Handlers and concurrency", rounds: 1, rows: handlerRows()},
		{title: "Processes, bindings, subscriptions and keys", rounds: 1, rows: spreadRows()},
		{title: "Networks and servers", rounds: 1, rows: serverRows(),
			note: "The delay is added to each round trip by a proxy."},
		{title: "Failures, backlogs and scripts", rounds: 1, rows: strainRows(),
			note: "SLOWLOG counts the time for which Redis was kept off the CPU too."},
		scheduleSection(),
		{title: "Features on SQLite", rounds: 1, rows: sqliteRows()},
	}
}

func bodyRows() (rows []row) {
	for _, size := range []int{16, 4 << 10, 64 << 10, 1 << 20, 16 << 20} {
		var drainGoals, sendGoals []goal
		switch peer := watermillRedis.name; {
		case size == 4<<10:
			drainGoals, sendGoals = []goal{atLeast(2.5, rate, peer)}, []goal{atLeast(1, rate, peer)}
		case size > 4<<10:
			drainGoals, sendGoals = []goal{atLeast(1, rate, peer)}, []goal{atLeast(0.75, rate, peer)}
		}
		name, load, entrants := humanize.IBytes(uint64(size)), workload{body: size}, enter(onRedis, onSQLite, watermillRedis)
		rows = append(rows,
			rateRow(name+" bodies, drain", drain, load).among(entrants, drainGoals...),
			rateRow(name+" bodies, send", send, load).among(entrants, sendGoals...))
	}
	return rows
}

func handlerRows() []row {
	sleeping := func(name string, workers, messages int, times ...time.Duration) row {
		return row{
			name: fmt.Sprintf("%s handlers, concurrency %s", name, count(workers)), scenario: occupancy,
			load:    workload{messages: messages, fixed: true, workers: workers, handlerTimes: times},
			metrics: []metric{poolUse}, entrants: enter(onRedis, onSQLite),
			goals: []goal{atLeast(95, poolUse, ""), atLeast(95, poolUse, "").forEntrant(onSQLite.name)},
		}
	}
	const short, long = time.Millisecond, 100 * time.Millisecond
	rows := []row{
		sleeping("1 ms", 1, 1000, short),
		sleeping("1 ms", 64, 50_000, short),
		sleeping("100 ms", 64, 700, long),
		sleeping("100 ms", 1000, 15_000, long),
		sleeping("1 s", 10_000, 40_000, time.Second),
		sleeping("mixed 0, 1 and 100 ms", 64, 6000, 0, short, 0, short, 0, short, 0, short, 0, long),
	}
	for _, workers := range []int{1, 8, 1000, 10_000} {
		rows = append(rows, rateRow("empty handlers, concurrency "+count(workers), drain, workload{workers: workers}))
	}
	return rows
}

func spreadRows() (rows []row) {
	for _, n := range []int{1, 2, 4, 8} {
		rows = append(rows, rateRow(fmt.Sprintf("worker processes: %d", n), drainInProcesses, workload{messages: 20_000, processes: n}))
	}
	for _, n := range []int{1, 10, 100, 1000} {
		rows = append(rows, rateRow("bindings: "+count(n), drain, workload{messages: max(20_000, 100*n), bindings: n, workers: 16}))
	}
	for _, n := range []int{1, 10, 100, 1000} {
		r := fanOut(n, 1).among(enter(onRedis))
		r.name, r.load.workers, r.load.messages = "subscriptions: "+count(n), 16, 100_000/n
		rows = append(rows, r)
	}
	for _, n := range []int{1, 100, 10_000, 1_000_000} {
		rows = append(rows, rateRow("keys: "+count(n), drain, workload{messages: max(1000, n), keys: n}))
	}
	return rows
}

func serverRows() (rows []row) {
	for _, s := range []struct {
		name string
		load workload
	}{
		{"1 ms of network delay", workload{server: serverOptions{proxy: true, roundTrip: time.Millisecond}}},
		{"AOF everysec", workload{server: serverOptions{appendFsync: "everysec"}}},
		{"AOF always", workload{server: serverOptions{appendFsync: "always"}}},
		{"three-shard Cluster, 6 queues", workload{server: serverOptions{shards: 3}, messages: 30_000, bindings: 6, workers: 11}},
	} {
		rows = append(rows,
			rateRow(s.name+", drain", drain, s.load).among(enter(onRedis, watermillRedis)),
			rateRow(s.name+", send", send, s.load).among(enter(onRedis, watermillRedis)))
	}
	return rows
}

func strainRows() []row {
	const smaller = "1 million"
	backlog := rateRow("backlog of 10 million, drain", drain, workload{messages: 10_000_000, fixed: true}).among(
		append(enter(onRedis), entrant{label: smaller, system: onRedis, adjust: func(w *workload) { w.messages = 1_000_000 }}),
		atLeast(0.9, rate, smaller))
	backlog.once = true
	script := func(name string, scenario scenario, load workload) row {
		load.fixed, load.server.slowLog = true, true
		return row{name: "SLOWLOG, " + name, scenario: scenario, load: load, metrics: []metric{longestScript},
			entrants: enter(onRedis), goals: []goal{atMost(10, longestScript, "")}}
	}
	return []row{
		rateRow("half fail once, drain", drain, workload{halfFail: true}).among(enter(onRedis, onSQLite)),
		backlog,
		script("send and handle", flow, workload{messages: 100_000}),
		script("drain", drain, workload{messages: 200_000}),
		script("10,000 keys", drain, workload{messages: 100_000, keys: 10_000}),
		script("ten priorities", drain, workload{messages: 100_000, priorities: 10}),
		script("half fail once", drain, workload{messages: 50_000, halfFail: true}),
		script("a stage", drain, workload{messages: 100_000, forwardTo: "next"}),
		script("fan-out to 100", flow, workload{messages: 1000, topic: true, bindings: 100, workers: 2}),
		script("1 MiB bodies", flow, workload{messages: 200, body: 1 << 20}),
	}
}

// sqliteRows are the feature rows again. Tracing is the same on any store, and so is left out.
func sqliteRows() (rows []row) {
	for _, r := range featureRows() {
		if r.load.traced {
			continue
		}
		r.name = "SQLite: " + r.name
		absolute := slices.DeleteFunc(r.goals, func(g goal) bool { return g.beside != "" })
		rows = append(rows, r.among(enter(onSQLite), absolute...))
	}
	return rows
}
