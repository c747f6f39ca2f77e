package cli_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/internal/testrig/testserver"
)

// command prepares the real program, which finds its store in the environment.
func (s store) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(s.Context(), testserver.BuildBinary(s, "../.."), args...)
	cmd.Env = append(os.Environ(), "ONMESSAGE_URL="+s.url)
	return cmd
}

// unread runs a command whose reader has already left, and requires a quiet success.
func (s store) unread(stdin string, args ...string) {
	r, w, err := os.Pipe()
	require.NoError(s, err)
	require.NoError(s, r.Close())
	defer w.Close()
	var stderr output
	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), w, &stderr
	require.NoError(s, cmd.Run(), "%v: %s", args, &stderr)
	if args[0] != "run" {
		assert.Empty(s, stderr.String())
	}
}

func TestAClosedPipeEndsQuietlyAndLosesNothing(t *testing.T) {
	s := newStore(t)
	s.unread(strings.Join(numbered(3000), "\n"), "send", "q", "--lines")
	s.unread("", "browse", "q")
	s.unread("", "list", "--watch")
	s.unread("", "receive", "q")
	s.unread("", "run", "q", "--", "cat")
	assert.Equal(t, 3000, s.count("q", "waiting"))
}

func TestAnExportIntoAClosedPipeFails(t *testing.T) {
	s := newStore(t)
	s.ok("send", "q", "a")
	r, w, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, r.Close())
	defer w.Close()
	var stderr output
	require.Equal(t, 1, s.call(t.Context(), nil, w, &stderr, "export"))
	assert.Contains(t, stderr.String(), "the export is incomplete")
}

func TestReceiveHandsBackWhatThePipesReaderLeftUnread(t *testing.T) {
	s := newStore(t)
	s.sendLines("q", numbered(9))
	cmd := s.command("receive", "q")
	pipe, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	for _, want := range []byte("0\n1\n") { // byte by byte, as a shell reads
		got := make([]byte, 1)
		_, err := pipe.Read(got)
		require.NoError(t, err)
		require.Equal(t, want, got[0])
	}
	require.NoError(t, pipe.Close())
	require.NoError(t, cmd.Wait())
	assert.Equal(t, numbered(9)[2:], s.bodies("q"))
}

func TestAnUnreachableStoreGivesOneLine(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	server.Kill()
	text, err := store{t, server.URL()}.command("list").CombinedOutput()
	assert.EqualError(t, err, "exit status 1")
	assert.Regexp(t, "^onmessage: .*"+server.Addr+".*\n$", string(text))
}

func TestAFullDiskIsAFailure(t *testing.T) {
	s := newStore(t)
	s.ok("send", "q", "x")
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	require.NoError(t, err)
	defer full.Close()
	for _, command := range []string{"browse", "receive"} {
		assert.Equal(t, 1, s.call(t.Context(), nil, full, new(output), command, "q"))
	}
	assert.Equal(t, 1, s.count("q", "waiting"))
}

func isRunning(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestRunLeavesNoProcessBehind(t *testing.T) {
	// The program itself, a child that ignores SIGTERM, and one in a session of its own.
	const script = `trap '' TERM; sleep 600 & child=$!; setsid sleep 600 & echo $$ $child $! > "$0.new"; mv "$0.new" "$0"; `
	for name, c := range map[string]struct {
		flags  []string
		then   string
		signal syscall.Signal
	}{
		"exit":     {then: "exit 0"},
		"timeout":  {flags: []string{"--timeout", "1s", "--max-attempts", "1"}, then: "wait"},
		"shutdown": {then: "wait", signal: syscall.SIGTERM},
		"SIGKILL":  {then: "wait", signal: syscall.SIGKILL},
	} {
		t.Run(name, func(t *testing.T) {
			s, file := newStore(t), filepath.Join(t.TempDir(), "pids")
			s.ok("send", "q", "x")
			cmd := s.command(append(append([]string{"run", "q"}, c.flags...), "--", "sh", "-c", script+c.then, file)...)
			cmd.Env = append(cmd.Env, "ONMESSAGE_SHUTDOWN_TIMEOUT=100ms")
			require.NoError(t, cmd.Start())
			var pids []string
			s.await("the program", func() bool {
				text, _ := os.ReadFile(file)
				pids = strings.Fields(string(text))
				return len(pids) == 3
			})
			require.NoError(t, cmd.Process.Signal(c.signal))
			for _, pid := range pids {
				s.await("the end of process "+pid, func() bool { return !isRunning(pid) })
			}
			if c.signal == 0 {
				require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
			}
			assert.Equal(t, c.signal != syscall.SIGKILL, cmd.Wait() == nil)
		})
	}
}

func hasPendingSignal(pid int) bool {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return !strings.Contains(string(status), "ShdPnd:\t0000000000000000")
}

func TestSIGTERMLetsAProgramFinish(t *testing.T) {
	s, gate := newStore(t), filepath.Join(t.TempDir(), "gate")
	s.ok("send", "q", "x")
	cmd := s.command("run", "q", "--", "sh", "-c", `echo started; until [ -e "$0" ]; do sleep 0.01; done`, gate)
	stdout, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	require.True(t, bufio.NewScanner(stdout).Scan())
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	s.await("the signal's delivery", func() bool { return !hasPendingSignal(cmd.Process.Pid) })
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM), "one stop often arrives twice")
	require.NoError(t, os.WriteFile(gate, nil, 0o600))
	require.NoError(t, cmd.Wait())
	assert.Equal(t, 1, s.count("q", "acked"))
}

func TestAHangupIsAnInterruptExceptUnderNohup(t *testing.T) {
	// The test may itself run under nohup. Its children do not inherit that while it catches the signal.
	caught := make(chan os.Signal, 1)
	signal.Notify(caught, syscall.SIGHUP)
	defer signal.Stop(caught)
	s := newStore(t)
	hangUp := func(cmd *exec.Cmd) io.WriteCloser {
		stdin, err := cmd.StdinPipe()
		require.NoError(t, err)
		var stdout output
		cmd.Stdout, cmd.Stderr = &stdout, new(output)
		require.NoError(t, cmd.Start())
		fmt.Fprintln(stdin, "a")
		s.await("the first id", func() bool { return stdout.String() != "" })
		require.NoError(t, cmd.Process.Signal(syscall.SIGHUP))
		return stdin
	}
	cmd := s.command("send", "q", "--lines")
	hangUp(cmd)
	require.EqualError(t, cmd.Wait(), "exit status 1")
	assert.Contains(t, fmt.Sprint(cmd.Stderr), "interrupted\nSent before that: 1 message")

	immune := exec.CommandContext(t.Context(), "nohup", cmd.Args...)
	immune.Env = cmd.Env
	stdin := hangUp(immune)
	s.await("the signal's delivery", func() bool { return !hasPendingSignal(immune.Process.Pid) })
	fmt.Fprintln(stdin, "b")
	require.NoError(t, stdin.Close())
	require.NoError(t, immune.Wait())
	assert.Equal(t, []string{"a", "a", "b"}, s.bodies("q"))
}

func TestRunLogsAsAWorkerOnceALogVariableIsSet(t *testing.T) {
	s := newStore(t)
	id := s.ok("send", "q", "x")
	var stderr output
	cmd := s.command("run", "q", "--max-attempts", "1", "--", "false")
	cmd.Env, cmd.Stderr = append(cmd.Env, "ONMESSAGE_LOG_FORMAT=json"), &stderr
	require.NoError(t, cmd.Start())
	s.await("the dead letter's log line", func() bool { return strings.Contains(stderr.String(), id) })
	require.NoError(t, cmd.Process.Signal(syscall.SIGTERM))
	require.NoError(t, cmd.Wait())
	assert.Subset(t, pluck(parseRecords(t, stderr.String()), "msg"), []string{"worker started", "the message is now a dead letter"})
}
