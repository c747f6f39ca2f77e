package commit

import (
	"slices"

	"github.com/onmessage/onmessage/transports"
)

// coalesce joins the appends that go to the same queues, since a store does much of its work once for each append.
// Every queue still gets its entries in the same order.
func coalesce(appends []transports.Append) []transports.Append {
	if len(appends) < 3 || slices.ContainsFunc(appends, mayHaveDuplicates) { // a Result knows those by their places
		return appends
	}
	joined, latest := make([]transports.Append, 0, len(appends)), map[transports.Queue]int{}
	for _, a := range appends {
		if len(a.Queues) > 0 {
			at, known := latest[a.Queues[0]]
			if known && joined[at].Dead == a.Dead && sameQueues(joined[at].Queues, a.Queues) &&
				!slices.ContainsFunc(a.Queues, func(q transports.Queue) bool { return latest[q] != at }) {
				joined[at].Entries = append(joined[at].Entries, a.Entries...)
				continue
			}
		}
		for _, q := range a.Queues {
			latest[q] = len(joined)
		}
		a.Entries = slices.Clip(a.Entries)
		joined = append(joined, a)
	}
	return joined
}

func mayHaveDuplicates(a transports.Append) bool {
	return a.DedupKeys != nil || slices.ContainsFunc(a.Entries, func(e transports.Entry) bool { return e.UniqueKey != "" })
}
