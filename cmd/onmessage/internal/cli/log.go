package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/onmessage/onmessage/cmd/onmessage/internal/cli/display"
)

// warnings is a slog.Handler that prints the framework's warnings and errors as plain lines.
type warnings struct {
	to    *display.Stream
	attrs []slog.Attr
}

func (warnings) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelWarn }

func (w warnings) WithGroup(string) slog.Handler { return w }

func (w warnings) WithAttrs(attrs []slog.Attr) slog.Handler {
	return warnings{w.to, slices.Concat(w.attrs, attrs)}
}

func (w warnings) Handle(_ context.Context, r slog.Record) error {
	label, text := w.to.Paint(display.Yellow, "warning:"), r.Message
	if r.Level >= slog.LevelError {
		label = w.to.Paint(display.Red, "error:")
	}
	var details []string
	for _, attr := range slices.AppendSeq(slices.Clone(w.attrs), r.Attrs) {
		if attr.Key == "check" {
			return nil // on the store's settings, which doctor reports; every other command would only repeat it
		}
		details = append(details, attr.String())
	}
	if len(details) > 0 {
		text += " (" + strings.Join(details, ", ") + ")"
	}
	_, err := fmt.Fprintln(w.to, "onmessage:", label, display.Line(text))
	return err
}

// logAsWorkerIfAsked is for the commands that run as services.
func (c *cli) logAsWorkerIfAsked() {
	c.workerLogs = os.Getenv("ONMESSAGE_LOG_FORMAT") != "" || os.Getenv("ONMESSAGE_LOG_LEVEL") != ""
}
