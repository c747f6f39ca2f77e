package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"
)

// soldOut fails every attempt to ship it in a demo, and so ends as a dead letter.
const soldOut = "hammock"

var (
	demoItems   = []string{"lamp", "kettle", "atlas", "umbrella", "chair", "radio"}
	demoStreets = []string{"Main St", "Harbour Rd", "Mill Lane", "Station Sq"}
)

func pick[T any](from []T) T { return from[rand.IntN(len(from))] }

func randomOrder() order {
	o := order{
		Customer: fmt.Sprint("customer-", rand.IntN(500)), Item: pick(demoItems), Cents: 500 + rand.Int64N(20_000),
		Address: fmt.Sprint(1+rand.IntN(99), " ", pick(demoStreets)),
	}
	switch luck := rand.IntN(100); {
	case luck < 4:
		o.Cents += creditLimit
	case luck < 6:
		o.Address = fmt.Sprint("PO Box ", 1+rand.IntN(900))
	case luck < 7:
		o.Item = soldOut
	}
	return o
}

// orderAtRandom places about perSecond orders a second, at uneven intervals.
func (s *shop) orderAtRandom(ctx context.Context, perSecond uint) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(time.Duration(rand.ExpFloat64() * float64(time.Second) / float64(perSecond))):
		}
		// An order that is under way at shutdown is finished.
		if _, err := s.place(context.WithoutCancel(ctx), randomOrder()); err != nil {
			return err
		}
	}
}
