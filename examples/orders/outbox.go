package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"encoding/json"
	"time"

	"github.com/onmessage/onmessage/message"
)

// place commits an order and its message together. A Send inside the transaction could announce an order that
// is then rolled back, and a Send after it would be lost in a crash. The relay sends it instead.
func (s *shop) place(ctx context.Context, o order) (id string, err error) {
	o.ID, o.Status = rand.Text(), ""
	body, err := json.Marshal(o)
	if err != nil {
		return "", err
	}
	err = s.db.transact(ctx, func(tx *sql.Tx) error {
		if _, err := tx.ExecContext(ctx, statement("insert_order"), o.ID, o.Customer, o.Item, o.Cents, o.Address); err != nil {
			return err
		}
		_, err := tx.ExecContext(ctx, statement("insert_outbox"), body)
		return err
	})
	select {
	case s.placed <- struct{}{}:
	default:
	}
	return o.ID, err
}

// relay moves the outbox into the queue. The shop goes on taking orders while the message store is away.
func (s *shop) relay(ctx context.Context) error {
	for ctx.Err() == nil {
		sent, err := s.relayBatch(ctx)
		if err != nil && ctx.Err() == nil {
			s.app.Logger().Warn("the outbox could not be sent; trying again", "error", err)
		}
		if sent == 0 {
			select {
			case <-s.placed:
			case <-time.After(time.Second):
			case <-ctx.Done():
			}
		}
	}
	return nil
}

// relayBatch sends first and deletes after, so nothing is lost. After a crash in between it sends again, and
// DedupKey drops the repeat. Set Config.DedupWindow above the longest that the shop may be down.
func (s *shop) relayBatch(ctx context.Context) (sent int, err error) {
	ms, last, err := s.readOutbox(ctx)
	if err != nil || len(ms) == 0 {
		return 0, err
	}
	if _, err := s.app.SendBatch(ctx, chargeQueue, ms); err != nil {
		return 0, err
	}
	if _, err := s.db.ExecContext(ctx, statement("delete_outbox"), last); err != nil {
		return 0, err
	}
	return len(ms), nil
}

func (s *shop) readOutbox(ctx context.Context) (ms []*message.Message, last int64, err error) {
	rows, err := s.db.QueryContext(ctx, statement("select_outbox"))
	if err != nil {
		return nil, 0, err
	}
	defer rows.Close()
	for rows.Next() {
		var o order
		var body []byte
		if err := rows.Scan(&last, &body); err != nil {
			return nil, 0, err
		}
		if err := json.Unmarshal(body, &o); err != nil {
			return nil, 0, err
		}
		m, err := orderMessage(o, "placed")
		if err != nil {
			return nil, 0, err
		}
		m.DedupKey = o.ID
		ms = append(ms, m)
	}
	return ms, last, rows.Err()
}
