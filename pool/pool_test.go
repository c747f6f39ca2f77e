package pool_test

import (
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/onmessage/onmessage/pool"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestThePoolRunsExactlyItsSizeAtOnceAndWithdrawsTheRestInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		started, release := make(chan int, 10), make(chan struct{})
		p := pool.New(3, func(n int) {
			started <- n
			<-release
		})
		require.True(t, p.Submit(0, 1, 2, 3, 4))
		synctest.Wait()
		assert.Len(t, started, 3)
		require.True(t, p.Submit(5))
		oldest, ok := p.Oldest()
		assert.Equal(t, []any{3, true}, []any{oldest, ok})
		assert.Equal(t, []int{3, 4, 5}, p.Withdraw())
		_, ok = p.Oldest()
		assert.False(t, ok)

		done := p.Close()
		assert.False(t, p.Submit(6))
		synctest.Wait()
		select {
		case <-done:
			t.Error("done while items run")
		default:
		}
		close(release)
		<-done
		assert.Len(t, started, 3)
	})
}

func TestAnUnusedPoolClosesAtOnceAndTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := pool.New(1, func(int) { t.Error("nothing was submitted") })
		require.True(t, p.Submit())
		<-p.Close()
		<-p.Close()
	})
}

func TestOneGoroutineKeepsTheOrderEvenIfItemsEndIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var got, want []int
		p := pool.New(1, func(n int) {
			if got = append(got, n); n%7 == 0 {
				runtime.Goexit()
			}
		})
		for n := range 500 {
			want = append(want, n)
			p.Submit(n)
		}
		<-p.Close()
		assert.Equal(t, want, got)
	})
}

func TestUnderRandomUseEachItemRunsOrIsWithdrawnOnceAndNoSlotIdles(t *testing.T) {
	for seed := range uint64(50) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			size := 1 + random.IntN(6)
			var running atomic.Int64
			var ends [300]atomic.Int64
			p := pool.New(size, func(n int) {
				assert.LessOrEqual(t, running.Add(1), int64(size))
				defer running.Add(-1)
				ends[n].Add(1)
				time.Sleep(time.Duration(n%4) * time.Second)
			})
			for n := range ends {
				p.Submit(n)
				switch random.IntN(12) {
				case 0:
					for _, n := range p.Withdraw() {
						ends[n].Add(1)
					}
				case 1, 2, 3:
					time.Sleep(time.Duration(random.IntN(8)) * time.Second)
					synctest.Wait()
					if _, waits := p.Oldest(); waits {
						assert.EqualValues(t, size, running.Load(), "seed %d", seed)
					}
				}
			}
			<-p.Close()
			for n := range ends {
				require.EqualValues(t, 1, ends[n].Load(), "seed %d, item %d", seed, n)
			}
		})
	}
}
