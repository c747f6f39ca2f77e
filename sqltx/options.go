package sqltx

import (
	"fmt"
	"regexp"
	"time"
)

// Defaults of the options.
const (
	DefaultPrefix    = "onmessage_"
	DefaultRetention = 7 * 24 * time.Hour
)

// Option changes a setting of Open or Schema.
type Option func(*settings)

type settings struct {
	prefix        string
	retention     time.Duration
	withoutCreate bool
}

// WithPrefix begins the tables' names with prefix. Each store and namespace needs tables of its own.
func WithPrefix(prefix string) Option { return func(s *settings) { s.prefix = prefix } }

// WithRetention sets how long the note of a handled message is kept, beyond its binding's MaxBackoff or RetryFor.
// On a broker, make it longer than the workers may be down. Elsewhere a note is renewed while its message waits or is dead.
func WithRetention(d time.Duration) Option { return func(s *settings) { s.retention = d } }

// WithoutCreate makes a missing table an error, for teams that apply Schema with their own migrations.
func WithoutCreate() Option { return func(s *settings) { s.withoutCreate = true } }

var prefixPattern = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

func resolve(dialect Dialect, opts []Option) (settings, *statements, error) {
	s := settings{prefix: DefaultPrefix, retention: DefaultRetention}
	for _, opt := range opts {
		opt(&s)
	}
	switch {
	case !prefixPattern.MatchString(s.prefix):
		return s, nil, fmt.Errorf("the prefix %q must be 1 to 40 of a-z, 0-9 and _, and not begin with a digit", s.prefix)
	case s.retention < time.Second:
		return s, nil, fmt.Errorf("the retention is %v; it must be at least 1s", s.retention)
	}
	statements, err := newStatements(dialect, s.prefix)
	return s, statements, err
}
