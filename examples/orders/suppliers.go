package main

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

var (
	errDeclined      = errors.New("card declined")
	errBankBusy      = errors.New("the bank answered 429 Too Many Requests")
	errUndeliverable = errors.New("the carrier does not deliver to a PO Box")
)

const creditLimit = 100_000

// suppliers stand in for a bank, a carrier and a mail server. A real one would get the order's id as its
// idempotency key, so that a repeated call charges or ships nothing more.
type suppliers struct{ unreliable bool }

// call takes about the usual time, and has this chance to fail, if the suppliers are unreliable.
func (s suppliers) call(usual time.Duration, chance float64, failures ...error) error {
	if !s.unreliable {
		return nil
	}
	time.Sleep(usual/2 + time.Duration(rand.ExpFloat64()*float64(usual/2)))
	if rand.Float64() < chance {
		return pick(failures)
	}
	return nil
}

func (s suppliers) charge(o order) error {
	if o.Cents > creditLimit {
		return errDeclined
	}
	return s.call(120*time.Millisecond, 0.08, errBankBusy, fmt.Errorf("charge %d cents: the bank timed out", o.Cents))
}

func (s suppliers) ship(o order) error {
	switch {
	case strings.HasPrefix(o.Address, "PO Box"):
		return fmt.Errorf("%s: %w", o.Address, errUndeliverable)
	case s.unreliable && o.Item == soldOut:
		return fmt.Errorf("warehouse %d has no %s in stock", 1+rand.IntN(3), o.Item)
	}
	return s.call(200*time.Millisecond, 0.04, errors.New("the carrier answered 503 Service Unavailable"))
}

func (s suppliers) reachMailServer() error {
	return s.call(40*time.Millisecond, 0.02, errors.New("smtp: 421 try again later"))
}
