package selector

import (
	"slices"
	"strings"
	"unicode/utf8"
)

const noEscape rune = -1

// likePattern is a LIKE pattern split at each %. A segment matches a fixed
// number of characters, so its leftmost match is always the best one and is
// never revisited: matching takes at most len(pattern) * len(s) steps.
type likePattern struct {
	segments []likeSegment // one more than there are % wildcards
}

type likeSegment []likePiece

// likePiece is a run of _ wildcards and the literal text after it.
type likePiece struct {
	skip int
	text string
}

// compileLike fails if an escape character escapes neither a wildcard nor itself.
func compileLike(source string, escape rune) (pattern *likePattern, ok bool) {
	var b likeBuilder
	escaped := false
	for _, r := range source {
		switch {
		case escaped:
			if r != '%' && r != '_' && r != escape {
				return nil, false
			}
			b.text.WriteRune(r)
			escaped = false
		case r == escape:
			escaped = true
		case r == '%':
			b.endSegment()
		case r == '_':
			b.skipCharacter()
		default:
			b.text.WriteRune(r)
		}
	}
	b.endSegment()
	return &likePattern{b.segments}, !escaped
}

type likeBuilder struct {
	segments []likeSegment
	pieces   likeSegment
	skip     int
	text     strings.Builder
}

func (b *likeBuilder) skipCharacter() {
	if b.text.Len() > 0 {
		b.endPiece()
	}
	b.skip++
}

func (b *likeBuilder) endPiece() {
	b.pieces = append(b.pieces, likePiece{skip: b.skip, text: b.text.String()})
	b.skip = 0
	b.text.Reset()
}

// endSegment leaves every segment with at least one piece, possibly empty.
func (b *likeBuilder) endSegment() {
	b.endPiece()
	b.segments = append(b.segments, b.pieces)
	b.pieces = nil
}

func (p *likePattern) matches(s string) bool {
	last := len(p.segments) - 1
	s, ok := p.segments[0].cutPrefix(s)
	if !ok || last == 0 {
		return ok && s == ""
	}
	if s, ok = p.segments[last].cutSuffix(s); !ok {
		return false
	}
	for _, segment := range p.segments[1:last] {
		if s, ok = segment.cutThroughFirstMatch(s); !ok {
			return false
		}
	}
	return true
}

func (segment likeSegment) cutPrefix(s string) (rest string, ok bool) {
	for _, piece := range segment {
		if s, ok = dropFirst(s, piece.skip); !ok {
			return "", false
		}
		if s, ok = strings.CutPrefix(s, piece.text); !ok {
			return "", false
		}
	}
	return s, true
}

func (segment likeSegment) cutSuffix(s string) (rest string, ok bool) {
	for _, piece := range slices.Backward(segment) {
		if s, ok = strings.CutSuffix(s, piece.text); !ok {
			return "", false
		}
		if s, ok = dropLast(s, piece.skip); !ok {
			return "", false
		}
	}
	return s, true
}

func (segment likeSegment) cutThroughFirstMatch(s string) (rest string, ok bool) {
	anchor := segment[0]
	if s, ok = dropFirst(s, anchor.skip); !ok {
		return "", false
	}
	for {
		at := strings.Index(s, anchor.text)
		if at < 0 {
			return "", false
		}
		if rest, ok = segment[1:].cutPrefix(s[at+len(anchor.text):]); ok {
			return rest, true
		}
		// The anchor has text here: only the last piece of a segment can lack it.
		s = s[at+1:]
	}
}

func dropFirst(s string, characters int) (rest string, ok bool) {
	for ; characters > 0 && s != ""; characters-- {
		_, size := utf8.DecodeRuneInString(s)
		s = s[size:]
	}
	return s, characters == 0
}

func dropLast(s string, characters int) (rest string, ok bool) {
	for ; characters > 0 && s != ""; characters-- {
		_, size := utf8.DecodeLastRuneInString(s)
		s = s[:len(s)-size]
	}
	return s, characters == 0
}
