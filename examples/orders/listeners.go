package main

import (
	"context"
	"database/sql"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
	"github.com/onmessage/onmessage/message"
)

func (s *shop) bindListeners(reportCron string) {
	s.app.Handle(framework.Binding{Topic: "orders.*", Subscription: "mail", Selector: "JMSType IN ('shipped', 'declined')"},
		handlers.ByType(map[string]handlers.Handler{
			"shipped":  s.mail("your %q is on its way"),
			"declined": s.mail("your card was declined for %q"),
		}))
	s.app.Handle(framework.Binding{Topic: "orders.*", Subscription: "analytics", Concurrency: 1},
		handlers.Batch(100, 200*time.Millisecond, s.record))

	reports := message.Queue("reports")
	s.app.Schedule("sales-report", reportCron, reports, message.Text("report"))
	s.app.OnMessage(framework.Binding{Queue: reports.Name(), Concurrency: 1}, s.report)
}

func (s *shop) mail(text string) handlers.Handler {
	return handlers.Typed(func(_ context.Context, o order, _ *message.Message) error {
		if err := s.suppliers.reachMailServer(); err != nil {
			return err
		}
		s.mailbox.Printf("to %q: "+text, o.Customer, o.Item)
		return nil
	})
}

// record stores a batch in one transaction. An event that does not decode fails alone.
func (s *shop) record(ctx context.Context, ms []*message.Message) error {
	failed := handlers.BatchErrors{}
	err := s.db.transact(ctx, func(tx *sql.Tx) error {
		for i, m := range ms {
			var o order
			if err := m.Decode(&o); err != nil {
				failed[i] = handlers.Permanent(err)
			} else if _, err := tx.ExecContext(ctx, statement("insert_event"), o.ID, m.Type, o.Cents); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return failed
}

func (s *shop) report(ctx context.Context, _ *message.Message) error {
	var shipped, declined, cents int64
	if err := s.db.QueryRowContext(ctx, statement("select_report")).Scan(&shipped, &declined, &cents); err != nil {
		return err
	}
	s.mailbox.Printf("to management: %d shipped, %d declined, %d cents charged", shipped, declined, cents)
	return nil
}
