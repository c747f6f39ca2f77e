package cli

import (
	"context"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// pipePatience is how long a reader may leave a pipe unread. Some read only after the writer has exited.
const pipePatience = 2 * time.Second

// pipeWatch tells whether what was written to a pipe was read, since a write only fills the kernel's buffer.
type pipeWatch struct {
	fd  int
	off bool
}

func watchPipe(f *os.File) *pipeWatch {
	if info, err := f.Stat(); err != nil || info.Mode()&fs.ModeNamedPipe == 0 {
		return &pipeWatch{off: true}
	}
	return &pipeWatch{fd: int(f.Fd())}
}

// awaitRead waits for the pipe to empty. If the reader leaves first, it gives the bytes that were never read.
func (p *pipeWatch) awaitRead(ctx context.Context) (unread int) {
	wait := 20 * time.Microsecond
	for began := time.Now(); !p.off; p.off = time.Since(began) > pipePatience || ctx.Err() != nil {
		events, timeout := []unix.PollFd{{Fd: int32(p.fd)}}, unix.NsecToTimespec(int64(wait))
		_, _ = unix.Ppoll(events, &timeout, nil)
		unread, err := unix.IoctlGetInt(p.fd, unix.TIOCINQ)
		if err != nil || unread == 0 || events[0].Revents&unix.POLLERR != 0 {
			return unread
		}
		wait = min(2*wait, 10*time.Millisecond)
	}
	return 0
}
