package sqlite_test

import (
	"sync"
	"testing"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
	"github.com/onmessage/onmessage/transports/transporttest"
)

func TestConformanceInOneFile(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	transporttest.Run(t, func(t *testing.T, namespace string) transports.Transport {
		return open(t, path, sqlite.WithNamespace(namespace))
	})
}

func TestConformanceInMemory(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	stores := map[string]*sqlite.Transport{}
	transporttest.Run(t, func(t *testing.T, namespace string) transports.Transport {
		mu.Lock()
		defer mu.Unlock()
		if stores[namespace] == nil { // a store in memory cannot be opened twice
			stores[namespace] = open(t, ":memory:", sqlite.WithNamespace(namespace))
		}
		return stores[namespace]
	})
}
