package framework_test

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
	"github.com/onmessage/onmessage/worker"
)

// BenchmarkExportAndImport gives their rates through a file as parts of SendBatch's. Run it with -benchtime 1000000x.
func BenchmarkExportAndImport(b *testing.B) {
	for name, url := range map[string]func(*testing.B) string{
		"sqlite": func(b *testing.B) string { return "sqlite:" + filepath.Join(b.TempDir(), "store.db") },
		"redis":  func(b *testing.B) string { return testserver.StartRedis(b).URL() },
	} {
		b.Run(name, func(b *testing.B) {
			ctx := b.Context()
			open := func() *framework.App {
				app, err := worker.Open(ctx, worker.WithURL(url(b)), worker.WithLogger(slog.New(slog.DiscardHandler)))
				require.NoError(b, err)
				return app
			}
			from, to := open(), open()
			defer func() { require.NoError(b, errors.Join(from.Shutdown(ctx), to.Shutdown(ctx))) }()
			file, err := os.Create(filepath.Join(b.TempDir(), "export.jsonl"))
			require.NoError(b, err)
			defer file.Close()
			seconds := func(work func() error) float64 {
				began := time.Now()
				require.NoError(b, work())
				return time.Since(began).Seconds()
			}

			batch := slices.Repeat([]*message.Message{message.Text(strings.Repeat("x", 256))}, 1000)
			sending := seconds(func() (err error) {
				for left := b.N; left > 0 && err == nil; left -= len(batch) {
					_, err = from.SendBatch(ctx, jobs, batch[:min(left, len(batch))])
				}
				return err
			})
			exporting := seconds(func() error { return errorOf(from.Admin().Export(ctx, file, framework.ExportOptions{All: true})) })
			require.NoError(b, errorOf(file.Seek(0, io.SeekStart)))
			importing := seconds(func() error { return errorOf(to.Admin().Import(ctx, file, framework.ImportOptions{})) })
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(b.N)/sending, "sends/s")
			b.ReportMetric(sending/exporting, "export/send")
			b.ReportMetric(sending/importing, "import/send")
		})
	}
}
