package console

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/onmessage/onmessage/framework"
)

const messagesPerPage = 20

// search is one page of a browse. With a selector it may read a whole queue, so it runs in the background.
type search struct {
	target framework.Target
	state  framework.State
	// ids is a list with spaces between.
	ids, selector, cause, after string
}

type found struct {
	Rows []messageRow
	// next is the cursor of the following page, if there is one.
	next string
}

// messageRow is all that a list keeps of a message.
type messageRow struct {
	ID, Type, Excerpt, Error, Worker string
	State                            framework.State
	SentAt, Due                      time.Time
	Size, Attempts                   int
}

func (rs *readings) search(r *request, s search) reading[found] {
	options := framework.BrowseOptions{
		State: s.state, After: s.after, SkipLargeBodies: true,
		Selection: framework.Selection{IDs: strings.Fields(s.ids), Selector: s.selector, Cause: s.cause},
	}
	memo := rs.searches
	if s.ids == "" && s.selector == "" && s.cause == "" {
		memo = rs.lists // it reads one page, so a slow reading was the store's hiccup and no reason for a long rest
	}
	return memo.getFor(r, s, func(ctx context.Context, _ found, publish func(found)) (f found, _ error) {
		var cursor string
		for m, err := range rs.admin.Browse(ctx, s.target, options) {
			if err != nil {
				return f, err
			}
			if len(f.Rows) == messagesPerPage {
				f.next = cursor
				break
			}
			cursor, f.Rows = m.Cursor, append(f.Rows, messageRow{
				ID: m.ID, Type: clip(excerptLength, m.Type), Excerpt: excerpt(m.Body), Error: clip(excerptLength, m.LastError()), Worker: m.Worker,
				State: m.State, SentAt: m.SentAt, Due: m.Due, Size: m.BodySize, Attempts: m.Attempts,
			})
			if len(f.Rows) == len(options.IDs) {
				break
			}
			publish(found{Rows: slices.Clip(f.Rows)})
		}
		return f, nil
	})
}

// messageList is a page of messages, with the form that narrows it.
type messageList struct {
	Target          framework.Target
	State           framework.State
	Selector, Cause string
	Rows            []messageRow
	// First and Next are the addresses of other pages, if there are any.
	First, Next string
	// Selectable says that rows can be ticked for a retry or a drop.
	Selectable bool
	Searching  bool
	Err        error
	// ReadAt is set if the list is older than a reader would assume.
	ReadAt time.Time
}

func (c *Console) messageList(r *request, target framework.Target, state framework.State) messageList {
	s := search{target: target, state: state, selector: r.param("selector"), cause: r.params.Get("cause"), after: r.param("after")}
	result := c.readings.search(r, s)
	list := messageList{
		Target: target, State: state, Selector: s.selector, Cause: s.cause, Rows: result.Value.Rows, Err: result.Err,
		Searching: result.Outdated && result.Err == nil, Selectable: state == framework.Dead && !c.config.ReadOnly,
	}
	if time.Since(result.At) > reportEvery {
		list.ReadAt = result.At
	}
	if s.after != "" {
		list.First = r.With("after", "")
	}
	if result.Value.next != "" {
		list.Next = r.With("after", result.Value.next)
	}
	return list
}
