package framework

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/onmessage/onmessage/internal/sample"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// Worker is one live App, as of its last heartbeat.
type Worker struct {
	Name     string          `json:"worker"`
	Host     string          `json:"host"`
	PID      int             `json:"pid"`
	Bindings []WorkerBinding `json:"bindings"`
}

// WorkerBinding is one handler or receiver of a worker. A receiver's Concurrency is 0.
type WorkerBinding struct {
	Name         string              `json:"name"`
	Destination  message.Destination `json:"destination"`
	Subscription string              `json:"subscription"`
	Concurrency  int                 `json:"concurrency"`
	Busy         int                 `json:"busy"`
	Held         int                 `json:"held"`
	// LongestID is the message that has been running longest, for LongestFor.
	LongestID  string        `json:"longest_id,omitempty"`
	LongestFor time.Duration `json:"longest_for_ns,omitempty"`
}

// Workers lists the live workers, in order of name.
func (ad *Admin) Workers(ctx context.Context) ([]Worker, error) {
	if err := ad.available(); err != nil {
		return nil, err
	}
	queues, stats, err := ad.app.allStats(ctx)
	bindings := map[string][]WorkerBinding{}
	for i := range stats {
		if q := queues[i]; isListed(q) {
			for _, m := range membersOf(&stats[i]) {
				bindings[m.Worker] = append(bindings[m.Worker], WorkerBinding{
					m.Name, q.Destination, q.Subscription, m.Concurrency, m.Busy, m.Held, m.Longest, m.LongestFor,
				})
			}
		}
	}
	var workers []Worker
	for _, name := range slices.Sorted(maps.Keys(bindings)) {
		host, rest, _ := strings.Cut(name, ":")
		pid, _, _ := strings.Cut(rest, ":")
		w := Worker{Name: name, Host: host, Bindings: bindings[name]}
		w.PID, _ = strconv.Atoi(pid)
		workers = append(workers, w)
	}
	return workers, err
}

// ScheduleInfo is a schedule that some App has started.
type ScheduleInfo struct {
	Name        string              `json:"name"`
	Cron        string              `json:"cron"`
	Destination message.Destination `json:"destination"`
	// Last is its last send, or its first start. Next is the tick after that; if that is past, no worker runs it.
	Last time.Time `json:"last,omitzero"`
	Next time.Time `json:"next,omitzero"`
}

// Schedules lists the schedules, in order of name.
func (ad *Admin) Schedules(ctx context.Context) (infos []ScheduleInfo, err error) {
	if err := ad.available(); err != nil {
		return nil, err
	}
	list, _, err := ad.app.readScheduleList(ctx)
	if len(list) == 0 {
		return nil, err
	}
	var keys []transports.RecordKey
	for _, name := range slices.Sorted(maps.Keys(list)) {
		keys, infos = append(keys, list[name].key()), append(infos, ScheduleInfo{Name: name, Cron: list[name].Cron, Destination: list[name].To})
	}
	records, err := ad.app.store.Records(ctx, keys...)
	for i, record := range records {
		ticks, cronErr := parseCron(infos[i].Cron)
		if last, known := lastTick(record); known && cronErr == nil {
			infos[i].Last, infos[i].Next = last, ticks.Next(last)
		}
	}
	return infos, err
}

// ForgetSchedule takes a retired schedule off the list. It does not stop one that a worker still runs.
func (ad *Admin) ForgetSchedule(ctx context.Context, name string) error {
	if err := ad.available(); err != nil {
		return err
	}
	return ad.app.updateScheduleList(ctx, func(list map[string]scheduleListing) { delete(list, name) })
}

// Period is the work that all workers did on a queue in the Step that begins at Start. Workers report about
// every 10 seconds, and the last hour is kept.
type Period struct {
	Start time.Time
	Step  time.Duration
	// Failed counts attempts, the last attempts of the Dead included.
	Acked, Failed, Dead int64
	// Wait is the time from ready to started, and Handler the time in the handler.
	Wait, Handler Percentiles
	// Sent counts what the handlers sent, by destination.
	Sent map[message.Destination]int64
}

// Percentiles are accurate to about an eighth.
type Percentiles struct{ P50, P95, P99 time.Duration }

func percentilesOf(h sample.Histogram) Percentiles {
	return Percentiles{h.Percentile(0.5), h.Percentile(0.95), h.Percentile(0.99)}
}

// History gives one queue's last periods, oldest first, the last of them still under way.
func (ad *Admin) History(ctx context.Context, q Target, step time.Duration, periods int) ([]Period, error) {
	if err := cmp.Or(ad.available(), checkTarget(q)); err != nil {
		return nil, err
	}
	if step < time.Second || periods < 1 || periods > 3600 {
		return nil, fmt.Errorf("history of %d periods of %v: it takes 1 to 3600 periods of at least 1s", periods, step)
	}
	start := ad.app.store.Now().Truncate(step).Add(-step * time.Duration(periods-1))
	stored, err := ad.app.inspector.Samples(ctx, q, start)
	if err != nil {
		return nil, err
	}
	sums := make([]sample.Sample, periods)
	for _, data := range stored {
		var s sample.Sample
		if json.Unmarshal(data, &s) == nil && s.At >= start.UnixMilli() {
			sums[min(int(time.UnixMilli(s.At).Sub(start)/step), periods-1)].Merge(&s)
		}
	}
	history := make([]Period, periods)
	for i, s := range sums {
		history[i] = Period{start.Add(step * time.Duration(i)), step, s.Acked, s.Failed, s.Dead, percentilesOf(s.Wait), percentilesOf(s.Handler), nil}
		for name, n := range s.Sent {
			if to, err := message.ParseDestination(name); err == nil {
				if history[i].Sent == nil {
					history[i].Sent = map[message.Destination]int64{}
				}
				history[i].Sent[to] = n
			}
		}
	}
	return history, nil
}

// Finding is the result of one of Doctor's checks.
type Finding = transports.Finding

// maxClockSkew is the difference from the store's clock at which absolute times start to surprise.
const maxClockSkew = time.Second

// Doctor checks the store and the queues, and says what to do about each fault.
func (ad *Admin) Doctor(ctx context.Context) ([]Finding, error) {
	a := ad.app
	if err := ad.available(); err != nil {
		return nil, err
	}
	began := time.Now()
	if _, err := a.store.Heartbeat(ctx, nil); err != nil {
		unreachable := Finding{Check: "reachability", Level: transports.Problem, Detail: err.Error(), Advice: "Check that the store runs, and the URL."}
		return []Finding{unreachable}, nil //nolint:nilerr // the error is the finding
	}
	findings := []Finding{{
		Check: "reachability", Level: transports.OK,
		Detail: fmt.Sprintf("%s at %s answered in %v", a.about.System, a.about.Address, time.Since(began).Round(10*time.Microsecond)),
	}}
	ofStore, err := a.inspector.Diagnose(ctx)
	if err != nil {
		return findings, err
	}
	skew := time.Until(a.store.Now()).Round(time.Millisecond)
	clock := Finding{Check: "clock", Level: transports.OK, Detail: fmt.Sprintf("this machine's clock differs from the store's by %v", skew.Abs())}
	if skew.Abs() > maxClockSkew {
		clock.Level = transports.Warning
		clock.Advice = "Synchronise the clocks. Leases, retries and schedules go by the store's, but DeliverAt and ExpiresAt come from this one."
	}
	queues, err := ad.List(ctx)
	return slices.Concat(findings, ofStore, []Finding{clock}, checkBacklogs(queues)), err
}

func checkBacklogs(queues []QueueInfo) (findings []Finding) {
	warn := func(check, advice, format string, args ...any) {
		findings = append(findings, Finding{Check: check, Level: transports.Warning, Detail: fmt.Sprintf(format, args...), Advice: advice})
	}
	for _, q := range queues {
		switch backlog := q.Waiting + q.Running; {
		case q.Paused:
			warn("backlogs", "Resume it with `onmessage resume`.", "%v is paused, with %d waiting", q.Target(), q.Waiting)
		case backlog > 0 && q.Workers == 0:
			warn("backlogs", "Start a worker for it, or remove it with `onmessage delete` if it is retired.",
				"%v has %d waiting and no worker", q.Target(), backlog)
		}
		if q.Dead > 0 {
			warn("dead letters", "Read them with `onmessage dead list`, then retry or drop them.", "%v has %d dead letters", q.Target(), q.Dead)
		}
	}
	if len(findings) == 0 {
		return []Finding{{Check: "backlogs", Level: transports.OK, Detail: "every backlog has a worker, and there are no dead letters"}}
	}
	return findings
}
