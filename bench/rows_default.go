package main

import (
	"fmt"
	"time"
)

const headlineTitle = "Headline"

func defaultSections() []section {
	return []section{
		{title: headlineTitle, rounds: 5, rows: headlineRows(),
			note: "256-byte bodies, 64 workers, handlers that do nothing. Redis keeps nothing on disk; " +
				"JetStream is a work queue on file; sqlite (onmessage) and River sync every commit."},
		{title: "Headers", rounds: 3, rows: headerRows(), note: "The column plain is onmessage without the row's header."},
		{title: "Features", rounds: 3, rows: append(featureRows(), watermillRows()...),
			note: "The column plain is onmessage without the row's feature."},
		transactionSection(),
		tenantSection(),
		groupSection(),
		{title: "Resources", rounds: 1, rows: resourceRows()},
	}
}

func headlineRows() []row {
	all := enter(onRedis, onSQLite, watermillRedis, asynqRedis, jetStream, riverSQLite, bareLoop)
	return []row{
		{name: "drain", scenario: drain, metrics: []metric{rate}, entrants: all, goals: []goal{
			atLeast(18, rate, watermillRedis.name), atLeast(4, rate, jetStream.name),
			atLeast(1, rate, watermillRedis.name).forEntrant(onSQLite.name),
			atLeast(5, rate, riverSQLite.name).forEntrant(onSQLite.name),
		}},
		{name: "drain of what one sender sent", scenario: drain, load: workload{messages: 100_000, fixed: true, unpacked: true},
			metrics: []metric{rate}, entrants: enter(onRedis, watermillRedis, bareLoop), goals: []goal{atLeast(8, rate, watermillRedis.name)}},
		{name: "flow", scenario: flow, load: workload{messages: 1000}, metrics: []metric{rate}, entrants: all,
			goals: []goal{atLeast(7.5, rate, watermillRedis.name), atLeast(3, rate, jetStream.name)}},
		{name: "send, 64 goroutines", scenario: send, load: workload{messages: 1000}, metrics: []metric{rate}, entrants: all,
			goals: []goal{atLeast(3.6, rate, watermillRedis.name), atLeast(2, rate, jetStream.name)}},
		{name: "send, 1 goroutine", scenario: send, load: workload{messages: 500, senders: 1}, metrics: []metric{rate},
			entrants: all, goals: []goal{atLeast(0.78, rate, watermillRedis.name)}},
		{name: "send to handler", scenario: latency, load: workload{messages: 3000, fixed: true, pace: time.Millisecond},
			metrics: []metric{medianLatency, tailLatency}, entrants: all,
			goals: []goal{atMost(1.1, medianLatency, watermillRedis.name), atMost(1.2, tailLatency, watermillRedis.name)}},
	}
}

func headerRows() []row {
	beside := func(remove func(*workload)) []entrant { return append(besidePlain(remove), enter(watermillRedis)...) }
	rows := []row{
		rateRow("each with ExpiresAt, drain", drain, workload{expires: true}).
			among(besidePlain(func(w *workload) { w.expires = false }), atLeast(0.85, rate, plainLabel)),
		{name: "each with ExpiresAt, send to handler", scenario: latency, load: workload{messages: 2000, fixed: true, pace: time.Millisecond, expires: true},
			metrics: []metric{medianLatency}, entrants: besidePlain(func(w *workload) { w.expires = false }), goals: []goal{atMost(1.2, medianLatency, plainLabel)}},
	}
	for _, header := range []string{"priority", "key", "delay"} {
		rows = append(rows, rateRow("one in 500 with a "+header+", drain", drain, workload{rare: header}).
			among(besidePlain(func(w *workload) { w.rare = "" }), atLeast(0.85, rate, plainLabel)))
	}
	return append(rows,
		rateRow("three priorities, drain", drain, workload{priorities: 3}).
			among(beside(func(w *workload) { w.priorities = 0 }), atLeast(9, rate, watermillRedis.name)),
		rateRow("8,000 keys, drain", drain, workload{messages: 16_000, keys: 8000}).
			among(enter(onRedis, watermillRedis), atLeast(4, rate, watermillRedis.name)),
		rateRow("tracing at 1% sampling, drain", drain, workload{traced: true, sampling: 0.01}).
			among(beside(func(w *workload) { w.traced = false }), atLeast(9, rate, watermillRedis.name)),
	)
}

func fanOut(subscriptions, workers int, goals ...goal) row {
	return row{
		name: fmt.Sprintf("fan-out to %s", count(subscriptions)), scenario: flow,
		load:    workload{topic: true, bindings: subscriptions, workers: workers},
		metrics: []metric{deliveryRate}, entrants: enter(onRedis, watermillRedis), goals: goals,
	}
}

// rateRow measures onmessage alone.
func rateRow(name string, scenario scenario, load workload) row {
	return row{name: name, scenario: scenario, load: load, metrics: []metric{rate}, entrants: enter(onRedis)}
}

func (r row) among(entrants []entrant, goals ...goal) row {
	r.entrants, r.goals = entrants, goals
	return r
}

func featureRows() []row {
	besideWatermill := enter(onRedis, watermillRedis)
	return []row{
		fanOut(1, 64),
		fanOut(10, 16, atLeast(4, deliveryRate, watermillRedis.name)),
		fanOut(100, 2),
		rateRow("two selectors on a topic, send to handled", flow, workload{topic: true, selective: true, bindings: 2, workers: 32}),
		rateRow("two selectors on a queue, drain", drain, workload{selective: true, bindings: 2, workers: 32}),
		rateRow("ten priorities, drain", drain, workload{priorities: 10}),
		{name: "lateness of a delayed message", scenario: latency,
			load:    workload{messages: 100, fixed: true, pace: 10 * time.Millisecond, delay: 200 * time.Millisecond},
			metrics: []metric{medianLatency, tailLatency}, entrants: enter(onRedis), goals: []goal{atMost(100, tailLatency, "")}},
		rateRow("drain beside a million delayed", drain, workload{messages: 300_000, fixed: true, parked: 1_000_000}).
			among(besidePlain(func(w *workload) { w.parked = 0 }), atLeast(0.95, rate, plainLabel)),
		rateRow("request and reply, 1 caller", flow, workload{messages: 500, request: true, senders: 1}),
		rateRow("request and reply, 64 callers", flow, workload{request: true}),
		rateRow("a stage that acknowledges and sends", drain, workload{forwardTo: "next"}).
			among(besideWatermill, atLeast(5, rate, watermillRedis.name)),
		rateRow("four queues, send from 64 goroutines", send, workload{bindings: 4}).among(besidePlain(func(w *workload) { w.bindings = 1 })),
		rateRow("dedup, send from 64 goroutines", send, workload{dedup: true}).
			among(besidePlain(func(w *workload) { w.dedup = false }), atLeast(0.35, rate, plainLabel)),
		rateRow("batches of 100, drain", drain, workload{messages: 20_000, batch: 100, workers: 8}),
		{name: "GlobalConcurrency 32, two workers, 20 ms handlers", scenario: occupancy,
			load:    workload{messages: 1600, fixed: true, globalConcurrency: 32, handlerTimes: []time.Duration{20 * time.Millisecond}},
			metrics: []metric{poolUse, mostAtOnce}, entrants: enter(onRedis),
			goals: []goal{atLeast(90, poolUse, ""), atMost(32, mostAtOnce, "")}},
		{name: "RatePerSecond 2,000, two workers", scenario: occupancy,
			load:    workload{messages: 6000, fixed: true, ratePerSecond: 2000},
			metrics: []metric{limitUse}, entrants: enter(onRedis),
			goals: []goal{atLeast(90, limitUse, ""), atMost(105, limitUse, "")}},
		rateRow("tracing at 0% sampling, drain", drain, workload{traced: true}).
			among(besidePlain(func(w *workload) { w.traced = false })),
		rateRow("tracing at 100% sampling, drain", drain, workload{traced: true, sampling: 1}),
	}
}

func watermillRows() []row {
	return []row{
		rateRow("a Watermill Router on the bridge, drain", drain, workload{}).
			among(enter(routerOnBridge, routerOnWatermill), atLeast(3, rate, watermillRedis.name)),
		rateRow("the transport over watermill-redisstream, drain", drain, workload{}).
			among(enter(onmessageOverWatermill, watermillRedis), atLeast(0.9, rate, watermillRedis.name)),
	}
}

func resourceRows() []row {
	stored := func(name string, load workload, goals ...goal) row {
		load.fixed = true
		return row{name: name, scenario: redisMemory, load: load, metrics: []metric{storedBytes, leftAfter},
			entrants: enter(onRedis, watermillRedis), goals: append(goals, atMost(10, leftAfter, ""))}
	}
	resident := func(name string, load workload, goals ...goal) row {
		load.fixed, load.processes = true, 1
		return row{name: name, scenario: drainInProcesses, load: load, metrics: []metric{peakMemory},
			entrants: enter(onRedis), goals: goals}
	}
	return []row{
		stored("Redis memory, 200,000 on a queue", workload{messages: 200_000}, atMost(400, storedBytes, "")),
		stored("Redis memory, fan-out to 10, 256 B", workload{messages: 10_000, topic: true, bindings: 10, workers: 8},
			atMost(1.5, storedBytes, watermillRedis.name)),
		stored("Redis memory, fan-out to 10, 256 B from one sender", workload{messages: 10_000, topic: true, bindings: 10, workers: 8, unpacked: true},
			atMost(3, storedBytes, watermillRedis.name)),
		stored("Redis memory, fan-out to 10, 1 MiB", workload{messages: 100, body: 1 << 20, topic: true, bindings: 10, workers: 2},
			atMost(1.5*(1<<20), storedBytes, "")),
		resident("worker memory, 100,000 waiting", workload{messages: 100_000}, atMost(100, peakMemory, "")),
		resident("worker memory, 1,000,000 waiting", workload{messages: 1_000_000}, atMost(100, peakMemory, "")),
		resident("worker memory, 16 MiB bodies, 4 running", workload{messages: 48, body: 16 << 20, workers: 4,
			handlerTimes: []time.Duration{100 * time.Millisecond}}),
		{name: "an idle binding", scenario: idle, load: workload{messages: 1, fixed: true, server: serverOptions{proxy: true}},
			metrics: []metric{roundTrips}, entrants: enter(onRedis), goals: []goal{atMost(1, roundTrips, "")}},
		{name: "1,000 idle bindings", scenario: idle, load: workload{messages: 1000, fixed: true, bindings: 1000, workers: 16, server: serverOptions{proxy: true}},
			metrics: []metric{redisShare}, entrants: enter(onRedis), goals: []goal{atMost(2, redisShare, "")}},
		rateRow("1,000 bindings, drain", drain, workload{messages: 100_000, fixed: true, bindings: 1000, workers: 16}).
			among(enter(onRedis), atLeast(100_000, rate, "")),
	}
}
