package framework

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

const (
	minSchedulePeriod = 10 * time.Millisecond
	// maxScheduleSleep bounds the harm of a machine that was suspended, or of a clock that was set.
	maxScheduleSleep = time.Minute
)

// scheduleListKey holds the name, expression and destination of every schedule, for administration.
var scheduleListKey = transports.RecordKey{Name: "schedules"}

// schedule sends one message a tick. Its record holds the time of the last send, and is replaced in the same commit.
type schedule struct {
	app     *App
	listing scheduleListing
	ticks   cron.Schedule
	message message.Message
	err     error
}

type scheduleListing struct {
	Name string              `json:"name"`
	Cron string              `json:"cron"`
	To   message.Destination `json:"to"`
}

func (l scheduleListing) key() transports.RecordKey {
	return transports.RecordKey{Shard: transports.ShardOf(l.To), Name: "schedule/" + l.Name}
}

// Schedule sends m once a tick, however many workers register the same name. After downtime, one message stands
// for the missed ticks. Start reports a bad schedule.
//
// cron has five fields, or six with seconds first, or is a descriptor such as "@hourly" or "@every 1s". It is read
// in UTC, unless it begins with a zone, as in "CRON_TZ=Europe/Oslo 0 9 * * *".
func (a *App) Schedule(name, cron string, to message.Destination, m *message.Message) {
	s := &schedule{app: a, listing: scheduleListing{name, cron, to}}
	var cronErr error
	s.ticks, cronErr = parseCron(cron)
	_, messageErr := envelope.AppendHead(nil, to, m, envelope.Extras{})
	if messageErr == nil {
		s.message = *m
		s.message.Body, s.message.Properties = bytes.Clone(m.Body), maps.Clone(m.Properties)
	}
	a.starting <- struct{}{}
	defer a.starting.release()
	a.mu.Lock()
	var twice error
	if slices.ContainsFunc(a.schedules, func(other *schedule) bool { return other.listing.Name == name }) {
		twice = errors.New("the name is used twice")
	}
	if err := errors.Join(message.ValidateName("schedule", name), twice, cronErr, to.Validate(), messageErr, a.about.Require(transports.Schedules)); err != nil {
		s.err = fmt.Errorf("schedule %.220q: %w", name, err)
	}
	a.schedules = append(a.schedules, s)
	state := a.state
	a.mu.Unlock()
	if state != started {
		return
	}
	if err := s.err; err != nil {
		a.fail(err)
	} else if err := a.listSchedules(a.fetching.ctx, []*schedule{s}); err != nil {
		a.fail(err)
	} else {
		a.fetching.Go(s.run)
	}
}

var cronParser = cron.NewParser(cron.SecondOptional | cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow | cron.Descriptor)

func parseCron(expression string) (ticks cron.Schedule, err error) {
	text := strings.TrimSpace(expression)
	// The library would round a period to whole seconds, and count it from each send.
	if period, ok := strings.CutPrefix(text, "@every "); ok {
		var d time.Duration
		if d, err = time.ParseDuration(strings.TrimSpace(period)); err == nil && d < minSchedulePeriod {
			err = fmt.Errorf("the shortest period is %v", minSchedulePeriod)
		}
		ticks = every(d)
	} else if !strings.Contains(text, " ") && strings.Contains(text, "TZ=") {
		err = errors.New("it has a time zone and nothing else") // on which the library panics
	} else if ticks, err = cronParser.Parse(text); err == nil && ticks.Next(time.Now().UTC()).IsZero() {
		err = errors.New("it names no time that will come")
	}
	if err != nil {
		return nil, fmt.Errorf("cron expression %.220q: %w", expression, err)
	}
	return ticks, nil
}

// every ticks at whole multiples of a period, so all workers agree and nothing drifts.
type every time.Duration

func (e every) Next(t time.Time) time.Time { return t.Truncate(time.Duration(e)).Add(time.Duration(e)) }

func (s *schedule) run(ctx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		wait, err := s.step(ctx)
		if err == nil {
			failures = 0
		} else if ctx.Err() == nil {
			s.app.warnings.trouble("a schedule could not send; trying again", "schedule", s.listing.Name, "error", err)
			failures++
			wait = retryPause(failures)
		}
		sleep(ctx, min(wait, maxScheduleSleep), nil)
	}
}

// step sends the message if a tick has passed since the last one, and gives the time until it should look again.
func (s *schedule) step(ctx context.Context) (wait time.Duration, err error) {
	a, key := s.app, s.listing.key()
	records, err := a.store.Records(ctx, key)
	if err != nil {
		return 0, err
	}
	now := a.store.Now().UTC()
	last, known := lastTick(records[0])
	if next := s.ticks.Next(last); known && next.After(now) {
		return next.Sub(now), nil
	}
	c := &change{home: key.Shard}
	c.Guards, c.Admit = []transports.Guard{{Key: key, Version: records[0].Version}}, known
	c.Puts = []transports.Put{{Key: key, Record: transports.Record{Version: rand.Text(), Value: strconv.AppendInt(nil, now.UnixNano(), 10)}}}
	if known {
		c.sends = []*outgoing{{}}
		ctx, op := a.telemetry.StartSend(ctx, s.listing.To, 1)
		defer func() { op.End(ctx, err) }()
		if err := a.encode(c.sends[0], s.listing.To, &s.message, envelope.Extras{Carrier: a.telemetry.Inject(ctx)}, false); err != nil {
			return 0, err
		}
	}
	result, err := a.commit(ctx, c)
	if err == nil && result.Full != (transports.Queue{}) {
		err = fmt.Errorf("%v is %w", result.Full, ErrFull)
	}
	return s.ticks.Next(now).Sub(a.store.Now()), err
}

func lastTick(record transports.Record) (time.Time, bool) {
	nanos, err := strconv.ParseInt(string(record.Value), 10, 64)
	return time.Unix(0, nanos).UTC(), err == nil
}

// listSchedules adds schedules to the stored list, or brings their entries up to date.
func (a *App) listSchedules(ctx context.Context, schedules []*schedule) error {
	if len(schedules) == 0 {
		return nil
	}
	return a.updateScheduleList(ctx, func(list map[string]scheduleListing) {
		for _, s := range schedules {
			list[s.listing.Name] = s.listing
		}
	})
}

func (a *App) readScheduleList(ctx context.Context) (list map[string]scheduleListing, version string, err error) {
	records, err := a.store.Records(ctx, scheduleListKey)
	if err != nil {
		return nil, "", fmt.Errorf("read schedules: %w", err)
	}
	if list = map[string]scheduleListing{}; records[0].Version != "" {
		err = json.Unmarshal(records[0].Value, &list)
	}
	return list, records[0].Version, err
}

func (a *App) updateScheduleList(ctx context.Context, edit func(map[string]scheduleListing)) error {
	for {
		list, version, err := a.readScheduleList(ctx)
		if err != nil {
			return err
		}
		before := maps.Clone(list)
		if edit(list); maps.Equal(before, list) {
			return nil
		}
		value, err := json.Marshal(list)
		if err != nil {
			return err
		}
		result, err := a.store.Commit(ctx, &transports.Batch{
			Guards: []transports.Guard{{Key: scheduleListKey, Version: version}},
			Puts:   []transports.Put{{Key: scheduleListKey, Record: transports.Record{Version: rand.Text(), Value: value}}},
		})
		if err != nil || !result.GuardFailed {
			return err
		}
	}
}
