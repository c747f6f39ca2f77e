package redisstream

import (
	"math/rand/v2"
	"sync/atomic"

	"github.com/onmessage/onmessage/transports"
)

// fence keeps an acknowledgement by stream id from settling another message. A server that loses its latest
// writes, as in a failover, can give the same ids to new entries.
//
// Redis keeps or loses a read as a whole, and with it all that came before. So if the newest entry of a fetch, its witness,
// is still pending from that read, all the fetch's ids mean what they did. commit.lua checks that the witness is
// pending for the same owner, and is the same message. That leaves the case that the owner was given the id a second
// time, which its consumer sees, and answers by revoking the receipt that it had put on earlier entries.
//
// Acknowledgements that fail any of this are still good. They are only checked one by one.
type fence struct{ generation atomic.Uint64 }

// current is the receipt for stream entries that are fetched now.
func (f *fence) current() transports.Receipt { return transports.Receipt(f.generation.Load()<<4 | 2) }

func (f *fence) revoke() { f.generation.Store(rand.Uint64()) }

// The Hint of a stream entry has the number of its fetch in the upper half. The lower has its place in that fetch, and
// above that a bit for a stub. Entries from Held have no hint.
const (
	hintFetchShift = 32
	hintStub       = 1 << 31
)

func firstHintAfter(hint uint64) uint64 { return (hint>>hintFetchShift + 1) << hintFetchShift }

func sameFetch(x, y *transports.Stored) bool { return x.Hint>>hintFetchShift == y.Hint>>hintFetchShift }

// neighbours reports whether y came right after x in the stream. Then it always will.
func neighbours(x, y *transports.Stored) bool { return y.Hint&^hintStub == x.Hint&^hintStub+1 }

func isShared(m *transports.Stored) bool { return m.Hint&hintStub != 0 }
