package main

import (
	"encoding/xml"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/pprof/profile"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) {
	serveIfChild()
	goleak.VerifyTestMain(m)
}

func runTiny(t *testing.T, args ...string) (string, error) {
	var out strings.Builder
	err := run(t.Context(), append(args, "-scale", "0.005", "-rounds", "1"), &out, t.Output())
	return out.String(), err
}

func TestEverySystemDrains(t *testing.T) {
	chartFile, profileFile := filepath.Join(t.TempDir(), "chart.svg"), filepath.Join(t.TempDir(), "cpu.pprof")
	out, err := runTiny(t, "-only", "^drain$", "-chart", chartFile, "-cpuprofile", profileFile)
	require.NoError(t, err)
	require.Regexp(t, `\| drain \| messages/s \| [\d,.]+ \|( [\d,.]+ \([\d,.]+x\) \|){6} .*watermill, goal ≥ \d+x`, out)

	var svg struct {
		Labels []string `xml:"g>g>text"`
	}
	data, err := os.ReadFile(chartFile)
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(data, &svg))
	require.Contains(t, svg.Labels, jetStream.title)

	data, err = os.ReadFile(profileFile)
	require.NoError(t, err)
	_, err = profile.ParseData(data)
	require.NoError(t, err)
}

func TestEveryScenarioRuns(t *testing.T) {
	out, err := runTiny(t, "-systems", "onmessage", "-only",
		"^(send, 1 goroutine|send to handler|fan-out to 10|a stage.*|GlobalConcurrency.*|.*Router.*|Redis memory, 200.*|an idle binding)$")
	require.NoError(t, err)
	require.Equal(t, 8+3, strings.Count(out, "\n| ")-strings.Count(out, "\n| row "), "three of the rows have two metrics:\n%s", out)
	_, err = runTiny(t, "-systems", "onmessage", "-only", "^tenants: 2,|with results$|^delay of")
	require.NoError(t, err)
	_, err = runTiny(t, "-wide", "-systems", "onmessage", "-only", "^worker processes: 2$|schedules")
	require.NoError(t, err)
}

func TestAFailingRowDoesNotEndTheRun(t *testing.T) {
	t.Setenv("ONMESSAGE_TEST_REDIS_SERVER", filepath.Join(t.TempDir(), "missing"))
	out, err := runTiny(t, "-systems", "onmessage,sqlite", "-only", "^send, ")
	require.ErrorContains(t, err, "no Redis server")
	require.Regexp(t, `(\| send, .* \| \*\*failed\*\* \| [\d,.]+ \|.*\n){2}`, out)
}

func TestRowNamesAreUnique(t *testing.T) {
	seen := map[string]bool{}
	for _, s := range append(defaultSections(), wideSections()...) {
		for _, r := range s.rows {
			require.False(t, seen[r.name], "a child process finds its row by name: %q", r.name)
			seen[r.name] = true
		}
	}
}

func TestTallyCatchesEachFault(t *testing.T) {
	type delivery struct{ binding, number, size int }
	for fault, last := range map[string][]delivery{
		"":           {{1, 1, 16}},
		"1 missing":  {},
		"1 repeated": {{1, 1, 16}, {1, 1, 16}},
		"3 damaged":  {{1, 1, 16}, {1, 1, 15}, {0, 2, 16}, {0, 1, 16}},
	} {
		arrivals := newTally(workload{messages: 2, body: 16, bindings: 2}.withDefaults())
		handle := arrivals.handler(nil)
		for _, d := range append(last, delivery{0, 0, 16}) {
			body := newBody(d.size)
			setNumber(body, d.number)
			require.NoError(t, handle(d.binding, body))
		}
		if fault == "" {
			require.NoError(t, arrivals.check())
		} else {
			require.ErrorContains(t, arrivals.check(), fault)
		}
	}
}

func TestVerdictsCompareMedians(t *testing.T) {
	measured := func(label string, err error, samples ...float64) *cell {
		return &cell{entrant: entrant{label: label}, samples: map[metric][]float64{rate: samples}, err: err}
	}
	l := line{cells: []*cell{measured("a", nil, 1, 900, 600), measured("b", nil, 100, 300), measured("c", errors.New("failed"), 1)}}
	for _, g := range []goal{atLeast(3, rate, "b"), atLeast(4, rate, "b"), atLeast(1, rate, "c"), atMost(500, rate, "")} {
		l.goals = append(l.goals, g.forEntrant("a"))
	}
	require.Equal(t, []string{"3x b, goal ≥ 3x: met", "3x b, goal ≥ 4x: **missed**", "600, goal ≤ 500: **missed**"}, l.verdicts(rate))
}

func TestOccupancyEndsWithTheBacklog(t *testing.T) {
	at := func(start, end int64) span { return span{time.Unix(start, 0), time.Unix(end, 0)} }
	spans := []span{at(0, 2), at(0, 9), at(2, 3), at(4, 9)}
	require.InDelta(t, 7.0/4, meanRunning(spans), 1e-9)
	require.Equal(t, 2, mostRunning(spans))
}
