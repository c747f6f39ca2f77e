package main

import (
	"context"
	"errors"
	"time"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/handlers"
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

const betweenAnswers = 150 * time.Millisecond

// letter is on a clerk's desk until answered is closed.
type letter struct {
	text     string
	answered chan struct{}
}

// morning shows a queue: each letter goes to one clerk, and no more are handled at once than there are clerks.
// The clerks finish in turn and not by the clock, so that the story is the same on a busy machine.
func (c *company) morning(ctx context.Context) (err error) {
	c.story.Printf("Morning at Paposoft. %d clerks serve queue:marketing.", len(clerks))
	opened := make(chan letter, len(letters))
	marketing, err := c.openOffice(ctx, framework.Binding{Queue: "marketing", Concurrency: len(clerks)},
		func(ctx context.Context, m *message.Message) error {
			l := letter{m.Text(), make(chan struct{})}
			opened <- l
			select {
			case <-l.answered:
			case <-handlers.Draining(ctx):
			}
			return nil // nil acknowledges; an error would bring the letter back later
		})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeOffice(marketing)) }()

	var taken []letter
	awaitClerk := func() error {
		l, err := receive(ctx, opened)
		if err == nil {
			c.story.Printf("  %s answers %q", clerks[len(taken)%len(clerks)], l.text)
			taken = append(taken, l)
		}
		return err
	}
	for i, text := range letters {
		err := c.post(ctx, message.Queue("marketing"), text)
		if err == nil && i < len(clerks) {
			err = awaitClerk()
		}
		if err != nil {
			return err
		}
	}
	c.story.Printf("%d letters have come. %d wait for a free clerk.", len(letters), len(letters)-len(taken)-len(opened))
	for i := range letters {
		time.Sleep(betweenAnswers)
		close(taken[i].answered)
		if len(taken) < len(letters) {
			if err := awaitClerk(); err != nil {
				return err
			}
		}
	}
	c.story.Printf("All %d letters are answered.", len(taken))
	return nil
}
