package watermillbridge

import (
	"context"
	"errors"
	"fmt"
	"slices"

	wm "github.com/ThreeDotsLabs/watermill/message"

	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports/watermill/convert"
)

var errNackedByMiddleware = errors.New("nacked by a Watermill middleware")

type originalKey struct{}

// Middleware lets Watermill's handler middleware wrap a handler. The first one is outermost.
//
// The handler sees what they did to the payload, the metadata and the context. An Ack or Nack of theirs decides the
// outcome, as in a Router, though only once they have returned. They may not produce messages, since there is no
// topic for those.
func Middleware(middleware ...wm.HandlerMiddleware) handlers.Middleware {
	return func(next handlers.Handler) handlers.Handler {
		chain := wm.HandlerFunc(func(w *wm.Message) ([]*wm.Message, error) {
			m := message.Message{ID: w.UUID}
			if original, ok := w.Context().Value(originalKey{}).(*message.Message); ok {
				m = *original
			}
			convert.FromWatermill(w, &m)
			return nil, next.OnMessage(w.Context(), &m)
		})
		for _, wrap := range slices.Backward(middleware) {
			chain = wrap(chain)
		}
		return handlers.Func(func(ctx context.Context, m *message.Message) error {
			w := convert.ToWatermill(m)
			w.SetContext(context.WithValue(ctx, originalKey{}, m))
			produced, err := chain(w)
			if err == nil && len(produced) > 0 {
				err = fmt.Errorf("a Watermill middleware produced %d messages, which have no topic to go to", len(produced))
			}
			switch {
			case err != nil && !w.Nack():
				return nil //nolint:nilerr // it was acknowledged before it failed
			case err == nil && !w.Ack():
				return errNackedByMiddleware
			}
			return err
		})
	}
}
