package sqlite_test

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
)

const (
	workerVariable = "ONMESSAGE_TEST_SQLITE_WORKER"
	workerBatch    = 4
)

var shipped = transports.Queue{Destination: message.Queue("shipped")}

// runWorker sends batches to orders, printing the ids of each once it is stored, and moves messages on to shipped.
// It starts at the first byte of its input, and ends with the last.
func runWorker(path string) {
	check := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	_, err := os.Stdin.Read(make([]byte, 1))
	check(err)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	ctx := context.Background()
	tr, err := sqlite.Open(ctx, "sqlite:"+path)
	check(err)
	c, err := tr.Join(ctx, transports.Member{Queue: orders, Owner: fmt.Sprint(os.Getpid()), Lease: time.Hour})
	check(err)
	for {
		b := sending(orders, workerBatch, 3000)
		b.Durable = true
		_, err = tr.Commit(ctx, b)
		check(err)
		var stored []string
		for _, e := range b.Appends[0].Entries {
			stored = append(stored, e.ID.String())
		}
		fmt.Println(strings.Join(stored, " "))

		fetched, err := c.Fetch(ctx, transports.FetchRequest{Max: workerBatch - 1})
		check(err)
		b = settling(orders, transports.Ack, fetched.Messages)
		for _, m := range fetched.Messages {
			b.Appends = append(b.Appends, transports.Append{Queues: []transports.Queue{shipped}, Entries: []transports.Entry{m.Entry}})
		}
		_, err = tr.Commit(ctx, b)
		check(err)
	}
}

type worker struct {
	*exec.Cmd
	input    io.Writer
	errors   bytes.Buffer
	batches  atomic.Int64
	stored   []string
	finished sync.WaitGroup
}

func startWorker(t *testing.T, path string) *worker {
	self, err := os.Executable()
	require.NoError(t, err)
	w := &worker{Cmd: exec.CommandContext(t.Context(), self)}
	w.Env, w.Stderr = append(os.Environ(), workerVariable+"="+path), &w.errors
	w.input, err = w.StdinPipe()
	require.NoError(t, err)
	output, err := w.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, w.Start())
	w.finished.Go(func() {
		for lines := bufio.NewScanner(output); lines.Scan(); w.batches.Add(1) {
			w.stored = append(w.stored, strings.Fields(lines.Text())...)
		}
		_ = w.Wait()
		w.batches.Add(1 << 32) // nobody should wait for one that has failed
	})
	t.Cleanup(w.finished.Wait)
	return w
}

func TestEightProcessesCreateShareAndAreKilled(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	var workers []*worker
	for range 8 {
		workers = append(workers, startWorker(t, path))
	}
	for _, w := range workers {
		_, err := w.input.Write([]byte{0})
		require.NoError(t, err)
	}
	progress := func(w *worker, batches int64) {
		want := w.batches.Load() + batches
		require.Eventually(t, func() bool { return w.batches.Load() >= min(want, 1<<32) }, patience, time.Millisecond, "a process starves")
	}
	for _, w := range workers {
		progress(w, 1)
	}
	var stored []string
	for _, w := range workers {
		progress(w, 2)
		_ = w.Process.Kill() // if it has already ended, its errors say why
		w.finished.Wait()
		require.Empty(t, w.errors.String())
		stored = append(stored, w.stored...)
	}

	require.EqualValues(t, 1, openOutsider(t, path).int("SELECT integrity_check = 'ok' FROM pragma_integrity_check"))
	tr := open(t, path)
	copies := map[string]int{}
	for _, q := range []transports.Queue{orders, shipped} {
		stats := statsOf(t, tr, q)
		for status, count := range map[transports.Status]int64{transports.Ready: stats.Ready, transports.Running: stats.Running} {
			page, err := tr.Browse(t.Context(), q, status, nil, 1<<30)
			require.NoError(t, err)
			require.Len(t, page, int(count))
			for _, m := range page {
				require.False(t, m.Damaged)
				copies[m.ID.String()]++
			}
		}
	}
	for _, id := range stored {
		require.Equal(t, 1, copies[id], "copies of a message that was reported stored")
	}
	require.Zero(t, len(copies)%workerBatch, "a batch was stored in part")
	require.Equal(t, statsOf(t, tr, orders).Acked, statsOf(t, tr, shipped).Ready)
}

func TestHeartbeatsGoAheadOfWaitingCommits(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	tr := open(t, path)
	c := join(t, tr, orders)
	other := openOutsider(t, path)
	other.exec(`CREATE TABLE seen (ready);
		CREATE TRIGGER note_beat AFTER UPDATE ON members BEGIN INSERT INTO seen SELECT ready FROM queues; END;
		BEGIN IMMEDIATE`)
	const commits = 50
	errs := make(chan error, commits+1)
	var started sync.WaitGroup
	started.Add(commits + 1)
	for range commits {
		go func() {
			started.Done()
			_, err := tr.Commit(t.Context(), sending(orders, 1, 1))
			errs <- err
		}()
	}
	require.Eventually(t, func() bool { _, err := os.Stat(path + "-wait"); return err == nil }, patience, time.Millisecond)
	go func() {
		started.Done()
		_, err := tr.Heartbeat(t.Context(), []transports.Beat{{Consumer: c}})
		errs <- err
	}()
	started.Wait()
	other.exec("ROLLBACK")
	for range commits + 1 {
		require.NoError(t, <-errs)
	}
	require.Less(t, other.int("SELECT ready FROM seen"), int64(commits), "the heartbeat came last")
}

// BenchmarkBesideABusyWriter is how long a send waits while another process never stops committing.
func BenchmarkBesideABusyWriter(b *testing.B) {
	path := tempPath(b)
	tr, hog := open(b, path), open(b, path)
	ctx, stop := context.WithCancel(b.Context())
	var wg sync.WaitGroup
	wg.Go(func() {
		for batch := sending(shipped, 256, 16); ctx.Err() == nil; {
			_, _ = hog.Commit(ctx, batch)
		}
	})
	var worst, total time.Duration
	for b.Loop() {
		time.Sleep(5 * time.Millisecond)
		start := time.Now()
		commit(b, tr, sending(orders, 1, 256))
		worst, total = max(worst, time.Since(start)), total+time.Since(start)
	}
	stop()
	wg.Wait()
	b.ReportMetric(total.Seconds()*1e3/float64(b.N), "mean-ms")
	b.ReportMetric(worst.Seconds()*1e3, "worst-ms")
}
