package redisstream

import (
	"math"
	"time"
)

// WithBodyAge shortens the life of bodies that wait for their script.
func WithBodyAge(age time.Duration) Option { return func(o *options) { o.bodyAge = age } }

// InFormat1 keeps a transport from raising the format for speed, as a worker of the first release would.
func InFormat1() Option { return func(o *options) { o.firstOffer = math.MaxInt64 } }
