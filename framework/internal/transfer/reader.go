package transfer

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/onmessage/onmessage/internal/jsonmessage"
)

// maxLineBytes bounds memory. It has room for the largest body with every byte escaped.
const maxLineBytes = 128 << 20

// ioBytes is how much is read or written at a time.
const ioBytes = 256 << 10

// ErrCutShort marks an input that ends before it should.
var ErrCutShort = errors.New("the input was cut short")

// reader gives the lines of an input, less the first and last of each export, which it checks.
type reader struct {
	source *lineCounter
	dec    *jsontext.Decoder
	// number is where the latest line began in the input.
	number           int
	began, inArray   bool
	closed, anything bool
	// exported counts the lines since the start of an export, and is -1 outside one.
	exported int
	// section counts the starts and ends of exports so far.
	section  int
	changing bool
}

func newReader(r io.Reader) *reader {
	source := &lineCounter{r: transform.NewReader(bufio.NewReaderSize(r, ioBytes), unicode.BOMOverride(transform.Nop)), limit: maxLineBytes}
	dec := jsontext.NewDecoder(source, json.RejectUnknownMembers(true))
	return &reader{source: source, dec: dec, exported: -1}
}

// next gives io.EOF after the last line of an input that is whole. It overwrites l's Body.
func (r *reader) next(l *line) error {
	for {
		room := l.Emptied()
		*l = line{}
		l.Content = room
		err := r.decode(l)
		switch {
		case err == nil:
		case !errors.Is(err, io.EOF):
			return r.fault(err)
		case r.exported >= 0:
			return fmt.Errorf("%w: it ends at line %d, before the export's last line", ErrCutShort, r.number)
		case !r.anything:
			return errors.New("the input holds no records")
		default:
			return io.EOF
		}
		if r.anything = true; l.Kind != kindExport && l.Kind != kindEnd {
			if r.exported >= 0 {
				r.exported++
			}
			return nil
		} else if err := r.checkFrame(l); err != nil {
			return r.fault(err)
		}
	}
}

// fault names the latest line in err.
func (r *reader) fault(err error) error { return fmt.Errorf("line %d: %w", r.number, err) }

func (r *reader) checkFrame(l *line) error {
	r.section++
	switch starts := l.Kind == kindExport; {
	case starts && r.exported >= 0:
		return fmt.Errorf("%w: another export begins before this one's last line", ErrCutShort)
	case starts && l.Version != formatVersion:
		return fmt.Errorf("the export has version %d; this release reads %d", l.Version, formatVersion)
	case starts:
		r.exported = 0
	case r.exported < 0:
		return fmt.Errorf("%w: here an export ends whose first line is missing", ErrCutShort)
	case r.exported != l.Records:
		return fmt.Errorf("the export had %d records, and %d have come; if you filtered it, leave out its first and last lines too", l.Records, r.exported)
	default:
		r.exported, r.changing = -1, r.changing || l.Changing
	}
	return nil
}

// decode reads one object, from the top level or from the one array that may hold them all.
func (r *reader) decode(l *line) error {
	for {
		kind, offset, unread := r.dec.PeekKind(), r.dec.InputOffset(), r.dec.UnreadBuffer()
		blank := len(unread) - len(bytes.TrimLeft(unread, " \t\r\n,"))
		if blank < len(unread) || r.number == 0 {
			r.number = r.source.passTo(offset + int64(blank))
		}
		switch first := !r.began; {
		case kind == '{' && !r.closed:
			r.began = true
			return r.explain(json.UnmarshalDecode(r.dec, l))
		case kind == '[' && first:
			r.began, r.inArray = true, true
		case kind == ']' && r.inArray:
			r.inArray, r.closed = false, true
		case kind != 0 && r.closed:
			return errors.New("something follows the array")
		case kind != 0:
			return errors.New("a record must be a JSON object")
		}
		if _, err := r.dec.ReadToken(); err != nil {
			return r.explain(err)
		}
	}
}

func (r *reader) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case r.source.err != nil:
		return r.source.err
	case errors.Is(err, io.ErrUnexpectedEOF):
		return fmt.Errorf("%w, in the middle of this record or of an array", ErrCutShort)
	}
	return jsonmessage.Explain(err)
}

// lineCounter tells the line of an offset in what was read through it, and refuses a record that is too long.
type lineCounter struct {
	r     io.Reader
	limit int64
	// ahead has the runs of line feeds from start on. passed counts those before.
	ahead       []lineFeeds
	passed      int
	start, read int64
	err         error
}

// lineFeeds is a run of them, which ends before an offset.
type lineFeeds struct {
	end   int64
	count int
}

func (c *lineCounter) Read(p []byte) (int, error) {
	if c.read-c.start > c.limit {
		c.err = fmt.Errorf("the record is too large: the limit is %d MiB", c.limit>>20)
		return 0, c.err
	}
	n, err := c.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		c.err = fmt.Errorf("reading failed: %w", err)
	}
	for rest := p[:n]; ; {
		i := bytes.IndexByte(rest, '\n')
		if i < 0 {
			break
		}
		feeds := rest[i:]
		rest = bytes.TrimLeft(feeds, "\r\n")
		c.ahead = append(c.ahead, lineFeeds{c.read + int64(n-len(rest)), bytes.Count(feeds[:len(feeds)-len(rest)], []byte{'\n'})})
	}
	c.read += int64(n)
	return n, err
}

// passTo gives the line of the record that starts at offset.
func (c *lineCounter) passTo(offset int64) int {
	for c.start = offset; len(c.ahead) > 0 && c.ahead[0].end <= offset; c.ahead = c.ahead[1:] {
		c.passed += c.ahead[0].count
	}
	return c.passed + 1
}
