package console

import (
	"context"
	"maps"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

// The stretch of stored history behind the small charts, the flow map and "new dead letters".
const (
	activityStep    = 2 * reportEvery
	activityPeriods = 30
	activitySpan    = activityStep * activityPeriods
)

// activity is the recent work of each queue that had a worker.
type activity map[framework.Target]*work

type work struct {
	// Handled is the acknowledgements a second in each finished period.
	Handled             []float64
	Acked, Failed, Dead int64
	Sent                map[message.Destination]int64
}

func (rs *readings) activity(s *snapshot, wait time.Duration) reading[activity] {
	return rs.activities.get(only{}, wait, func(ctx context.Context, _ activity, publish func(activity)) (activity, error) {
		all, published := activity{}, time.Now()
		for _, q := range s.Queues {
			untouched := q.Acked+q.Buried+q.Delayed+q.Running == 0
			if untouched || q.Workers == 0 && s.At.Sub(q.LastAttended) > activitySpan {
				continue
			}
			periods, err := rs.readHistory(historyKey{q.Target(), activityStep, activityPeriods})(ctx, nil, nil)
			if err != nil {
				return nil, err
			}
			if all[q.Target()] = workOf(periods); time.Since(published) > patience/3 {
				publish(maps.Clone(all))
				published = time.Now()
			}
		}
		return all, nil
	})
}

func workOf(periods []framework.Period) *work {
	w := &work{Sent: map[message.Destination]int64{}}
	for i, p := range periods {
		if i < len(periods)-1 {
			w.Handled = append(w.Handled, float64(p.Acked)/p.Step.Seconds())
		}
		w.Acked, w.Failed, w.Dead = w.Acked+p.Acked, w.Failed+p.Failed, w.Dead+p.Dead
		for to, n := range p.Sent {
			w.Sent[to] += n
		}
	}
	return w
}

// handled sums the series of all queues.
func (a activity) handled() []float64 {
	sum := make([]float64, activityPeriods-1)
	for _, w := range a {
		for i, v := range w.Handled {
			sum[i] += v
		}
	}
	return sum
}

type historyKey struct {
	target  framework.Target
	step    time.Duration
	periods int
}

func (rs *readings) readHistory(k historyKey) loader[[]framework.Period] {
	return inOneCall(func(ctx context.Context) ([]framework.Period, error) {
		return rs.admin.History(ctx, k.target, k.step, k.periods)
	})
}
