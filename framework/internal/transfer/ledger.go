package transfer

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

const (
	// Memory is how long a store remembers what was imported.
	Memory = 7 * 24 * time.Hour
	// turn is short, so that an import which follows a killed one hardly waits.
	turn         = time.Second
	pagesPerRead = 64
)

// print tells one record from all others.
type print [16]byte

func printOf(parts ...[]byte) print {
	sum := sha256.Sum256(bytes.Join(parts, []byte{0}))
	return print(sum[:])
}

// bag holds prints, each as often as it was added: a replay can put one id in a queue twice.
type bag struct {
	prints []print
	taken  []bool
}

func comparePrints(x, y print) int { return bytes.Compare(x[:], y[:]) }

// add leaves the bag to be sorted.
func (b *bag) add(p print) {
	if len(b.taken) > 0 {
		left := b.prints[:0]
		for i, taken := range b.taken {
			if !taken {
				left = append(left, b.prints[i])
			}
		}
		b.prints, b.taken = left, nil
	}
	b.prints = append(b.prints, p)
}

// find gives the place of a p that has not been taken, or -1.
func (b *bag) find(p print) int {
	if len(b.taken) < len(b.prints) {
		slices.SortFunc(b.prints, comparePrints)
		b.taken = make([]bool, len(b.prints))
	}
	for i, _ := slices.BinarySearchFunc(b.prints, p, comparePrints); i < len(b.prints) && b.prints[i] == p; i++ {
		if !b.taken[i] {
			return i
		}
	}
	return -1
}

// take reports whether p was in the bag.
func (b *bag) take(p print) bool {
	i := b.find(p)
	if i >= 0 {
		b.taken[i] = true
	}
	return i >= 0
}

// ledger is what imports of one name have stored in one shard. It is a forwarder's marker whose source never forgets,
// so each mark stands for a whole commit: it names a page, a record with the prints of what that commit stored.
type ledger struct {
	commits *commit.Committer
	marker  *commit.Marker
	key     transports.RecordKey
	// earlier has the prints that other runs have stored, from the pages in read.
	earlier bag
	read    map[string]bool
	// lastPage is the latest that this run wrote.
	lastPage string
}

func newLedger(cm *commit.Committer, shard transports.Shard, name string) *ledger {
	key := transports.RecordKey{Shard: shard, Name: fmt.Sprintf("import/%x", printOf([]byte(name)))}
	marker := cm.NewMarker(key, cm.NewOwner())
	marker.Turn, marker.TTL = turn, Memory
	return &ledger{commits: cm, marker: marker, key: key, read: map[string]bool{}}
}

func (l *ledger) pageKey(page string) transports.RecordKey {
	return transports.RecordKey{Shard: l.key.Shard, Name: l.key.Name + "/" + page}
}

// withTurn calls step once it has the turn and knows all that was stored before, and again if the turn was lost.
func (l *ledger) withTurn(ctx context.Context, step func() error) error {
	for {
		if !l.marker.HasTurn() {
			busy := func(err error) bool { return errors.Is(err, commit.ErrBusy) }
			if err := wait.Retry(ctx, busy, func() error { return l.marker.Claim(ctx) }); err != nil {
				return err
			} else if err := l.readPages(ctx); err != nil {
				return err
			}
		}
		if err := step(); !errors.Is(err, commit.ErrNoTurn) {
			return err
		}
	}
}

func (l *ledger) readPages(ctx context.Context) error {
	var unread []string
	for page := range l.marker.Marks {
		if !l.read[page] || page == l.lastPage {
			unread = append(unread, page)
		}
	}
	for pages := range slices.Chunk(unread, pagesPerRead) {
		keys := make([]transports.RecordKey, len(pages))
		for i, page := range pages {
			keys[i] = l.pageKey(page)
		}
		records, err := l.commits.Store.Records(ctx, keys...)
		if err != nil {
			return err
		}
		for i, page := range pages {
			switch value := records[i].Value; {
			case len(value) == 0 && page == l.lastPage:
				return errors.New("the store has lost its latest writes, and some of this import with them")
			case len(value) == 0:
				delete(l.marker.Marks, page)
			case !l.read[page]:
				for l.read[page] = true; len(value) >= len(print{}); value = value[len(print{}):] {
					l.earlier.add(print(value))
				}
			}
		}
	}
	return nil
}

// commit stores c, and notes prints in the same step. With supersede, those take the place of the last page.
func (l *ledger) commit(ctx context.Context, c *commit.Change, prints []print, supersede bool) (transports.Result, error) {
	page, value := rand.Text()[:12], make([]byte, 0, len(prints)*len(print{}))
	for i := range prints {
		value = append(value, prints[i][:]...)
	}
	c.Admit, c.Durable = true, true
	c.Puts = []transports.Put{{Key: l.pageKey(page), Record: transports.Record{Version: page, Value: value}, TTL: Memory}}
	if err := ctx.Err(); err != nil {
		return transports.Result{}, err
	}
	// A commit that is cut short would leave the counts in doubt.
	ctx, cancel := wait.PastEnd(ctx, time.Second, 0)
	defer cancel()
	if supersede {
		c.Puts = append(c.Puts, transports.Put{Key: l.pageKey(l.lastPage)})
		delete(l.marker.Marks, l.lastPage)
	}
	result, err := l.marker.Commit(ctx, c, page)
	if err == nil && !result.Refused() {
		l.read[page], l.lastPage = true, page
	} else if supersede {
		l.marker.Marks[l.lastPage] = struct{}{}
	}
	return result, err
}
