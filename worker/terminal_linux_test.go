package worker

import (
	"bufio"
	"testing"

	"github.com/creack/pty"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestLogsAreTextOnATerminal(t *testing.T) {
	t.Parallel()
	screen, terminal, err := pty.Open()
	require.NoError(t, err)
	defer screen.Close()
	defer terminal.Close()
	cmd := command(t, "worker", vars{"ONMESSAGE_LEASE": "soon"})
	cmd.Stderr = terminal
	require.Error(t, cmd.Run())
	line, err := bufio.NewReader(screen).ReadString('\n')
	require.NoError(t, err)
	assert.Contains(t, line, `level=ERROR msg="bad setting"`)
}
