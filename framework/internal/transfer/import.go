package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/onmessage/onmessage/framework/internal/client"
	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/transports"
)

// A chunk is stored in one commit for each shard. Where chunks end decides which inputs count as the same, so these
// stay as they are.
const (
	chunkItems = 1000
	chunkBytes = 2 << 20
)

// Imported says what an import did, also if it failed.
type Imported struct {
	// Messages counts those that were stored now, and Skipped those that were imported before or are in their queue.
	Messages int `json:"messages"`
	Skipped  int `json:"skipped"`
	// Expired counts those of Messages whose time of expiry had passed, which no handler will get.
	Expired int `json:"expired"`
	// Duplicates counts the messages with no id whose DedupKey or UniqueKey was taken. Unrouted counts those that no
	// subscription matched. Neither kind was stored.
	Duplicates int `json:"duplicates"`
	Unrouted   int `json:"unrouted"`
	// Queues counts the queues and subscriptions that were declared, and Paused those of them that the input paused.
	Queues int `json:"queues"`
	Paused int `json:"paused"`
	// Kept counts the declarations that were left out: queues, subscriptions, retentions and schedules that were imported
	// before, even if they have been changed or deleted since, and schedules whose name is taken.
	Kept int `json:"kept"`
	// Changing says that the input is an export of queues that were in use.
	Changing bool `json:"changing"`
}

type importer struct {
	commits  *commit.Committer
	name     string
	progress func(done int)
	section  int
	ledgers  map[transports.Shard]*ledger
	// present has the messages that each queue in surveyed held before this import came to it.
	present  bag
	surveyed map[transports.Queue]bool
	Imported
}

// Import stores what r describes, less what imports of this name have stored before.
func Import(ctx context.Context, c *client.Client, r io.Reader, name string, progress func(done int)) (Imported, error) {
	// With the App's own committer, the App would begin to fold notices while their groups' parts are still to come.
	commits := &commit.Committer{Client: c, OnAppend: func(*transports.Append) {}, Serve: func(transports.Queue) {}}
	im := &importer{commits: commits, name: name, progress: progress, ledgers: map[transports.Shard]*ledger{}, surveyed: map[transports.Queue]bool{}}
	defer im.release(ctx)

	storing, ctx := errgroup.WithContext(ctx)
	chunks, spare := make(chan []item, 1), make(chan []item, 3)
	storing.Go(func() error {
		for chunk := range chunks {
			if err := im.store(ctx, chunk); err != nil {
				return err
			}
			select {
			case spare <- chunk:
			default:
			}
		}
		return nil
	})
	lines := newReader(r)
	readErr := readChunks(lines, &parser{commits: commits}, func(chunk []item) (stored []item, _ error) {
		select {
		case chunks <- chunk:
		case <-ctx.Done():
		}
		select {
		case stored = <-spare:
		default:
		}
		return stored, ctx.Err()
	})
	close(chunks)
	err := cmp.Or(storing.Wait(), readErr)
	im.Changing = lines.changing
	return im.Imported, err
}

// readChunks yields runs of items of one kind. The chunk in which it meets a fault is left out.
// yield may give back an earlier chunk, whose memory is then used again.
func readChunks(lines *reader, p *parser, yield func([]item) ([]item, error)) error {
	var chunk, stored []item
	var l line
	for size := 0; ; {
		err := lines.next(&l)
		if errors.Is(err, io.EOF) && len(chunk) > 0 {
			_, err = yield(chunk)
			return err
		} else if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		var it item
		if len(chunk) < len(stored) {
			it = stored[len(chunk)].recycle()
		}
		if err := p.parse(&l, &it); err != nil {
			return lines.fault(err)
		}
		if len(chunk) > 0 && (it.kind != chunk[0].kind || lines.section != chunk[0].section || len(chunk) == chunkItems || size >= chunkBytes) {
			if stored, err = yield(chunk); err != nil {
				return err
			}
			chunk, size = stored[:0], 0
		}
		it.number, it.index, it.section = lines.number, len(chunk), lines.section
		chunk, size = append(chunk, it), size+it.size
	}
}

// store commits a chunk, shard by shard.
func (im *importer) store(ctx context.Context, chunk []item) error {
	// Each export in the input is a run of its own, and so leaves out what it shares with those before it.
	if chunk[0].section != im.section {
		im.release(ctx)
		im.section, im.present = chunk[0].section, bag{}
		clear(im.ledgers)
		clear(im.surveyed)
	}
	var shards []transports.Shard
	byShard := map[transports.Shard][]*item{}
	for i := range chunk {
		var shard transports.Shard
		if im.commits.UsesOutboxes() {
			shard = chunk[i].shard
		}
		if byShard[shard] == nil {
			shards = append(shards, shard)
		}
		byShard[shard] = append(byShard[shard], &chunk[i])
	}
	for _, shard := range shards {
		if im.ledgers[shard] == nil {
			im.ledgers[shard] = newLedger(im.commits, shard, im.name)
		}
		var err error
		if chunk[0].kind == kindSend {
			err = im.send(ctx, im.ledgers[shard], byShard[shard], chunk)
		} else {
			err = im.restore(ctx, im.ledgers[shard], byShard[shard])
		}
		if err != nil {
			return err
		}
	}
	im.progress(im.Messages + im.Skipped + im.Duplicates + im.Unrouted)
	return nil
}

// faultOf names the lines of items in err.
func faultOf(items []*item, err error) error {
	if err == nil || errors.Is(err, commit.ErrNoTurn) {
		return err
	} else if len(items) == 1 {
		return fmt.Errorf("line %d: %w", items[0].number, err)
	}
	return fmt.Errorf("lines %d to %d: %w", items[0].number, items[len(items)-1].number, err)
}

// restore stores those of items that no import has stored, and that are not there already.
func (im *importer) restore(ctx context.Context, l *ledger, items []*item) error {
	kind := items[0].kind
	return l.withTurn(ctx, func() error {
		for i := 0; i < len(items) && kind == kindMessage; i++ {
			if i == 0 || items[i].queue != items[i-1].queue {
				if err := im.survey(ctx, l, items[i].queue); err != nil {
					return faultOf(items[i:i+1], err)
				}
			}
		}
		items = slices.DeleteFunc(items, func(it *item) bool {
			imported, present := l.earlier.take(it.print), im.present.take(it.print)
			if (imported || present) && kind == kindMessage && isCounted(it.queue) {
				im.Skipped++
			} else if imported && (it.declaration != nil || it.isSchedule()) {
				im.Kept++
			}
			return imported || present
		})
		if len(items) == 0 {
			return nil
		}
		c, err := im.prepare(ctx, items)
		if err != nil {
			return err
		}
		prints := make([]print, len(items))
		for i, it := range items {
			prints[i] = it.print
		}
		if _, err := l.commit(ctx, c, prints, false); err != nil {
			return faultOf(items, err)
		}
		for _, it := range items {
			if kind == kindQueue {
				if im.Queues++; it.declaration.Paused {
					im.Paused++
				}
			} else if kind == kindMessage && isCounted(it.queue) {
				im.countStored(&it.entry, it.dead)
			}
		}
		return nil
	})
}

func (im *importer) countStored(e *transports.Entry, dead bool) {
	if im.Messages++; e.Expires != 0 && !dead && e.Expires <= im.commits.Store.Now().UnixMilli() {
		im.Expired++
	}
}

// release ends the turns. Without that, the next import only waits a moment.
func (im *importer) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	for _, l := range im.ledgers {
		_ = l.marker.Release(ctx)
	}
}
