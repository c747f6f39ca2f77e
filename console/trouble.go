package console

import (
	"fmt"
	"time"
)

// tone is the CSS class that colours a state.
type tone string

const (
	toneBad   tone = "bad"
	toneWarn  tone = "warn"
	toneGood  tone = "good"
	toneInfo  tone = "info"
	toneQuiet tone = "quiet"
)

// remedy names the control that is offered beside a trouble.
type remedy string

const (
	remedyResume  remedy = "resume"
	remedyDead    remedy = "dead"
	remedyInspect remedy = "inspect"
)

// trouble is something about a queue that needs a person.
type trouble struct {
	Label, Detail string
	Tone          tone
	Remedy        remedy
	// severity orders troubles. Higher is worse.
	severity int
}

// queueRow is a queue as pages show it.
type queueRow struct {
	*queueState
	// Work is nil if none was done lately.
	Work *work
	// Troubles has the worst first.
	Troubles []trouble
}

func newQueueRow(q *queueState, w *work) queueRow {
	row := queueRow{queueState: q, Work: w}
	add := func(severity int, t tone, r remedy, label, format string, args ...any) {
		row.Troubles = append(row.Troubles, trouble{label, fmt.Sprintf(format, args...), t, r, severity})
	}
	unattended := q.Workers == 0 && q.Waiting+q.Running > 0 && !q.Paused
	dying := q.Dead > 0 && (time.Since(q.LastDeath) < activitySpan || w != nil && w.Dead > 0)
	if unattended {
		add(6, toneBad, remedyInspect, "No worker", "%s will wait until a worker starts.", plural(q.Waiting+q.Running, "message"))
	}
	if dying {
		add(5, toneBad, remedyDead, "New dead letters", "%s, the latest within %s.", plural(q.Dead, "dead letter"), span(activitySpan))
	}
	if q.MaxDepth > 0 && q.Unfinished() >= q.MaxDepth {
		add(4, toneWarn, remedyInspect, "Full", "At its limit of %s, so senders wait.", number(q.MaxDepth))
	}
	if q.Growing() && !q.Paused && !unattended {
		add(3, toneWarn, remedyInspect, "Backlog growing", "%s waiting, and %s more each second.", number(q.Waiting), decimal(q.Growth))
	}
	if q.Paused {
		add(2, toneWarn, remedyResume, "Paused", "%s waiting until it is resumed.", number(q.Waiting))
	}
	if q.Dead > 0 && !dying {
		add(1, toneWarn, remedyDead, "Dead letters", "%s to retry or drop.", plural(q.Dead, "dead letter"))
	}
	return row
}

// Status is the worst trouble, or else says that there is none.
func (r queueRow) Status() trouble {
	switch {
	case len(r.Troubles) > 0:
		return r.Troubles[0]
	case r.Workers == 0:
		return trouble{Label: "Idle", Tone: toneQuiet}
	}
	return trouble{Label: "Healthy", Tone: toneGood}
}

// Trend is the series of the row's small chart.
func (r queueRow) Trend() []float64 {
	if r.Work == nil {
		return nil
	}
	return r.Work.Handled
}

func queueRows(s *snapshot, a activity) []queueRow {
	rows := make([]queueRow, len(s.Queues))
	for i, q := range s.Queues {
		rows[i] = newQueueRow(q, a[q.Target()])
	}
	return rows
}
