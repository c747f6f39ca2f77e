package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/onmessage/onmessage/framework"
	"github.com/onmessage/onmessage/internal/testrig/apptest"
	"github.com/onmessage/onmessage/internal/testrig/testserver"
	"github.com/onmessage/onmessage/message"
)

var listening = regexp.MustCompile(`(?:/metrics","address":"|API is at http://)(127\.0\.0\.1:\d+)`)

// runPod starts a Deployment's container as a process on loopback, and gives its address once its probes pass.
func runPod(t *testing.T, file, pkg string, secret map[string]string) (address string) {
	c := documents[manifest](t, file)[0].Spec.Template.Spec.Containers[0]
	onLoopback := strings.NewReplacer(fmt.Sprint(":", c.Ports[0].Number), "127.0.0.1:0").Replace
	cmd, log := exec.Command(testserver.BuildBinary(t, pkg)), &apptest.Log{}
	for _, arg := range c.Command[1:] {
		cmd.Args = append(cmd.Args, onLoopback(arg))
	}
	for _, v := range c.Env {
		cmd.Env = append(cmd.Env, v.Name+"="+onLoopback(v.Value)+secret[v.ValueFrom.Secret.Key])
	}
	cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = log, log, testserver.DieWithParent()
	require.NoError(t, cmd.Start())
	t.Cleanup(func() {
		_, _ = cmd.Process.Kill(), cmd.Wait()
		if t.Failed() {
			t.Logf("%s:\n%.3000s", file, log)
		}
	})
	apptest.Until(t, file+" listens", func() bool { return listening.MatchString(log.String()) })
	address = listening.FindStringSubmatch(log.String())[1]
	for _, p := range []probe{c.Liveness, c.Readiness} {
		apptest.Until(t, file+" answers "+p.Get.Path, func() bool {
			response, err := http.Get("http://" + address + p.Get.Path)
			require.NoError(t, err)
			return response.Body.Close() == nil && response.StatusCode == http.StatusOK
		})
	}
	return address
}

// prometheus is the URL of one that runs the example's configuration, but faster and with no DNS.
type prometheus string

func startPrometheus(t *testing.T, token string, targets map[string]string) prometheus {
	dir, config := t.TempDir(), documents[prometheusConfig](t, "prometheus.yaml")[0]
	write := func(name string, text []byte, err error) string {
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), text, 0o600))
		return filepath.Join(dir, name)
	}
	for _, name := range config.RuleFiles {
		text, err := os.ReadFile(name)
		write(name, text, err)
	}
	config.Global = map[string]string{"scrape_interval": "500ms", "evaluation_interval": "500ms"}
	for i := range config.Jobs {
		job := &config.Jobs[i]
		job.Lookups, job.Static = nil, []map[string][]string{{"targets": {targets[job.Name]}}}
		if job.Authorization != nil {
			job.Authorization["credentials_file"] = write("token", []byte(token), nil)
		}
	}
	text, err := yaml.Marshal(config)
	return prometheus(testserver.StartPrometheus(t, write("prometheus.yaml", text, err)))
}

// await repeats a query until its values, with a space after each, match a pattern.
func (p prometheus) await(t *testing.T, query, pattern string) {
	t.Helper()
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		response, err := http.PostForm(string(p)+"/api/v1/query", url.Values{"query": {query}})
		require.NoError(c, err)
		defer response.Body.Close()
		var answer struct {
			Error string
			Data  struct {
				Result []struct{ Value [2]json.RawMessage }
			}
		}
		require.NoError(c, json.NewDecoder(response.Body).Decode(&answer))
		require.Empty(c, answer.Error)
		values := ""
		for _, series := range answer.Data.Result {
			values += strings.Trim(string(series.Value[1]), `"`) + " "
		}
		assert.Regexp(c, pattern, values)
	}, apptest.Patience, 20*time.Millisecond, query)
}

const (
	someNumber = `\d `
	noAnswer   = `^$`
)

func TestARealPrometheusAnswersTheScalerTheDashboardAndTheAlerts(t *testing.T) {
	t.Cleanup(http.DefaultClient.CloseIdleConnections)
	redis := testserver.StartRedis(t)
	secret := map[string]string{"url": redis.URL(), "token": "a-token-that-is-long-enough"}
	p := startPrometheus(t, secret["token"], map[string]string{
		"onmessage-serve":  runPod(t, "serve.yaml", "../../cmd/onmessage", secret),
		"onmessage-worker": runPod(t, "worker.yaml", ".", secret),
	})
	client := apptest.At(t, redis.URL()).Client()
	queue := func(name string) framework.Target { return framework.Target{Destination: message.Queue(name)} }
	jobs := queue("jobs").Destination
	client.PutTexts(jobs, "1h", "1ms", "no duration")
	client.Create(queue("idle"), framework.CreateOptions{})
	client.Create(framework.Target{Destination: message.Topic("idle"), Subscription: "of-a-topic"}, framework.CreateOptions{})
	client.PutTexts(message.Topic("idle"), "a")
	client.PutTexts(message.Queue("waiting"), "a", "b", "c")
	client.PutTexts(message.Queue("paused"), "a", "b")
	require.NoError(t, client.Admin().Pause(t.Context(), queue("paused")))
	later := &message.Message{DeliverAt: time.Now().Add(time.Hour)}
	client.PutAll(message.Queue("delayed"), later, later)
	require.NoError(t, client.Admin().PutSchedule(t.Context(), "report", "@every 1h", jobs, message.Text("1ms")))

	scaler := documents[manifest](t, "scaler.yaml")[0].Spec.Triggers[0].Metadata["query"]
	scalerOf := func(queue string) string { return strings.ReplaceAll(scaler, `"jobs"`, `"`+queue+`"`) }
	for queue, want := range map[string]string{"jobs": "^1 $", "waiting": "^3 $", "delayed": "^1 $", "idle": "^0 $", "paused": "^0 $"} {
		p.await(t, scalerOf(queue), want)
	}
	p.await(t, scalerOf("unknown"), noAnswer)
	require.NoError(t, client.Admin().PutSchedule(t.Context(), "report", "@every 1m", jobs, message.Text("1ms")))
	// A rate is zero unless its series was scraped before it rose.
	p.await(t, `count(messaging_process_duration_seconds_count{job="onmessage-worker"})`, "^2 $")
	client.PutTexts(jobs, "1ms", "no duration")
	p.await(t, scalerOf("idle"), "^1 $")

	type dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	panels := documents[dashboard](t, "dashboard.json")[0].Panels
	require.NotEmpty(t, panels)
	for _, panel := range panels {
		require.NotEmpty(t, panel.Targets)
		for _, target := range panel.Targets {
			p.await(t, strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"), someNumber)
		}
	}

	// The unit tests make up their series. This shows that the rules' selectors find the real ones.
	selector := regexp.MustCompile(`\w+\{[^}]*\}`)
	for _, rule := range documents[ruleFile](t, "alerts.yaml")[0].Groups[0].Rules {
		selectors := selector.FindAllString(rule.Expr, -1)
		require.NotEmpty(t, selectors, rule.Alert)
		for _, s := range selectors {
			p.await(t, s, someNumber)
		}
	}
	p.await(t, `ALERTS{alertname="OnmessageQueueStalled", messaging_destination_name="waiting"}`, "^1 $")

	redis.Kill()
	p.await(t, `ALERTS{alertname="OnmessageStoreUnreachable"}`, "^1 $")
	p.await(t, scaler, noAnswer)
}
