package testserver

import (
	"os/exec"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"
)

const orphanProgram = "./testdata/orphan"

func TestBuildBinaryBuildsOnce(t *testing.T) {
	t.Parallel()
	path := BuildBinary(t, orphanProgram)
	require.FileExists(t, path)
	require.Equal(t, path, BuildBinary(t, orphanProgram))
}

func TestServerDiesWithItsParent(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a parent-death signal")
	}
	t.Parallel()
	addr, err := exec.Command(BuildBinary(t, orphanProgram), t.TempDir()).Output()
	require.NoError(t, err)
	require.Contains(t, string(addr), loopback)
	require.Eventually(t, func() bool { return !listening(string(addr)) }, patience, tick)
}
