// Package python holds a producer and a consumer in Python, which docs/http.md shows, and runs them against the command.
package python

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestThePythonProducerGetsTheResultOfThePythonConsumer(t *testing.T) {
	dir := t.TempDir()
	onmessage := filepath.Join(dir, "onmessage")
	output, err := exec.Command("go", "build", "-buildvcs=false", "-o", onmessage, "../../cmd/onmessage").CombinedOutput()
	require.NoError(t, err, string(output))
	t.Setenv("ONMESSAGE_URL", "sqlite:"+filepath.Join(dir, "onmessage.db"))
	t.Setenv("ONMESSAGE_API_TOKEN", "")
	t.Setenv("no_proxy", "127.0.0.1") // Python would use a proxy for loopback too

	ctx, stop := context.WithTimeout(t.Context(), time.Minute)
	defer stop()
	start := func(name string, args ...string) *bufio.Reader {
		cmd := exec.CommandContext(ctx, name, args...)
		cmd.Stderr = t.Output()
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() })
		return bufio.NewReader(stdout)
	}
	urlFrom := func(stdout *bufio.Reader) string {
		line, err := stdout.ReadString('\n')
		require.NoError(t, err)
		return regexp.MustCompile(`http://[0-9.:]+`).FindString(line)
	}
	api := urlFrom(start(onmessage, "serve", "--addr", "127.0.0.1:0"))
	start(onmessage, "run", "orders", "--post", urlFrom(start("python3", "consumer.py", "0")))

	output, err = exec.CommandContext(ctx, "python3", "producer.py", api).CombinedOutput()
	require.NoError(t, err, string(output))
	assert.Equal(t, "done packed 3 tea\n", string(output))
}

func TestEachHasTenLinesAndIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/http.md")
	require.NoError(t, err)
	for _, name := range []string{"producer.py", "consumer.py"} {
		program, err := os.ReadFile(name)
		require.NoError(t, err)
		assert.LessOrEqual(t, strings.Count(string(program), "\n"), 10, name)
		assert.True(t, strings.Contains(string(manual), string(program)), name)
	}
}
