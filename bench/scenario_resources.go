package main

import (
	"context"
	"errors"
	"time"
)

// redisMemory measures what a backlog takes in Redis, and what is left once it is handled.
func redisMemory(ctx context.Context, t *trial) error {
	empty, err := t.site.usedMemory(ctx)
	if err != nil {
		return err
	}
	if err := t.fill(ctx, t.load); err != nil {
		return err
	}
	// Redis frees the buffers of a closed connection, and large values, in the background.
	growth := func() (float64, error) {
		time.Sleep(2 * warmUp)
		used, err := t.site.usedMemory(ctx)
		return used - empty, err
	}
	full, err := growth()
	if err != nil {
		return err
	}
	t.note(storedBytes, full/float64(t.load.messages))
	if err := t.verify(ctx, t.load); err != nil {
		return err
	}
	left, err := growth()
	t.note(leftAfter, left/1e6)
	return err
}

// idle counts the round trips and commands of a worker whose last message is a few seconds past.
func idle(ctx context.Context, t *trial) error {
	if err := t.fill(ctx, t.load); err != nil {
		return err
	}
	err := t.withOurs(ctx, func(c *onmessageClient) error {
		return c.putSchedules(ctx, t.load.idleSchedules, time.Now().Add(24*time.Hour))
	})
	if err != nil {
		return err
	}
	seconds := func(n float64) time.Duration { return time.Duration(n * t.order.Scale * float64(time.Second)) }
	return t.counted(ctx, t.load, func(c client, arrivals *tally) error {
		if _, err := arrivals.consumeAll(ctx, c); err != nil {
			return err
		}
		calming := sleep(ctx, seconds(5))
		commandsBefore, firstErr := t.site.commands(ctx)
		cpuBefore := t.cpuTimes(ctx)[redisCPU]
		before, window := t.site.proxy.Requests(), seconds(20) // two whole leases, since some work is done once a lease
		counting := sleep(ctx, window)
		t.note(roundTrips, float64(t.site.proxy.Requests()-before)/window.Seconds())
		t.note(redisShare, 100*(t.cpuTimes(ctx)[redisCPU]-cpuBefore)/window.Seconds())
		commands, err := t.site.commands(ctx)
		t.note(redisCommands, (commands-commandsBefore)/window.Seconds())
		return errors.Join(calming, counting, firstErr, err)
	})
}
