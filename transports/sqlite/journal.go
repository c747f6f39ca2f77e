package sqlite

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/onmessage/onmessage/transports"
)

const (
	// noteOverhead is about what a note's row and index entry take beside its data.
	noteOverhead = 32
	// journalPageBytes is how much Journal reads before it lets go of its connection and visits.
	journalPageBytes = 1 << 20
)

// journal is a row of the journals table: one shard's notes of one kind.
type journal struct {
	id      int64
	shard   transports.Shard
	trouble bool
	// latest is the time of the newest note, and rolled that of the newest one dropped for lack of room.
	bytes, latest, rolled int64
}

func journalOf(r row) journal {
	return journal{r.int(0), transports.Shard(r.int(1)), r.int(2) != 0, r.int(3), r.int(4), r.int(5)}
}

// journal has an id of 0 if there is none.
func (tx *txn) journal(shard transports.Shard, trouble bool) journal {
	return journalOf(tx.first("read_journal", tx.namespace, int64(shard), trouble))
}

func (tx *txn) addNotes(notes []transports.Note, journalBytes int64) {
	for _, n := range notes {
		j := tx.journal(n.Shard, n.Trouble)
		if j.id == 0 {
			j.id = tx.insert("add_journal", tx.namespace, int64(n.Shard), n.Trouble)
		}
		j.latest = max(j.latest, tx.now) // keeps the order if the clock is set back
		j.bytes += int64(len(n.Data)) + noteOverhead
		tx.exec("add_note", j.id, j.latest, n.Data)
		if share := transports.JournalShare(journalBytes, n.Trouble); j.bytes > share {
			tx.trimJournal(&j, share-share/64) // a little extra, so that not every commit trims
		}
		tx.saveJournal(j)
	}
}

func (tx *txn) saveJournal(j journal) { tx.exec("save_journal", j.id, j.bytes, j.latest, j.rolled) }

func (tx *txn) journalHorizon() int64 { return tx.now - transports.JournalAge.Milliseconds() }

// trimJournal drops the notes that are too old, and then the oldest until the rest fit in limit.
func (tx *txn) trimJournal(j *journal, limit int64) {
	var lastID, lastAt int64
	for r := range tx.query("note_sizes", j.id) {
		if at := r.int(1); at >= tx.journalHorizon() {
			if j.bytes <= limit {
				break
			}
			j.rolled = at
		}
		lastID, lastAt = r.int(0), r.int(1)
		j.bytes -= r.int(2) + noteOverhead
	}
	if lastID != 0 {
		tx.exec("delete_notes", j.id, lastAt, lastID)
	}
}

func (tx *txn) trimJournals(totalBytes int64) {
	var journals []journal
	sizes := map[transports.Shard]int64{}
	for r := range tx.query("read_journals", tx.namespace) {
		journals = append(journals, journalOf(r))
	}
	trim := func(j *journal, limit int64) {
		before := *j
		if tx.trimJournal(j, limit); *j != before {
			tx.saveJournal(*j)
		}
	}
	for i := range journals {
		j := &journals[i]
		trim(j, j.bytes)
		sizes[j.shard] += j.bytes
	}
	limit := transports.JournalCap(slices.Sorted(maps.Values(sizes)), totalBytes)
	for _, j := range journals {
		if sizes[j.shard] > limit {
			trim(&j, transports.JournalShare(limit, j.trouble))
		}
		if j.latest < tx.journalHorizon() {
			tx.exec("delete_journal", j.id)
		}
	}
}

// Journal implements transports.Inspector.
func (t *Transport) Journal(ctx context.Context, shard transports.Shard, since time.Time, visit func([]byte)) (time.Time, error) {
	var rolled int64
	for _, trouble := range []bool{false, true} {
		at, id := since.UnixMilli(), int64(0)
		for size := journalPageBytes; size >= journalPageBytes; {
			var page [][]byte
			fromAt, fromID := at, id
			err := t.read(ctx, func(tx *txn) {
				page, size = nil, 0
				j := tx.journal(shard, trouble)
				rolled = max(rolled, j.rolled)
				for r := range tx.query("notes_after", j.id, max(fromAt, tx.journalHorizon()), fromID) {
					id, at, page = r.int(0), r.int(1), append(page, r.bytes(2))
					if size += len(r.bytes(2)) + noteOverhead; size >= journalPageBytes {
						break
					}
				}
			})
			if err != nil {
				return time.Time{}, err
			}
			for _, data := range page {
				visit(data)
			}
		}
	}
	if rolled == 0 {
		return time.Time{}, nil
	}
	return time.UnixMilli(rolled), nil
}
