package watermillbridge

import (
	"testing"
	"time"
)

// SetGroupsGather is for tests that do not run in parallel.
func SetGroupsGather(t *testing.T, d time.Duration) {
	before := groupsGather
	groupsGather = d
	t.Cleanup(func() { groupsGather = before })
}
