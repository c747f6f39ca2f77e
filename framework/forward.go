package framework

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/onmessage/onmessage/framework/internal/commit"
	"github.com/onmessage/onmessage/framework/internal/consuming"
	"github.com/onmessage/onmessage/framework/internal/telemetry"
	"github.com/onmessage/onmessage/internal/envelope"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// What a Forwarder answers, beside the errors of Send.
var (
	// ErrBusy says that it is another forwarder's turn. Claim again later.
	ErrBusy = commit.ErrBusy
	// ErrNoTurn asks for a Claim. Whatever was read from the source before that must be read again.
	ErrNoTurn = commit.ErrNoTurn
	// ErrNotTried marks a parcel that was left, so as not to overtake one that failed.
	ErrNotTried = commit.ErrNotTried
	// ErrAwaitingSubscriptions marks a parcel for a topic, for up to one lease after Redis turns out to have no subscriptions
	// for its first segment, or to have lost one. Workers declare them again in that time.
	// A Send fails with it if its context ends while it waits for a subscription that the store has lost.
	ErrAwaitingSubscriptions = commit.ErrAwaitingSubscriptions
	// ErrDamaged marks a parcel whose Data is not what Encode gave.
	ErrDamaged = commit.ErrDamaged
)

// Parcel is a message that is encoded, to be kept elsewhere until a Forwarder stores it.
type Parcel struct {
	// ID is the id that the message will have. Forward does not read it.
	ID string
	To message.Destination
	// Data has the id, headers, trace context and body. Every later release reads it.
	Data []byte
	// Mark is for the caller to set before Forward: a few bytes that tell it from all other messages of its source.
	Mark string
}

// Encode checks m as Send does, and gives it an id and ctx's trace context. It does not touch the store.
func (a *App) Encode(ctx context.Context, to message.Destination, m *message.Message) (p Parcel, err error) {
	if err := errors.Join(a.configErr, to.Validate()); err != nil {
		return p, err
	}
	ctx, op := a.client.Telemetry.StartSend(ctx, to, 1)
	defer func() { op.End(ctx, err) }()
	if p, err = a.pack(to, m, a.envelopeFor(ctx), transports.ID{}, 0); err == nil {
		op.SetID(p.ID)
		consuming.CountEncoded(ctx, transports.Queue{Destination: to})
	}
	return p, err
}

// EncodeCopy is Encode for a message that has been in another store, which from describes.
//
// It keeps m.ID, if there is one, except for the last five characters, which name the destination. A DedupKey that
// the other store has applied is not applied again. A header that this store cannot act on is not refused.
func (a *App) EncodeCopy(ctx context.Context, from transports.Description, to message.Destination, m *message.Message) (p Parcel, err error) {
	var id transports.ID
	if m != nil && m.ID != "" {
		id, err = transports.ParseID(m.ID)
	}
	if err := errors.Join(err, a.configErr, to.Validate()); err != nil {
		return p, err
	}
	flags := commit.Copied
	if from.Features.Has(transports.Dedup) {
		flags |= commit.Deduplicated
	}
	return a.pack(to, m, envelope.Extras{Carrier: a.client.Telemetry.Inject(ctx)}, id, flags)
}

func (a *App) pack(to message.Destination, m *message.Message, extras envelope.Extras, id transports.ID, flags commit.ParcelFlags) (Parcel, error) {
	id, data, err := a.commits.Pack(to, m, extras, id, flags)
	if err != nil {
		return Parcel{}, commit.SendError(to, err)
	}
	return Parcel{ID: id.String(), To: to, Data: data}, nil
}

// Forwarder moves parcels from a source outside the store into it, each exactly once, whichever process dies or
// stalls when. Packages sqltx and relay are built on it. It is for one goroutine, which goes round like this:
//
//  1. Claim the turn. Forwarders of one source take turns, for each shard of a cluster or else for the whole store.
//  2. Read the source, only now.
//  3. Forward. The store notes each parcel's Mark in the same commit, and passes over those that it has noted.
//  4. Remove what was stored from the source, and then Forget its marks.
//  5. Release the turn when there is nothing to do. If no marks are left, nothing is left in the store.
type Forwarder struct {
	app          *App
	name, holder string
	markers      map[transports.Shard]*commit.Marker
	routes       commit.RouteWatch
	windows      topicWindows
}

// Forwarder gives one for the source of this name, which must be the same in every process and after a restart.
func (a *App) Forwarder(source string) (*Forwarder, error) {
	switch {
	case source == "":
		return nil, errors.New("a Forwarder needs the name of its source")
	case a.configErr != nil:
		return nil, a.configErr
	case a.client.Fetching.Ctx.Err() != nil:
		return nil, ErrClosed
	}
	sum := sha256.Sum256([]byte(source))
	return &Forwarder{app: a, name: fmt.Sprintf("marker/%x", sum[:16]), holder: a.client.NewOwner(), markers: map[transports.Shard]*commit.Marker{}, windows: topicWindows{}}, nil
}

// Exact reports whether the store keeps turns and marks, as Redis and SQLite do. On a broker every Claim succeeds,
// and what was stored just before a crash is stored again.
func (f *Forwarder) Exact() bool { return f.app.commits.KeepsMarkers() }

func (f *Forwarder) markerOf(to message.Destination) *commit.Marker {
	var shard transports.Shard
	if f.app.client.UsesOutboxes() {
		shard = transports.ShardOf(to)
	}
	if f.markers[shard] == nil {
		f.markers[shard] = f.app.commits.NewMarker(transports.RecordKey{Shard: shard, Name: f.name}, f.holder)
	}
	return f.markers[shard]
}

// Claim takes the turn for each of these destinations, and gives one outcome for each. A turn lasts a lease from the
// last Claim, Forward or Renew. The marks that earlier forwarders have left are added to Marks.
func (f *Forwarder) Claim(ctx context.Context, to ...message.Destination) []error {
	errs, outcomes := make([]error, len(to)), map[*commit.Marker]error{}
	if len(to) > 0 {
		f.routes.Doubt() // a loss takes the turn with it, so a Claim follows each
	}
	for i := range to {
		marker := f.markerOf(to[i])
		if _, tried := outcomes[marker]; !tried {
			outcomes[marker] = marker.Claim(ctx)
		}
		errs[i] = outcomes[marker]
	}
	return errs
}

// Forward stores parcels in order, and gives one outcome for each: nil if it is stored, now or earlier. It does not
// wait at a depth limit, but stores what fits. After a failure, other than ErrDamaged, it leaves the later parcels
// of that turn. Any that failed may be given again.
func (f *Forwarder) Forward(ctx context.Context, parcels []Parcel) []error {
	errs, marked, byMarker := make([]error, len(parcels)), make([]commit.Marked, len(parcels)), map[*commit.Marker][]*commit.Marked{}
	err := f.app.readyToSend(ctx)
	if slices.ContainsFunc(parcels, func(p Parcel) bool { return p.Mark == "" }) {
		err = errors.New("forward: a parcel has no Mark")
	}
	if err != nil {
		return slices.Repeat([]error{err}, len(parcels))
	}
	waiting := map[*commit.Marker]bool{}
	for i, p := range parcels {
		m, marker := &marked[i], f.markerOf(p.To)
		if m.Mark = p.Mark; marker.HasTurn() {
			m.Outgoing, m.Err = f.app.commits.Unpack(p.To, p.Data)
			if m.Err == nil && !waiting[marker] {
				m.Err = f.routes.Check(ctx, f.app.commits, p.To)
				_, stored := marker.Marks[p.Mark]
				waiting[marker] = m.Err != nil && !stored // and then its later parcels are not tried
			}
		}
		byMarker[marker] = append(byMarker[marker], m)
	}
	f.windows.holdBack(parcels, marked, f.markerOf)
	for marker, its := range byMarker {
		marker.Forward(ctx, its)
	}
	for i := range marked {
		errs[i] = marked[i].Err
	}
	if !f.Exact() {
		f.windows.adjust(parcels, errs)
	}
	return errs
}

// Marks lists those of the parcels that are stored, and may still be at the source.
func (f *Forwarder) Marks() (marks []string) {
	for _, marker := range f.markers {
		marks = slices.AppendSeq(marks, maps.Keys(marker.Marks))
	}
	return marks
}

// Forget drops the marks of parcels that the source will not give again. The store drops them with the next commit.
func (f *Forwarder) Forget(marks ...string) {
	for _, marker := range f.markers {
		for i := 0; i < len(marks) && len(marker.Marks) > 0; i++ {
			delete(marker.Marks, marks[i])
		}
	}
}

// Renew keeps the turns while there is nothing to forward. It is cheap to call often.
func (f *Forwarder) Renew(ctx context.Context) (err error) {
	if f.app.client.Storing.Ctx.Err() != nil {
		return ErrClosed
	}
	for _, marker := range f.markers {
		err = errors.Join(err, marker.Renew(ctx))
	}
	return err
}

// Release ends the turns, so that another forwarder need not wait for them to run out.
func (f *Forwarder) Release(ctx context.Context) (err error) {
	for shard, marker := range f.markers {
		failed := marker.Release(ctx)
		if err = errors.Join(err, failed); failed == nil && len(marker.Marks) == 0 {
			delete(f.markers, shard)
		}
	}
	return err
}

// Backlog is what waits at a source.
type Backlog = telemetry.Backlog

// Observe reports what read gives as the App's metrics of the outbox with this name, until stop is called.
func (f *Forwarder) Observe(name string, read func(context.Context) (Backlog, error)) (stop func() error, err error) {
	return f.app.client.Telemetry.ObserveBacklog(name, read)
}
