package commit

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/onmessage/onmessage/internal/wire"
	"github.com/onmessage/onmessage/transports"
)

// A marker is the record by which messages from outside are stored exactly once. It names the forwarder whose turn
// it is, and holds a mark for each message that is stored but may still be at its source.
//
// A forwarder reads its source only after it has written the marker, and commits only if the marker is still as it
// wrote it. So whatever it read was either never stored, or has a mark, however long it was held up in between.
// The turn's end is only a courtesy, which keeps live forwarders from taking it from one another.
const markerVersion = 1

var (
	// ErrBusy says that it is another forwarder's turn.
	ErrBusy = errors.New("another process is forwarding")
	// ErrNoTurn says that a forwarder does not have the turn, or has lost it.
	ErrNoTurn = errors.New("it is not this forwarder's turn")
)

// Marker is one forwarder's view of a marker. On a store with no records it is kept in memory only.
type Marker struct {
	commits *Committer
	key     transports.RecordKey
	holder  string
	// version is the one that this forwarder wrote last, at renewed. It is empty without the turn.
	version string
	renewed time.Time
	Marks   map[string]struct{}
	// Turn is how long a turn lasts. TTL, if not 0, has the record vanish that long after it was last written.
	Turn, TTL time.Duration
}

// NewMarker touches no store. holder must be used by no other forwarder.
func (cm *Committer) NewMarker(key transports.RecordKey, holder string) *Marker {
	return &Marker{commits: cm, key: key, holder: holder, Marks: map[string]struct{}{}, Turn: cm.Lease}
}

// KeepsMarkers reports whether the store can write a record in the same commit as messages.
func (cm *Committer) KeepsMarkers() bool {
	return cm.About.Features.Has(transports.Schedules | transports.Transactions)
}

// HasTurn reports whether the turn was this forwarder's when it last heard.
func (mk *Marker) HasTurn() bool { return mk.version != "" || !mk.commits.KeepsMarkers() }

// Claim takes the turn, and adds the marks that earlier forwarders have left.
func (mk *Marker) Claim(ctx context.Context) error {
	cm := mk.commits
	if !cm.KeepsMarkers() {
		return nil
	}
	mk.version = ""
	ctx, cancel := context.WithTimeout(ctx, cm.Lease)
	defer cancel()
	records, err := cm.Store.Records(ctx, mk.key)
	if err != nil {
		return err
	}
	holder, until, left, err := decodeMarker(records[0].Value)
	switch {
	case err != nil:
		return fmt.Errorf("record %q: %w", mk.key.Name, err)
	case holder != mk.holder && until > cm.Store.Now().UnixMilli():
		return ErrBusy
	}
	c := new(Change)
	c.Durable = len(left) > 0 // the commit that they stand for may not have reached the replicas
	if _, err = mk.write(ctx, c, records[0].Version, left, mk.Turn); errors.Is(err, ErrNoTurn) {
		return ErrBusy
	}
	return err
}

// Renew makes the turn begin anew, if a quarter of it has passed.
func (mk *Marker) Renew(ctx context.Context) (err error) {
	if mk.version != "" && time.Since(mk.renewed) >= mk.Turn/4 {
		_, err = mk.write(ctx, new(Change), mk.version, nil, mk.Turn)
	}
	return err
}

// Release ends the turn. It deletes the record if that has no marks.
func (mk *Marker) Release(ctx context.Context) error {
	if mk.version == "" {
		return nil
	}
	_, err := mk.write(ctx, new(Change), mk.version, nil, 0)
	if err == nil || errors.Is(err, ErrNoTurn) {
		mk.version, err = "", nil
	}
	return err
}

// Store commits sends and their marks, within depth limits.
func (mk *Marker) Store(ctx context.Context, sends []*Outgoing, marks []string) (transports.Result, error) {
	c := &Change{Sends: sends}
	c.Admit = true
	c.KeepThroughCrash() // their source is about to delete them
	return mk.Commit(ctx, c, marks...)
}

// Commit commits c together with marks.
func (mk *Marker) Commit(ctx context.Context, c *Change, marks ...string) (transports.Result, error) {
	if !mk.HasTurn() {
		return transports.Result{}, ErrNoTurn
	}
	return mk.write(ctx, c, mk.version, marks, mk.Turn)
}

// write commits c with the marker, which gains the marks in added. After an error the version is kept: if the
// commit was stored after all, the next one finds that it has lost the turn.
func (mk *Marker) write(ctx context.Context, c *Change, version string, added []string, turn time.Duration) (transports.Result, error) {
	cm, now := mk.commits, time.Now()
	if c.Home = mk.key.Shard; cm.KeepsMarkers() {
		var value []byte
		if turn > 0 || len(mk.Marks) > 0 {
			value = encodeMarker(mk.holder, cm.Store.Now().Add(turn).UnixMilli(), slices.AppendSeq(slices.Clip(added), maps.Keys(mk.Marks)))
		}
		c.Replace(mk.key, version, value, mk.TTL)
	}
	result, err := cm.CommitBy(ctx, now.Add(cm.Lease), c)
	switch {
	case err != nil:
	case result.GuardFailed:
		mk.version, err = "", ErrNoTurn
	case !result.Refused():
		for _, mark := range added {
			mk.Marks[mark] = struct{}{}
		}
		if cm.KeepsMarkers() {
			mk.version, mk.renewed = c.Puts[len(c.Puts)-1].Version, now
		}
	}
	return result, err
}

func encodeMarker(holder string, until int64, marks []string) []byte {
	b := binary.AppendVarint(wire.AppendField([]byte{markerVersion}, holder), until)
	for _, mark := range marks {
		b = wire.AppendField(b, mark)
	}
	return b
}

func decodeMarker(value []byte) (holder string, until int64, marks []string, err error) {
	if len(value) == 0 {
		return "", 0, nil, nil
	}
	r := wire.NewReader(value)
	if r.Byte() > markerVersion {
		return "", 0, nil, transports.ErrNewerFormat
	}
	for holder, until = r.Text(), r.Int(); r.More(); {
		marks = append(marks, r.Text())
	}
	return holder, until, marks, r.Err()
}
