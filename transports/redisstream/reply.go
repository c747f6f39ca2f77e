package redisstream

import (
	"strings"
	"time"
)

// reply is a script's answer, or a part of one. Its accessors give zero values for what is not there.
type reply struct{ value any }

func (r reply) list() []any {
	list, _ := r.value.([]any)
	return list
}

func (r reply) len() int { return len(r.list()) }

func (r reply) at(i int) reply {
	if list := r.list(); i < len(list) {
		return reply{list[i]}
	}
	return reply{}
}

func (r reply) int() int64 {
	n, _ := r.value.(int64)
	return n
}

// millis reads a number of milliseconds. Past 35 years it gives that much, so as not to overflow.
func (r reply) millis() time.Duration { return time.Duration(min(r.int(), 1<<40)) * time.Millisecond }

func (r reply) text() string {
	s, _ := r.value.(string)
	return s
}

func (r reply) bytes() []byte {
	if s := r.text(); s != "" {
		return []byte(s)
	}
	return nil
}

func (r reply) texts() []string {
	texts := make([]string, r.len())
	for i := range texts {
		texts[i] = r.at(i).text()
	}
	return texts
}

// recordOf is base.lua's function of that name.
func recordOf(fields []string) []byte {
	if len(fields) == 2 && fields[0] == streamField {
		return []byte(fields[1])
	}
	return []byte(strings.Join(fields, " "))
}
