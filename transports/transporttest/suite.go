// Package transporttest checks a transport against the rules of package transports.
//
// A transport's own tests call Run. Only the checks for the Features that it declares are run.
package transporttest

import (
	"crypto/rand"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/transports"
)

// Opener opens a transport on one namespace of the store under test, and fails t if it cannot.
//
// Each check has a namespace of its own, which was never used before. It may open that several times, as separate
// processes would, and closes what it opens. Checks run in parallel.
type Opener func(t *testing.T, namespace string) transports.Transport

// check is one rule, or a few that belong together.
type check struct {
	name  string
	needs transports.Features
	run   func(*env)
}

// Run runs each check that applies as a subtest of t, and returns when all have finished.
func Run(t *testing.T, open Opener) {
	probe := open(t, newNamespace())
	features := probe.Describe().Features
	require.NoError(t, probe.Close())

	checks := slices.Concat(queueChecks, orderChecks, batchChecks, leaseChecks, limitChecks, tenantChecks, scanChecks,
		inspectorChecks, memoChecks, journalChecks, modelChecks)
	if !features.Has(transports.Routing) {
		checks = append(checks, check{"the store copies a topic to its subscriptions", 0, nativeTopics})
	}
	t.Run("conformance", func(t *testing.T) {
		for _, c := range checks {
			if features.Has(c.needs) {
				t.Run(c.name, func(t *testing.T) {
					t.Parallel()
					c.run(newEnv(t, open, newNamespace()))
				})
			}
		}
	})
}

func unique() string { return strings.ToLower(rand.Text()[:12]) }

func newNamespace() string { return "test-" + unique() }
