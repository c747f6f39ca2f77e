package redisstream

import (
	"time"
)

// WithBodyAge shortens the life of bodies that wait for their script.
func WithBodyAge(age time.Duration) Option { return func(o *options) { o.bodyAge = age } }
