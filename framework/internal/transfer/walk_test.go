package transfer

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/transports"
)

func TestASmallQueueIsReadInOneWindowAndALargeOneInBoundedOnes(t *testing.T) {
	windowsOf := func(size int) (sizes []int) {
		c, q := newCommitter(t).Client, transports.Queue{Destination: message.Queue("q")}
		c.Lease = time.Minute
		_, err := Import(t.Context(), c, strings.NewReader(strings.Repeat(good, size)), "", func(int) {})
		require.NoError(t, err)
		require.NoError(t, eachWindow(t.Context(), c.Inspector, q, &transports.Stats{Ready: int64(size)}, func(window []*transports.Stored) error {
			sizes = append(sizes, len(window))
			return nil
		}))
		return sizes
	}
	require.Equal(t, []int{maxQuota - 1}, windowsOf(maxQuota-1))
	require.Equal(t, []int{16, 32, 64, 128, 256, 512, 1024, 1024, 944}, windowsOf(4000))
}
