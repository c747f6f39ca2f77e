// Package wire reads and writes the varints and length-prefixed fields that the stored formats are made of.
package wire

import (
	"encoding/binary"
	"errors"
)

// ErrMalformed is what a Reader reports once its input has run out or made no sense.
var ErrMalformed = errors.New("truncated or malformed data")

// AppendField appends a length and then the bytes.
func AppendField[T string | []byte](b []byte, field T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(field))), field...)
}

// Reader reads fields in turn. After a failure every read gives a zero value, so Err is checked once, at the end.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader reads from b, which the slices that it returns share.
func NewReader(b []byte) Reader { return Reader{rest: b} }

// Err reports whether any read failed.
func (r *Reader) Err() error {
	if r.failed {
		return ErrMalformed
	}
	return nil
}

// Fail marks the input as malformed.
func (r *Reader) Fail() { r.rest, r.failed = nil, true }

// More reports whether input is left.
func (r *Reader) More() bool { return len(r.rest) > 0 }

// Rest reads all that is left.
func (r *Reader) Rest() []byte { return r.Fixed(len(r.rest)) }

// Fixed reads n bytes.
func (r *Reader) Fixed(n int) []byte {
	if n < 0 || n > len(r.rest) {
		r.Fail()
		return nil
	}
	field := r.rest[:n:n]
	r.rest = r.rest[n:]
	return field
}

// Byte reads one byte.
func (r *Reader) Byte() byte {
	if b := r.Fixed(1); b != nil {
		return b[0]
	}
	return 0
}

// Bytes16 reads an id.
func (r *Reader) Bytes16() (id [16]byte) {
	copy(id[:], r.Fixed(len(id)))
	return id
}

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	v, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.Fail()
		return 0
	}
	r.rest = r.rest[n:]
	return v
}

// Int reads a signed varint.
func (r *Reader) Int() int64 {
	v := r.Uint()
	return int64(v>>1) ^ -int64(v&1)
}

// Count reads how many items follow, each of at least one byte, so that it is safe to allocate by.
func (r *Reader) Count() int {
	n := r.Uint()
	if n > uint64(len(r.rest)) {
		r.Fail()
		return 0
	}
	return int(n)
}

// Field reads what AppendField wrote.
func (r *Reader) Field() []byte { return r.Fixed(r.Count()) }

// Text reads a field as a string.
func (r *Reader) Text() string { return string(r.Field()) }
