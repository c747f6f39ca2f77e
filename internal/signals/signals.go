// Package signals tells a program when it is asked to stop.
package signals

import (
	"os"
	"os/signal"
	"syscall"
	"time"
)

// echo is how long after the first signal another is the same request. A wrapper such as timeout signals both its
// child and the child's process group, and one that forwards Ctrl-C repeats what the terminal has sent.
const echo = time.Second

// Stops gives the first SIGTERM or SIGINT, which asks for a drain, and then the first that is not its echo, which asks
// for the end at once. The signals stay caught for as long as the process lives. Each of also counts like those
// two, unless the process was started to ignore it, as nohup does with SIGHUP.
func Stops(also ...os.Signal) (drain, quit <-chan os.Signal) {
	received, first, second := make(chan os.Signal, 2), make(chan os.Signal, 1), make(chan os.Signal, 1)
	signal.Notify(received, syscall.SIGTERM, os.Interrupt)
	for _, s := range also {
		if !signal.Ignored(s) {
			signal.Notify(received, s)
		}
	}
	go func() {
		first <- <-received
		began := time.Now()
		for s := range received {
			if time.Since(began) >= echo {
				second <- s
				return
			}
		}
	}()
	return first, second
}

// ExitStatus is how shells report a process that s ended.
func ExitStatus(s os.Signal) int { return 128 + int(s.(syscall.Signal)) }
