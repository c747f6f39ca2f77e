package envelope

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/transports"
)

// What a message keeps of its failures is bounded, since a binding may retry without limit.
const (
	maxFailures   = 32
	maxErrorBytes = 4 << 10
	maxStackBytes = 8 << 10
)

// State is what is remembered of a message between deliveries. A new message has the zero State, stored as nothing.
type State struct {
	// Attempts counts the attempts spent.
	Attempts int
	// Crashes counts the workers that died holding it since a handler last returned from it.
	Crashes     int
	Redelivered bool
	// Started is set just before a handler gets a message that is suspected of crashes.
	Started bool
	// Failures holds the first failure and the latest ones, oldest first. It outlives a redrive.
	Failures []Failure
}

// Failure is one failed attempt, or the cause of a dead letter that no handler failed.
type Failure struct {
	At      time.Time `json:"at"`
	Attempt int       `json:"attempt"`
	Worker  string    `json:"worker"`
	Error   string    `json:"error"`
	Stack   string    `json:"stack,omitempty"`
}

// Clipped gives f with its texts cut to what is stored.
func (f Failure) Clipped() Failure {
	f.Error, f.Stack = clip(f.Error, maxErrorBytes), clip(f.Stack, maxStackBytes)
	return f
}

func clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	return strings.ToValidUTF8(s[:limit], "") + "…"
}

// AddFailure records f. Only the latest stack is kept.
func (s *State) AddFailure(f Failure) {
	if len(s.Failures) >= maxFailures {
		s.Failures = slices.Delete(s.Failures, 1, 2)
	}
	if f.Stack != "" {
		for i := range s.Failures {
			s.Failures[i].Stack = ""
		}
	}
	s.Failures = append(s.Failures, f.Clipped())
}

const (
	flagRedelivered = 1 << iota
	flagStarted
)

// Encode gives the stored form, which is never empty.
func (s *State) Encode() []byte {
	var flags byte
	if s.Redelivered {
		flags |= flagRedelivered
	}
	if s.Started {
		flags |= flagStarted
	}
	b := []byte{formatVersion, flags}
	for _, n := range [...]int{s.Attempts, s.Crashes, len(s.Failures)} {
		b = binary.AppendUvarint(b, uint64(n))
	}
	for _, f := range s.Failures {
		b = binary.AppendUvarint(binary.AppendVarint(b, f.At.UnixMilli()), uint64(f.Attempt))
		b = wire.AppendField(wire.AppendField(wire.AppendField(b, f.Worker), f.Error), f.Stack)
	}
	return b
}

// DecodeState reads what Encode wrote. Nothing at all is the zero State.
func DecodeState(b []byte) (s State, err error) {
	if len(b) == 0 {
		return s, nil
	}
	r := wire.NewReader(b)
	if version := r.Byte(); version > formatVersion {
		return s, fmt.Errorf("%w: message state has version %d; this release reads %d", transports.ErrNewerFormat, version, formatVersion)
	} else if version == 0 {
		r.Fail()
	}
	flags := r.Byte()
	s.Redelivered, s.Started = flags&flagRedelivered != 0, flags&flagStarted != 0
	s.Attempts, s.Crashes = int(uint32(r.Uint())), int(uint32(r.Uint()))
	for n := r.Count(); n > 0 && r.Err() == nil; n-- {
		s.Failures = append(s.Failures, Failure{
			At: time.UnixMilli(r.Int()), Attempt: int(uint32(r.Uint())), Worker: r.Text(), Error: r.Text(), Stack: r.Text(),
		})
	}
	if err := r.Err(); err != nil {
		return State{}, fmt.Errorf("message state: %w", err)
	}
	return s, nil
}
