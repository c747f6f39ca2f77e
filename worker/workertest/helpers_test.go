package workertest_test

import (
	"bytes"
	"fmt"
	"io"
	"runtime"
	"slices"
	"testing"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fakeT stands in for a test, so that its failures and output can be looked at.
type fakeT struct {
	testing.TB
	failures []string
	output   bytes.Buffer
	cleanups []func()
}

// standIn runs test and its cleanups as the testing package would.
func standIn(test func(t *fakeT)) *fakeT {
	t, done := new(fakeT), make(chan struct{})
	go func() {
		defer close(done)
		defer func() {
			for _, cleanup := range slices.Backward(t.cleanups) {
				cleanup()
			}
		}()
		test(t)
	}()
	<-done
	return t
}

func (t *fakeT) Helper()           {}
func (t *fakeT) Output() io.Writer { return &t.output }
func (t *fakeT) Cleanup(fn func()) { t.cleanups = append(t.cleanups, fn) }

func (t *fakeT) Errorf(format string, args ...any) {
	t.failures = append(t.failures, fmt.Sprintf(format, args...))
}

func (t *fakeT) Fatalf(format string, args ...any) {
	t.Errorf(format, args...)
	runtime.Goexit()
}
