package httpguard

import (
	"crypto/sha256"
	"crypto/subtle"
	"time"
)

const (
	// guessInterval is the least time between two wrong secrets, from all clients together.
	guessInterval = 500 * time.Millisecond
	// guessPatience is how long a secret waits to be checked.
	guessPatience = 10 * time.Second
)

// Secret is held as a digest. Digests have one length, so a comparison's time reveals neither the secret nor its length.
type Secret [sha256.Size]byte

// SecretOf gives the Secret that is text.
func SecretOf(text string) Secret { return sha256.Sum256([]byte(text)) }

// Is reports whether given is the secret.
func (s Secret) Is(given string) bool {
	digest := SecretOf(given)
	return subtle.ConstantTimeCompare(s[:], digest[:]) == 1
}

// Verdict is what a Gate makes of a password or a token.
type Verdict int

// The verdicts. Crowded says that too many wrong secrets were ahead of this one to check it.
const (
	Wrong Verdict = iota
	Right
	Crowded
)

// Gate checks secrets one at a time. The right one waits for its turn too, or a guesser could tell it by its speed.
type Gate struct {
	secret Secret
	turn   chan struct{}
}

// NewGate makes a Gate for one secret.
func NewGate(secret string) *Gate { return &Gate{SecretOf(secret), make(chan struct{}, 1)} }

// Check takes at most two wrong secrets a second. known says that the client has given the right one before, and so
// is not held up by others' guesses. That alone admits nobody.
func (g *Gate) Check(given string, known bool) Verdict {
	right := g.secret.Is(given)
	if right && known {
		return Right
	}
	select {
	case g.turn <- struct{}{}:
		defer func() { <-g.turn }()
	case <-time.After(guessPatience):
		return Crowded
	}
	if right {
		return Right
	}
	time.Sleep(guessInterval) // also if the client has left
	return Wrong
}
