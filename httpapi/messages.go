package httpapi

import (
	"context"
	"net/http"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/input"
	"github.com/onmessage/onmessage/internal/report"
	"github.com/onmessage/onmessage/internal/wait"
	"github.com/onmessage/onmessage/transports"
)

// cancelPatience is enough to abort the largest group.
const cancelPatience = time.Minute

// withID gives next an id as the answers spell it.
func withID(next endpoint) endpoint {
	return func(w http.ResponseWriter, r *http.Request, text string) *problem {
		id, err := transports.ParseID(text)
		if err != nil {
			return badInput(err)
		}
		return next(w, r, id.String())
	}
}

func (a *API) status(w http.ResponseWriter, r *http.Request, id string) *problem {
	patience, p := queryValue(r, "wait", 0, readWait)
	if p != nil {
		return p
	}
	s, err := a.statusAfter(r.Context(), id, patience)
	if err != nil {
		return failure(err)
	} else if s.State == framework.PhaseUnknown {
		p = refuse(http.StatusNotFound, "%v", report.UnknownID(id))
		p.ID, p.State = id, s.State
		return p
	}
	writeJSON(w, http.StatusOK, report.StatusOf(s))
	return nil
}

// statusAfter gives the status once it has ended, or else as it is when patience runs out or the server stops.
func (a *API) statusAfter(ctx context.Context, id string, patience time.Duration) (framework.Status, error) {
	if patience > 0 {
		waiting, cancel := wait.Either(ctx, a.stopping)
		defer cancel()
		defer time.AfterFunc(patience, cancel).Stop()
		if s, err := a.app.Wait(waiting, id); err == nil || waiting.Err() == nil {
			return s, err
		}
	}
	ctx, cancel := context.WithTimeout(ctx, storePatience)
	defer cancel()
	return a.app.Status(ctx, id)
}

// cancel goes on if the caller leaves, so that no group is left half aborted.
func (a *API) cancel(w http.ResponseWriter, r *http.Request, id string) *problem {
	abort, p := queryValue(r, "running", false, input.Bool)
	if p != nil {
		return p
	}
	// This look also finds a store that is away, long before cancelPatience would.
	s, err := a.statusAfter(r.Context(), id, 0)
	if err != nil {
		return failure(err)
	} else if s.Group && !abort {
		return refuse(http.StatusConflict, "%s is a group; to abort all its parts, add ?running=true", id)
	}
	remove := a.app.Admin().Cancel
	if abort {
		remove = a.app.Admin().Abort
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.Context()), cancelPatience)
	defer cancel()
	copies, err := remove(ctx, id)
	done := report.CancellationOf(id, copies)
	if err == nil {
		writeJSON(w, http.StatusOK, done)
		return nil
	}
	switch p = failure(err); {
	case len(copies.Running) > 0 && p.Status == http.StatusConflict:
		p.Detail += "; to stop its handler too, add ?running=true"
	case len(copies.Dead) > 0 && len(copies.Removed) == 0 && p.Status == http.StatusInternalServerError:
		p = refuse(http.StatusConflict, "%v", err)
	}
	p.Cancellation = &done
	return p
}
