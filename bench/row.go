package main

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// section is one table of the output.
type section struct {
	title  string
	note   string
	rounds int
	rows   []row
}

// row is one scenario under one workload, for several entrants.
type row struct {
	name     string
	scenario scenario
	load     workload
	metrics  []metric
	// entrants begin with the one that the others are compared to.
	entrants []entrant
	goals    []goal
	// once marks a row that takes too long to repeat.
	once bool
}

// entrant is a system in a row, perhaps with a workload of its own.
type entrant struct {
	label  string
	system system
	adjust func(*workload)
}

func enter(systems ...system) []entrant {
	entrants := make([]entrant, len(systems))
	for i, s := range systems {
		entrants[i] = entrant{label: s.name, system: s}
	}
	return entrants
}

const plainLabel = "plain"

// besidePlain enters onmessage twice: with the row's feature, and with what remove leaves of the workload.
func besidePlain(remove func(*workload)) []entrant {
	return append(enter(onRedis), entrant{label: plainLabel, system: onRedis, adjust: remove})
}

// workload says what is sent and how it is handled. Its zero value is the headline's.
type workload struct {
	// messages is the count to begin with. It grows until a measurement lasts long enough, unless it is fixed.
	messages int
	fixed    bool
	body     int
	senders  int
	// workers is the concurrency of each binding.
	workers int

	queue string
	// bindings are queues, or with topic subscriptions. Selective ones share a destination and split its messages.
	bindings  int
	topic     bool
	selective bool
	// forwardTo makes each handler send its message on to this queue.
	forwardTo string

	keys       int
	tenants    int
	priorities int
	// rare gives one message in 500 a low "priority", a "key" or a "delay".
	rare     string
	expires  bool
	dedup    bool
	delay    time.Duration
	request  bool
	batch    int
	traced   bool
	sampling float64

	// parts is the size of the groups that the messages are sent in. With results, each handler leaves its body as one.
	parts   int
	results bool

	globalConcurrency int
	ratePerSecond     float64

	// unpacked has one sender build the backlog, one message at a time.
	unpacked bool

	// pace is the pause between the sends whose latency is measured.
	pace time.Duration
	// handlerTimes are how long handlers sleep, in rotation.
	handlerTimes []time.Duration
	// halfFail makes every other message fail its first attempt.
	halfFail bool
	// parked is the count of delayed messages that lie in the queue throughout.
	parked    int
	processes int
	// scheduled has a schedule send each message. idleSchedules is a count of others, which are not due.
	scheduled     bool
	idleSchedules int

	server serverOptions
}

const (
	// maxMessages and maxBacklogBytes stop a workload's growth.
	maxMessages     = 2_000_000
	maxBacklogBytes = 1 << 30
)

func (w workload) withDefaults() workload {
	w.body = cmp.Or(w.body, 256)
	w.senders = cmp.Or(w.senders, 64)
	w.workers = cmp.Or(w.workers, 64)
	w.bindings = cmp.Or(w.bindings, 1)
	w.queue = cmp.Or(w.queue, "bench")
	w.messages = cmp.Or(w.messages, min(4000/w.copies(), (128<<20)/w.body))
	return w
}

// copies is how many bindings get each message.
func (w *workload) copies() int {
	if w.topic && !w.selective {
		return w.bindings
	}
	return 1
}

// destinations is how many queues or topics the messages are dealt to.
func (w *workload) destinations() int {
	if w.topic || w.selective {
		return 1
	}
	return w.bindings
}

// destination names where binding i listens, and where message i goes.
func (w *workload) destination(i int) string {
	if w.destinations() == 1 {
		return w.queue
	}
	return fmt.Sprintf("%s-%d", w.queue, i%w.bindings)
}

// copyOf says which of a message's copies a binding gets.
func (w *workload) copyOf(binding int) int { return binding % w.copies() }

func (w workload) mostMessages() int { return min(maxMessages/w.copies(), maxBacklogBytes/w.body) }

func (r row) workloadOf(e entrant) workload {
	w := r.load
	if e.adjust != nil {
		e.adjust(&w)
	}
	return w.withDefaults()
}

// metric is what a figure means, with its unit.
type metric string

const (
	rate          metric = "messages/s"
	deliveryRate  metric = "deliveries/s"
	clientCPU     metric = "µs in the client"
	redisCPU      metric = "µs in Redis"
	medianLatency metric = "median, ms"
	tailLatency   metric = "99th percentile, ms"
	poolUse       metric = "% busy"
	mostAtOnce    metric = "most at once"
	limitUse      metric = "% of the limit"
	longestScript metric = "longest script, ms"
	storedBytes   metric = "bytes a message"
	leftAfter     metric = "MB left after the drain"
	peakMemory    metric = "MiB at peak"
	roundTrips    metric = "round trips/s"
	redisShare    metric = "% of a Redis core"
	redisCommands metric = "Redis commands/s"
)

// goal bounds an entrant's figure, or its ratio to that of the entrant named by beside.
type goal struct {
	metric metric
	// of defaults to the row's first entrant.
	of, beside string
	bound      float64
	atMost     bool
}

func atLeast(bound float64, m metric, beside string) goal {
	return goal{metric: m, beside: beside, bound: bound}
}

func atMost(bound float64, m metric, beside string) goal {
	return goal{metric: m, beside: beside, bound: bound, atMost: true}
}

func (g goal) forEntrant(label string) goal {
	g.of = label
	return g
}

// findEntrant is how a child process learns what its parent means.
func findEntrant(rowName, label string) (row, entrant, error) {
	for _, s := range slices.Concat(defaultSections(), wideSections()) {
		for _, r := range s.rows {
			for _, e := range r.entrants {
				if r.name == rowName && e.label == label {
					return r, e, nil
				}
			}
		}
	}
	return row{}, entrant{}, fmt.Errorf("no row %q with entrant %q", rowName, label)
}
