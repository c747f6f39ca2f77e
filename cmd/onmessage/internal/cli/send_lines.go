package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"golang.org/x/sync/semaphore"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/lines"
	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/message"
)

const (
	// A batch holds the store for a few milliseconds.
	batchLines = 1000
	batchBytes = 4 << 20
	// readAheadBytes bounds the lines that were read and not yet sent.
	readAheadBytes = 2 * message.MaxBodyBytes
)

// lineSender sends standard input in order. A batch is whatever was read while the last one was being stored, so a
// file goes in large batches and a slow pipe waits for nothing.
type lineSender struct {
	*cli
	app     *framework.App
	to      message.Destination
	headers *headers

	sent, lastLine int
	// duplicates and unrouted count those of the sent lines that were not stored.
	duplicates, unrouted int
	warnedOfBytes        bool
	// limited has the receiving queues with a depth limit, once knowsLimits.
	limited     []framework.Target
	knowsLimits bool
}

func (s *lineSender) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	read, budget := make(chan lines.Line, 2*batchLines), semaphore.NewWeighted(readAheadBytes)
	var readErr error
	go func() {
		defer close(read)
		readErr = s.read(ctx, read, budget)
	}()
	// Ids on a terminal show the progress by themselves.
	bar := s.progress("sending", unknownTotal, !s.stdout.Terminal && !s.stdinIsTerminal())
	defer s.warnOfUnstored()
	defer bar.close()
	for {
		batch, size, err := nextBatch(ctx, read)
		if err == nil && len(batch) == 0 {
			if readErr == nil && s.sent == 0 {
				s.hintf("Standard input had no lines, so nothing was sent.")
			}
			return s.withAccount(readErr)
		}
		if err == nil {
			err = s.sendAll(ctx, batch)
		}
		if err != nil {
			return s.withAccount(err)
		}
		budget.Release(size)
		bar.set(s.sent)
	}
}

func (s *lineSender) read(ctx context.Context, read chan<- lines.Line, budget *semaphore.Weighted) error {
	isJSON := message.IsJSON(s.headers.Fixed.ContentType)
	for line, err := range lines.Read(s.stdin, message.MaxBodyBytes) {
		if err == nil && isJSON {
			if len(bytes.TrimSpace(line.Text)) == 0 {
				continue
			}
			err = input.CheckJSON(line.Text)
			if err != nil {
				return fmt.Errorf("line %d is %w\nEach line must be one whole JSON value; jq -c '.[]' makes such lines of an array", line.Number, err)
			}
		}
		if err == nil {
			err = budget.Acquire(ctx, int64(len(line.Text)))
		}
		if err != nil {
			return err
		}
		select {
		case read <- line:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// nextBatch waits for one line, and adds those that are ready. It is empty at the end of the input.
func nextBatch(ctx context.Context, read <-chan lines.Line) (batch []lines.Line, size int64, err error) {
	for len(batch) == 0 || len(read) > 0 && len(batch) < batchLines && size < batchBytes {
		select {
		case line, more := <-read:
			if !more {
				return batch, size, nil
			}
			batch, size = append(batch, line), size+int64(len(line.Text))
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
	}
	return batch, size, nil
}

// sendAll splits a batch to the room that depth limits leave, since the store takes all of a batch or none.
func (s *lineSender) sendAll(ctx context.Context, batch []lines.Line) error {
	for refused := false; len(batch) > 0; {
		n := 1
		if len(batch) > 1 && !refused {
			n = max(s.room(ctx, len(batch)), 1) // with no room, one line waits for it
		}
		if ctx.Err() != nil {
			return ctx.Err()
		}
		err := s.send(ctx, batch[:n])
		if refused = errors.Is(err, framework.ErrFull) && n > 1; refused {
			s.knowsLimits = false // one is new, or another sender took the room
			continue
		} else if err != nil {
			return err
		}
		batch = batch[n:]
	}
	return nil
}

// room gives how many of wanted messages fit now. It is only a guide, so what cannot be read counts as no limit.
func (s *lineSender) room(ctx context.Context, wanted int) int {
	admin := s.app.Admin()
	if !s.knowsLimits {
		s.limited, s.knowsLimits = []framework.Target{{Destination: s.to}}, true
		if s.to.IsTopic() {
			all, _ := admin.List(ctx)
			s.limited = nil
			for _, q := range all {
				if q.MaxDepth > 0 && q.Destination.Matches(s.to) {
					s.limited = append(s.limited, q.Target())
				}
			}
		}
	}
	s.limited = slices.DeleteFunc(s.limited, func(t framework.Target) bool {
		found, _ := admin.Describe(ctx, t)
		if len(found) == 0 || found[0].MaxDepth == 0 {
			return true
		}
		q := found[0]
		wanted = int(min(int64(wanted), q.MaxDepth-q.Waiting-q.Delayed-q.Running))
		return false
	})
	return wanted
}

func (s *lineSender) send(ctx context.Context, batch []lines.Line) error {
	messages, now := make([]*message.Message, len(batch)), time.Now()
	for i, line := range batch {
		m := s.headers.Message(line.Text, now)
		if m.DedupKey != "" {
			// With its hash, a line that was edited is never taken for a repeat.
			m.DedupKey = fmt.Sprintf("%s:%d:%x", m.DedupKey, line.Number, xxhash.Sum64(line.Text))
		}
		if !s.warnedOfBytes && m.ContentType != message.ContentTypeText && !utf8.Valid(line.Text) {
			s.warnedOfBytes = true
			s.warnf("line %d is not UTF-8; such lines are sent as the bytes that they are", line.Number)
		}
		messages[i] = m
	}
	ctx, cancel := lingering(ctx)
	defer cancel()
	sent, err := s.app.SendAndReport(ctx, s.to, messages...)
	first, last := batch[0].Number, batch[len(batch)-1].Number
	if errors.Is(err, framework.ErrUnconfirmed) {
		return fmt.Errorf("lines %d to %d may or may not have been stored: %w\n%s", first, last, err, afterUnconfirmed(messages[0], sent[0]))
	} else if err != nil {
		return fmt.Errorf("line %d: %w", first, err)
	}
	s.sent, s.lastLine = s.sent+len(sent), last
	for i, one := range sent {
		if one.Duplicate {
			s.duplicates++
		} else if one.Unrouted {
			s.unrouted++
		}
		_ = s.printSent(report.SentOf(one, s.to, batch[i].Number))
	}
	// That nobody reads the ids is no reason to leave lines unsent.
	if err := s.out.Flush(); err != nil && !isClosedPipe(err) {
		return err
	}
	return nil
}

func (s *lineSender) warnOfUnstored() {
	if s.duplicates > 0 {
		why := "sent with this --dedup-key before, and not stored again"
		if s.headers.Fixed.UniqueKey != "" {
			why = "not stored, since an unfinished message had this --unique-key"
		}
		s.warnf("%s: %s of %s", why, display.Number(s.duplicates), display.Count(s.sent, "line"))
	}
	if s.unrouted > 0 {
		s.warnf("matched by no subscription, and dropped: %s of %s", display.Number(s.unrouted), display.Count(s.sent, "line"))
	}
}

// withAccount adds to a failure what was sent before it.
func (s *lineSender) withAccount(err error) error {
	switch {
	case err == nil:
		return nil
	case s.sent == 0:
		return fmt.Errorf("%w\nNothing was sent before that", err)
	}
	return fmt.Errorf("%w\nSent before that: %s, up to and including line %d", err, display.Count(s.sent, "message"), s.lastLine)
}
