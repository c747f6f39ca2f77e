package redisstream

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onmessage/onmessage/transports"
)

const (
	// blockFor is how long a busy consumer waits in a read before it falls back on wake-ups.
	blockFor = 400 * time.Millisecond
	// An idle server notices that a blocked read has timed out up to blockSlack late.
	blockSlack = 150 * time.Millisecond
)

// rawReply collects an answer as it came.
type rawReply []byte

func (r *rawReply) Write(p []byte) (int, error) {
	*r = append(*r, p...)
	return len(p), nil
}

// ReadFrom is how go-redis passes each string. Its length is known, so one read is mostly enough.
func (r *rawReply) ReadFrom(from io.Reader) (int64, error) {
	limited, ok := from.(*io.LimitedReader)
	if !ok {
		return io.Copy(struct{ io.Writer }{r}, from)
	}
	start, size := len(*r), int(limited.N)
	*r = slices.Grow(*r, size)[:start+size]
	n, err := io.ReadFull(limited.R, (*r)[start:])
	return int64(n), err
}

var errMalformedRead = errors.New("the answer to XREADGROUP has an unknown shape")

// readDirectly reads plain messages with no script, which costs Redis less than half as much. It finds nothing if
// the gate is closed. Only steady bounds the read; the end of ctx closes the gate.
func (c *consumer) readDirectly(ctx, steady context.Context, n *node, count int) error {
	args := append(make([]any, 0, 13), "XREADGROUP", "GROUP", groupName, &c.member.Owner, "COUNT", count)
	timeout := c.t.readTimeout(n)
	blockedReads := n.blockedReads
	if !c.nextDue.IsZero() && time.Until(c.nextDue) <= blockFor+blockSlack || timeout > 0 && timeout <= 2*blockFor {
		blockedReads = nil
	}
	select {
	case blockedReads <- struct{}{}:
		defer func() { <-blockedReads }()
		defer context.AfterFunc(ctx, c.unblock)()
		args = append(args, "BLOCK", blockFor.Milliseconds())
	default:
		if !n.awaitFetch(ctx) {
			return nil
		}
		defer n.endFetch()
	}
	c.raw = c.raw[:0]
	cmd := redis.NewRawWriteToCmd(steady, &c.raw, append(args, "STREAMS", c.prefix+"stream", c.prefix+"gate", ">", ">")...)
	if err := n.client.Process(steady, cmd); err != nil {
		c.t.noteFailure(steady, n, err)
		return err
	}
	if err := parseRead(c.raw, c.addEntry); err != nil {
		return err
	}
	return c.loadShared(steady, n)
}

func (c *consumer) unblock() {
	ctx, cancel := context.WithTimeout(c.t.life, blockFor)
	defer cancel()
	_, _ = c.t.command(ctx, "DEL", c.prefix+"gate") // the read times out by itself if this fails
}

// parseRead yields each entry in the raw answer to XREADGROUP, with a copy of its record. go-redis's own parser
// would build a map for each. An error or a null from the server is no entries.
func parseRead(raw []byte, yield func(transports.Position, []byte)) error {
	r := respReader{rest: raw}
	kind, streams := r.header()
	if kind != '*' && kind != '%' {
		return nil
	}
	for ; streams > 0 && !r.failed; streams-- {
		if kind == '*' {
			r.header() // RESP2 pairs a stream's name with its entries in a list
		}
		r.bulk()
		_, entries := r.header()
		for ; entries > 0 && !r.failed; entries-- {
			r.header()
			id := r.bulk()
			if record := r.record(); !r.failed {
				yield(parseStreamID(id), record)
			}
		}
	}
	if r.failed {
		return errMalformedRead
	}
	return nil
}

type respReader struct {
	rest   []byte
	failed bool
}

// header reads a line, and gives its type and the count or length in it. A null has 0.
func (r *respReader) header() (kind byte, n int) {
	end := bytes.IndexByte(r.rest, '\n')
	if end < 2 {
		r.failed = true
		return 0, 0
	}
	for _, digit := range r.rest[1 : end-1] {
		if digit < '0' || digit > '9' || n > len(r.rest) {
			n = 0
			break
		}
		n = n*10 + int(digit-'0')
	}
	kind, r.rest = r.rest[0], r.rest[end+1:]
	return kind, n
}

func (r *respReader) bulk() []byte {
	kind, n := r.header()
	if kind != '$' || n+2 > len(r.rest) {
		r.failed = true
		return nil
	}
	value := r.rest[:n]
	r.rest = r.rest[n+2:]
	return value
}

func (r *respReader) record() []byte {
	_, n := r.header()
	var fields []string
	for i := 0; i < n && !r.failed; i++ {
		field := r.bulk()
		if n == 2 && i == 0 && string(field) == streamField {
			return bytes.Clone(r.bulk())
		}
		fields = append(fields, string(field))
	}
	return recordOf(fields)
}
