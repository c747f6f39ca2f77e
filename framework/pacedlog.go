package framework

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	// A flood of one kind of line gives burstLines of them in each pacePeriod.
	pacePeriod = 10 * time.Second
	burstLines = 100
	// maxOnceKeys bounds memory when topic names hold ids.
	maxOnceKeys = 10_000
)

// pacedLog keeps an outage or a flood of failures from becoming a flood of log lines.
type pacedLog struct {
	log *slog.Logger

	mu    sync.Mutex
	paces map[string]*pace
	said  map[string]struct{}
}

type pace struct {
	since          time.Duration
	lines, skipped int
}

// trouble logs a condition of the store once in a period, however often it is met.
func (p *pacedLog) trouble(msg string, args ...any) {
	if skipped, ok := p.admit(msg, 1); ok {
		p.write(context.Background(), slog.LevelWarn, msg, skipped, args)
	}
}

// admit reports whether a line may be logged now, and how many like it were left out before it.
func (p *pacedLog) admit(msg string, burst int) (skipped int, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, current := monotonic(), p.paces[msg]
	if current == nil {
		if p.paces == nil {
			p.paces = map[string]*pace{}
		}
		current = &pace{since: now}
		p.paces[msg] = current
	}
	if now-current.since > pacePeriod {
		current.since, current.lines = now, 0
	}
	if current.lines >= burst {
		current.skipped++
		return 0, false
	}
	current.lines++
	skipped, current.skipped = current.skipped, 0
	return skipped, true
}

func (p *pacedLog) write(ctx context.Context, level slog.Level, msg string, skipped int, args []any) {
	if skipped > 0 {
		args = append(args, "similar_lines_skipped", skipped)
	}
	p.log.Log(ctx, level, msg, args...)
}

// once logs a warning the first time that it is given for subject.
func (p *pacedLog) once(subject, msg string, args ...any) {
	p.mu.Lock()
	_, said := p.said[msg+subject]
	crowded := len(p.said) >= maxOnceKeys
	if !said && !crowded {
		if p.said == nil {
			p.said = map[string]struct{}{}
		}
		p.said[msg+subject] = struct{}{}
	}
	p.mu.Unlock()
	switch {
	case said:
	case crowded:
		p.trouble(msg, args...)
	default:
		p.log.Warn(msg, args...)
	}
}
