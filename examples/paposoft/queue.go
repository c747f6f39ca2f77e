package main

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/message"
)

var (
	clerks  = []string{"Ada", "Ben", "Cleo", "Dev", "Eli"}
	letters = []string{
		"Shall we work together?",
		"Please send your catalogue.",
		"Will you sponsor our conference?",
		"Is there a discount for schools?",
		"May we interview your founder?",
		"Your advertisement has a typo.",
		"Do you ship to Norway?",
		"We would like a demonstration.",
		"Can we resell your product?",
		"Thank you for the stickers.",
		"Our magazine has a free page.",
		"When is the next release?",
	}
)

const (
	timeToAnswer   = 600 * time.Millisecond
	betweenLetters = 25 * time.Millisecond
)

// morning shows a queue: each letter goes to one clerk, and no more are handled at once than there are clerks.
func (c *company) morning(ctx context.Context) (err error) {
	c.story.Printf("Morning at Paposoft. %d clerks serve queue:marketing.", len(clerks))
	free := make(chan string, len(clerks))
	for _, name := range clerks {
		free <- name
	}
	var opened, answered atomic.Int64
	done := make(chan struct{})

	marketing, err := c.openOffice(ctx, framework.Binding{Queue: "marketing", Concurrency: len(clerks)},
		func(_ context.Context, m *message.Message) error {
			clerk := <-free
			opened.Add(1)
			c.story.Printf("  %s answers %q", clerk, m.Text())
			time.Sleep(timeToAnswer)
			free <- clerk
			if answered.Add(1) == int64(len(letters)) {
				close(done)
			}
			return nil // nil acknowledges; an error would bring the letter back later
		})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeOffice(marketing)) }()

	for _, text := range letters {
		if err := c.post(ctx, message.Queue("marketing"), text); err != nil {
			return err
		}
		time.Sleep(betweenLetters)
	}
	c.story.Printf("%d letters have come. %d wait for a free clerk.", len(letters), int64(len(letters))-opened.Load())
	if _, err := receive(ctx, done); err != nil {
		return err
	}
	c.story.Printf("All %d letters are answered.", answered.Load())
	return nil
}
