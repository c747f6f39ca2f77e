package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"time"
)

// orderVariable turns this program into a child of itself.
const orderVariable = "ONMESSAGE_BENCH_ORDER"

type role string

const (
	roleTrial  role = "trial"  // makes one measurement
	roleWorker role = "worker" // consumes for a trial
	roleNATS   role = "nats"   // is a NATS server
)

// order is what a child is to do.
type order struct {
	Role         role
	Row, Entrant string
	Messages     int
	Scale        float64
	Dir          string
	Profile      bool
	Address      address
}

// result is what a child answers, as one line of JSON.
type result struct {
	Error   string
	Values  map[metric]float64
	Elapsed time.Duration
	Profile []byte
	URL     string
}

// child ends when its standard input does, and so never outlives its parent.
type child struct {
	cmd     *exec.Cmd
	input   io.WriteCloser
	results *json.Decoder
}

func spawn(ctx context.Context, o order) (*child, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	text, err := json.Marshal(o)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, self)
	cmd.Env = append(os.Environ(), orderVariable+"="+string(text))
	cmd.Stderr = os.Stderr
	input, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return nil, err
	}
	return &child{cmd: cmd, input: input, results: json.NewDecoder(output)}, cmd.Start()
}

func (c *child) read() (r result, err error) {
	if err := c.results.Decode(&r); err != nil {
		return r, fmt.Errorf("the process gave no result: %w", err)
	}
	if r.Error != "" {
		return r, errors.New(r.Error)
	}
	return r, nil
}

// release lets a child that waits for its parent go on.
func (c *child) release() error {
	_, err := c.input.Write([]byte{'\n'})
	return err
}

func (c *child) stop() {
	_ = c.input.Close()
	_ = c.cmd.Wait()
}

// parent is the child's view of the process that started it.
type parent struct{ released chan struct{} }

func (parent) tell(r result) error { return json.NewEncoder(os.Stdout).Encode(r) }

// serveIfChild does not return in a child.
func serveIfChild() {
	text := os.Getenv(orderVariable)
	if text == "" {
		return
	}
	p := parent{released: make(chan struct{})}
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		if _, err := os.Stdin.Read(make([]byte, 1)); err == nil {
			close(p.released)
			_, _ = io.Copy(io.Discard, os.Stdin)
		}
	}()
	if err := serve(ctx, p, text); err != nil {
		_ = p.tell(result{Error: err.Error()})
		os.Exit(1)
	}
	os.Exit(0)
}

func serve(ctx context.Context, p parent, text string) error {
	var o order
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return err
	}
	if o.Role == roleNATS {
		return serveNATS(ctx, p, o.Dir)
	}
	t, err := newTrial(o)
	if err != nil {
		return err
	}
	if o.Role == roleWorker {
		return serveWorker(ctx, p, t)
	}
	if err := t.run(ctx); err != nil {
		return err
	}
	return p.tell(t.result)
}
