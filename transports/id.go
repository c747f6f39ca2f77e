package transports

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"
)

// ID identifies a message, and says where to look for it: 48 bits of milliseconds on the store's clock,
// a 16-bit counter, 40 random bits for the sender, and the 24-bit Shard of its destination. Its text is a ULID.
type ID [16]byte

// ParseID reads what String wrote, in either letter case, with or without the "ID:" of a JMS selector.
func ParseID(s string) (ID, error) {
	id, err := ulid.ParseStrict(strings.TrimPrefix(strings.TrimSpace(s), "ID:"))
	if err != nil {
		return ID{}, fmt.Errorf("%.40q is not a message id, which has 26 letters and digits", s)
	}
	return ID(id), nil
}

func (id ID) String() string {
	var text [ulid.EncodedSize]byte
	_ = ulid.ULID(id).MarshalTextTo(text[:])
	return string(text[:])
}

// Millis gives the time at which the id was made.
func (id ID) Millis() int64 { return int64(binary.BigEndian.Uint64(id[:8]) >> 16) }

// Shard gives the shard that the message was sent to.
func (id ID) Shard() Shard { return Shard(binary.BigEndian.Uint32(id[12:]) & 0xffffff) }

// IDSource makes ids, each sorting after the one before. Its zero value is ready for concurrent use.
type IDSource struct {
	mu     sync.Mutex
	last   uint64
	sender uint64
}

// Next makes an id for a message sent to shard at now.
func (s *IDSource) Next(now time.Time, shard Shard) (id ID) {
	const minute = 60_000 << 16
	tick := uint64(now.UnixMilli()) << 16
	s.mu.Lock()
	// A clock that was set far back starts a new series, or ids would stop telling the time.
	if s.last == 0 || s.last > tick+minute {
		var random [8]byte
		_, _ = rand.Read(random[:5])
		s.last, s.sender = 0, binary.BigEndian.Uint64(random[:])
	}
	s.last = max(s.last+1, tick)
	high, low := s.last, s.sender|uint64(shard)
	s.mu.Unlock()
	binary.BigEndian.PutUint64(id[:8], high)
	binary.BigEndian.PutUint64(id[8:], low)
	return id
}
