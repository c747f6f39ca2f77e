package main

import (
	"context"
	"errors"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

// department is a worker with a durable subscription to the topic.
type department struct {
	name  string
	app   *framework.App
	heard chan string
}

// afternoon shows a topic: each subscription gets its own copy, even while nobody is there to handle it.
func (c *company) afternoon(ctx context.Context) (err error) {
	c.story.Print("\nAfternoon. Management, HR and accounting subscribe to topic:resignations.")
	management, hr, accounting := &department{name: "management"}, &department{name: "HR"}, &department{name: "accounting"}
	for _, d := range []*department{management, hr, accounting} {
		if err := c.comeOnline(ctx, d); err != nil {
			return err
		}
		defer func() { err = errors.Join(err, closeOffice(d.app)) }()
	}

	if err := closeOffice(accounting.app); err != nil {
		return err
	}
	c.story.Print("Accounting goes offline.")

	c.story.Print("Pat sends one resignation.")
	if err := c.post(ctx, message.Topic("resignations"), "I resign, to keep bees. Pat"); err != nil {
		return err
	}
	if err := errors.Join(c.hear(ctx, management), c.hear(ctx, hr)); err != nil {
		return err
	}

	c.story.Print("Accounting comes back, and catches up.")
	if err := c.comeOnline(ctx, accounting); err != nil {
		return err
	}
	if err := c.hear(ctx, accounting); err != nil {
		return err
	}
	c.story.Print("Everyone knows. The day is over.")
	return nil
}

// comeOnline creates the department's subscription the first time, and finds it again after that.
func (c *company) comeOnline(ctx context.Context, d *department) error {
	heard := make(chan string, 1)
	app, err := c.openOffice(ctx, framework.Binding{Topic: "resignations", Subscription: d.name},
		func(ctx context.Context, m *message.Message) error {
			select {
			case heard <- m.Text():
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		})
	if err == nil {
		d.app, d.heard = app, heard
	}
	return err
}

func (c *company) hear(ctx context.Context, d *department) error {
	text, err := receive(ctx, d.heard)
	if err == nil {
		c.story.Printf("  %s reads %q", d.name, text)
	}
	return err
}
