package transporttest_test

import (
	"path/filepath"
	"testing"

	"github.com/onmessage/onmessage/transports"
	"github.com/onmessage/onmessage/transports/sqlite"
	"github.com/onmessage/onmessage/transports/transporttest"
)

// A transport's tests have a function like this one, named TestConformance.
func ExampleRun() {
	_ = func(t *testing.T) {
		url := "sqlite:" + filepath.Join(t.TempDir(), "store.db")
		transporttest.Run(t, func(t *testing.T, namespace string) transports.Transport {
			store, err := sqlite.Open(t.Context(), url, sqlite.WithNamespace(namespace))
			if err != nil {
				t.Fatal(err)
			}
			return store
		})
	}
}
