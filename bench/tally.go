package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"
)

// A body begins with its message's number. The rest is noise, which no store can compress.
func newBody(size int) []byte {
	body := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(body)
	return body
}

func setNumber(body []byte, n int) { binary.LittleEndian.PutUint64(body, uint64(n)) }

func numberOf(body []byte) int { return int(binary.LittleEndian.Uint64(body)) }

// tally checks that each copy of each message arrives once, for two atomic operations a message.
type tally struct {
	load                     workload
	arrived, repeats, strays *atomic.Uint64
	seen                     []atomic.Uint64
}

const tallyCounters = 3

func tallyWords(w workload) int { return tallyCounters + (w.messages*w.copies()+63)/64 }

func tallyIn(words []atomic.Uint64, w workload) *tally {
	return &tally{load: w, arrived: &words[0], repeats: &words[1], strays: &words[2], seen: words[tallyCounters:]}
}

func newTally(w workload) *tally { return tallyIn(make([]atomic.Uint64, tallyWords(w)), w) }

// sharedTally is one tally for all processes that map the file. It stays mapped until the process ends.
func sharedTally(path string, w workload) (*tally, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	words := tallyWords(w)
	if err := file.Truncate(int64(8 * words)); err != nil {
		return nil, err
	}
	memory, err := syscall.Mmap(int(file.Fd()), 0, 8*words, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return tallyIn(unsafe.Slice((*atomic.Uint64)(unsafe.Pointer(&memory[0])), words), w), nil
}

// identify gives a delivery's place among all copies of all messages. One that was never sent to binding is a stray.
func (t *tally) identify(binding int, body []byte) (index int, ok bool) {
	w := &t.load
	if len(body) == w.body {
		n := numberOf(body)
		if n >= 0 && n < w.messages && (w.copies() == w.bindings || n%w.bindings == binding) {
			return w.copyOf(binding)*w.messages + n, true
		}
	}
	t.strays.Add(1)
	return 0, false
}

// mark reports whether the index is new.
func (t *tally) mark(index int) bool {
	bit := uint64(1) << (index % 64)
	if t.seen[index/64].Or(bit)&bit != 0 {
		t.repeats.Add(1)
		return false
	}
	t.arrived.Add(1)
	return true
}

func (t *tally) missing() int64 {
	return int64(t.load.messages*t.load.copies()) - int64(t.arrived.Load())
}

func (t *tally) wait(ctx context.Context) (time.Time, error) {
	return countDown(ctx, "messages missing", func() (int64, error) { return t.missing(), nil })
}

// check belongs after the consumers have stopped, so that it sees late repeats.
func (t *tally) check() error {
	if missing, repeats, strays := t.missing(), t.repeats.Load(), t.strays.Load(); missing != 0 || repeats != 0 || strays != 0 {
		return fmt.Errorf("not exactly once: %d missing, %d repeated, %d damaged or misrouted", missing, repeats, strays)
	}
	return nil
}
