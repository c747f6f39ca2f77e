package testserver

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"
)

// StartPrometheus runs a Prometheus with the configuration in a file until the test ends, and gives its URL.
func StartPrometheus(tb testing.TB, configFile string) (url string) {
	tb.Helper()
	binary, err := exec.LookPath("prometheus")
	if err != nil {
		tb.Fatalf("no Prometheus: run `make test` to install one: %v", err)
	}
	dir := tb.TempDir()
	_, err = launchOnFreePorts(1, func(ports []port) (*process, error) {
		url = "http://" + ports[0].addr()
		p, err := startProcess(exec.Command(binary, "--config.file", configFile, "--web.listen-address", ports[0].addr(),
			"--storage.tsdb.path", filepath.Join(dir, "data")), filepath.Join(dir, "log"))
		if err != nil {
			return nil, err
		}
		if err := p.waitUntilServing(func() error { return answersOK(url + "/-/ready") }); err != nil {
			return nil, err
		}
		tb.Cleanup(func() {
			p.kill()
			releasePorts(ports)
		})
		return p, nil
	})
	failer{tb}.must(err)
	return url
}

func answersOK(url string) error {
	response, err := http.Get(url)
	if err != nil {
		return err
	}
	if response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s answers %s", url, response.Status)
	}
	_ = response.Body.Close()
	return err
}
