package framework

import (
	"errors"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/message"
)

// topicWindows has how many parcels to try at once, for each topic of a broker that has lately been full. A broker may
// give a message to some subscriptions and refuse it for another, and then each try repeats it in the former.
type topicWindows map[message.Destination]int

// holdBack leaves the new parcels that are beyond their topic's window for later.
func (w topicWindows) holdBack(parcels []Parcel, marked []commit.Marked, markerOf func(message.Destination) *commit.Marker) {
	tried := map[message.Destination]int{}
	for i, p := range parcels {
		window, narrowed := w[p.To]
		if !narrowed || marked[i].Err != nil {
			continue
		}
		if _, stored := markerOf(p.To).Marks[p.Mark]; !stored {
			if tried[p.To]++; tried[p.To] > window {
				marked[i].Err = ErrNotTried
			}
		}
	}
}

// adjust narrows a topic's window to one parcel after a refusal, and widens it by one for each that is stored.
func (w topicWindows) adjust(parcels []Parcel, outcomes []error) {
	const wideOpen = 1024
	for i, p := range parcels {
		if outcomes[i] == nil && w[p.To] > 0 {
			if w[p.To]++; w[p.To] >= wideOpen {
				delete(w, p.To)
			}
		}
	}
	for i, p := range parcels {
		if p.To.IsTopic() && errors.Is(outcomes[i], ErrFull) {
			w[p.To] = 1
		}
	}
}
