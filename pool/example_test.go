package pool_test

import (
	"fmt"
	"sync/atomic"

	"github.com/onmessage/onmessage/pool"
)

func Example() {
	var sum atomic.Int64
	p := pool.New(4, func(n int64) { sum.Add(n * n) })
	p.Submit(1, 2, 3, 4, 5)
	<-p.Close()
	fmt.Println(sum.Load())
	// Output: 55
}
