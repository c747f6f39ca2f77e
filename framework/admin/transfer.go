package admin

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/onmessage/onmessage/framework/internal/routing"
	"github.com/onmessage/onmessage/framework/internal/transfer"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

// ErrCutShort marks an input of Import that ends before it should.
var ErrCutShort = transfer.ErrCutShort

// ExportOptions say what to export. They must have either All or Targets.
type ExportOptions struct {
	// All is the whole namespace.
	All bool
	// Targets are queues, subscriptions, or topics with their subscriptions and retained messages. Each must exist.
	Targets []Target
	// Progress, if set, is told how many messages are written, and how many there were at the start.
	Progress func(done, total int)
}

// Exported says what Export wrote. If Changing names any queue, that had workers or senders meanwhile.
type Exported = transfer.Exported

// Export writes all that is unfinished or declared to w, as JSON Lines for Import. It changes nothing, and the same
// contents give the same bytes on any store. It is a snapshot only if nothing sends or works meanwhile. After an error
// the output has no last line, and Import refuses it.
func (ad *Admin) Export(ctx context.Context, w io.Writer, o ExportOptions) (Exported, error) {
	if err := ad.available(); err != nil {
		return Exported{}, err
	} else if o.All == (len(o.Targets) > 0) {
		return Exported{}, errors.New("an export needs either All or some Targets")
	}
	scope := &transfer.Scope{All: o.All}
	for _, t := range o.Targets {
		if err := ad.addToScope(ctx, scope, t); err != nil {
			return Exported{}, err
		}
	}
	if o.Progress == nil {
		o.Progress = func(int, int) {}
	}
	return transfer.Export(ctx, ad.client, scope, w, o.Progress)
}

func (ad *Admin) addToScope(ctx context.Context, scope *transfer.Scope, t Target) error {
	if t.Temporary() {
		return errors.New(t.String() + " is temporary, and exists only while its owner runs")
	}
	queues, err := ad.ResolveExact(ctx, t)
	scope.Queues = append(scope.Queues, queues...)
	if !t.Destination.IsTopic() || t.Subscription != "" {
		return err
	}
	if scope.Topics = append(scope.Topics, t.Destination); !errors.Is(err, ErrNotFound) {
		return err
	}
	tables, loadErr := ad.client.Router.Load(ctx, t.Shard())
	if loadErr == nil && isRetained(tables[0], t.Destination) {
		return nil
	}
	return cmp.Or(loadErr, err)
}

func isRetained(table *routing.Table, topic message.Destination) bool {
	return slices.ContainsFunc(table.Retain, func(r routing.Retention) bool { return r.Topic == topic || r.Topic.Matches(topic) })
}

// ImportOptions are those of Import.
type ImportOptions struct {
	// Name keeps imports apart. For seven days, an import leaves out what one of the same name has stored.
	// So a new name stores the same input again.
	Name string
	// Progress, if set, is told how many messages have been dealt with. It is called from another goroutine.
	Progress func(done int)
}

// Imported says what Import did.
type Imported = transfer.Imported

// Import stores what Export wrote, or sends messages that are written in the same way with no id. It stores them in
// order as it reads, so after an error the first part is in the store, and the counts say how much. Running it again
// stores nothing twice, also of what workers have handled since. It does not return while a read of r is under way.
func (ad *Admin) Import(ctx context.Context, r io.Reader, o ImportOptions) (Imported, error) {
	if err := cmp.Or(ad.available(), ad.client.About.Require(transports.AllFeatures)); err != nil {
		return Imported{}, err
	}
	if o.Progress == nil {
		o.Progress = func(int) {}
	}
	return transfer.Import(ctx, ad.client, r, o.Name, o.Progress)
}
