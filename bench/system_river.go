package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riversqlite"
	"github.com/riverqueue/river/rivermigrate"
	_ "modernc.org/sqlite"
)

type riverJob struct{ Body []byte }

func (riverJob) Kind() string { return "bench" }

// riverClient has the same SQLite driver and durability as onmessage, and River's shortest intervals.
type riverClient struct {
	db      *sql.DB
	client  *river.Client[*sql.Tx]
	handle  handler
	started bool
}

func dialRiver(ctx context.Context, at address, w workload) (client, error) {
	db, err := sql.Open("sqlite", at.File+"?_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)")
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1) // as the driver's documentation advises
	driver := riversqlite.New(db)
	migrator, err := rivermigrate.New(driver, &rivermigrate.Config{Logger: errorLog})
	if err != nil {
		return nil, err
	}
	if _, err := migrator.Migrate(ctx, rivermigrate.DirectionUp, nil); err != nil {
		return nil, err
	}

	c, workers := &riverClient{db: db}, river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(_ context.Context, job *river.Job[riverJob]) error {
		return c.handle(0, job.Args.Body)
	}))
	c.client, err = river.NewClient(driver, &river.Config{
		Logger: errorLog, Workers: workers,
		Queues:        map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: w.workers}},
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: river.FetchPollIntervalMin,
	})
	return c, err
}

func (c *riverClient) send(ctx context.Context, body []byte) error {
	_, err := c.client.Insert(ctx, riverJob{body}, nil)
	return err
}

func (c *riverClient) sendMany(ctx context.Context, bodies [][]byte) error {
	jobs := make([]river.InsertManyParams, len(bodies))
	for i, body := range bodies {
		jobs[i].Args = riverJob{body}
	}
	_, err := c.client.InsertManyFast(ctx, jobs)
	return err
}

func (c *riverClient) consume(ctx context.Context, handle handler) error {
	c.handle, c.started = handle, true
	return c.client.Start(ctx)
}

func (c *riverClient) unfinished(ctx context.Context) (n int64, err error) {
	err = c.db.QueryRowContext(ctx, "SELECT count(*) FROM river_job WHERE state IN ('available', 'running')").Scan(&n)
	return n, err
}

func (c *riverClient) close() (err error) {
	if c.started {
		err = c.client.Stop(context.Background())
	}
	return errors.Join(err, c.db.Close())
}
