package httpguard

import (
	"io"
	"net/http"
	"time"
)

// A client gets patience for a request or an answer, and a second more for each slowestRate bytes of it.
const (
	patience    = 10 * time.Second
	slowestRate = 16 << 10
)

func allowance(bytes int64) time.Duration {
	return patience + time.Duration(bytes)*time.Second/slowestRate
}

// LimitBody gives r's body, which fails with an *http.MaxBytesError past limit, and with os.ErrDeadlineExceeded if it
// comes too slowly.
func LimitBody(w http.ResponseWriter, r *http.Request, limit int64) io.ReadCloser {
	body := http.MaxBytesReader(w, r.Body, limit)
	if 0 <= r.ContentLength && r.ContentLength < slowestRate { // it would earn no second
		return body
	}
	return &pacedBody{ReadCloser: body, w: w}
}

// pacedBody puts off the server's read deadline as bytes arrive.
type pacedBody struct {
	io.ReadCloser
	w        http.ResponseWriter
	began    time.Time
	received int64
}

func (b *pacedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == nil {
		if b.received += int64(n); b.began.IsZero() {
			b.began = time.Now()
		}
		_ = http.NewResponseController(b.w).SetReadDeadline(b.began.Add(allowance(b.received))) // a middleware may hide deadlines
	}
	return n, err
}

// LimitAnswer bounds the time that the client has, from now, to take an answer of this size.
func LimitAnswer(w http.ResponseWriter, bytes int) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(allowance(int64(bytes))))
}

// DiscardBody sends the answer that was written, and then takes up to limit bytes that are left of r's body. Many
// clients read nothing until they have sent it all, and would otherwise see a broken pipe.
func DiscardBody(w http.ResponseWriter, r *http.Request, limit int64) {
	if r.ContentLength != 0 && http.NewResponseController(w).Flush() == nil {
		_, _ = io.Copy(io.Discard, LimitBody(w, r, limit))
	}
}
