package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"go.yaml.in/yaml/v3"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// documents reads a file of YAML, or of JSON.
func documents[T any](t *testing.T, file string) (all []T) {
	text, err := os.ReadFile(file)
	require.NoError(t, err)
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document T
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return all
		} else {
			require.NoError(t, err, file)
		}
		all = append(all, document)
	}
}

type container struct {
	Command []string
	Env     []struct {
		Name, Value string
		ValueFrom   struct {
			Secret struct{ Key string } `yaml:"secretKeyRef"`
		} `yaml:"valueFrom"`
	}
	Ports []struct {
		Number int `yaml:"containerPort"`
	}
	Liveness  probe `yaml:"livenessProbe"`
	Readiness probe `yaml:"readinessProbe"`
}

type probe struct {
	Get struct{ Path string } `yaml:"httpGet"`
}

// manifest has what the tests read of a Deployment, a Service or a ScaledObject.
type manifest struct {
	Kind     string
	Metadata struct{ Name string }
	Spec     struct {
		Selector yaml.Node
		Template struct {
			Metadata struct{ Labels map[string]string }
			Spec     struct{ Containers []container }
		}
		Target   struct{ Name string } `yaml:"scaleTargetRef"`
		Triggers []struct{ Metadata map[string]string }
	}
}

type prometheusConfig struct {
	Global    map[string]string
	RuleFiles []string `yaml:"rule_files"`
	Jobs      []struct {
		Name          string            `yaml:"job_name"`
		Authorization map[string]string `yaml:",omitempty"`
		Lookups       []struct {
			Names []string
			Port  int
		} `yaml:"dns_sd_configs,omitempty"`
		Static []map[string][]string `yaml:"static_configs"`
	} `yaml:"scrape_configs"`
}

type ruleFile struct {
	Groups []struct {
		Rules []struct{ Alert, Expr string }
	}
}

func TestPromtoolPassesTheConfigurationAndTheRules(t *testing.T) {
	for _, args := range []string{"check config --syntax-only prometheus.yaml", "check rules --lint-fatal alerts.yaml", "test rules alerts_test.yaml"} {
		output, err := exec.Command("promtool", strings.Fields(args)...).CombinedOutput()
		assert.NoError(t, err, "promtool %s\n%s", args, output)
	}
}

func TestEachAlertIsTestedFiringAndNotFiring(t *testing.T) {
	type ruleTests struct {
		Tests []struct {
			Checks []struct {
				Alertname string
				Alerts    []yaml.Node `yaml:"exp_alerts"`
			} `yaml:"alert_rule_test"`
		}
	}
	fires, rests := map[string]bool{}, map[string]bool{}
	for _, test := range documents[ruleTests](t, "alerts_test.yaml")[0].Tests {
		for _, check := range test.Checks {
			if len(check.Alerts) > 0 {
				fires[check.Alertname] = true
			} else {
				rests[check.Alertname] = true
			}
		}
	}
	rules := documents[ruleFile](t, "alerts.yaml")[0].Groups[0].Rules
	require.Len(t, fires, len(rules))
	for _, rule := range rules {
		assert.True(t, fires[rule.Alert] && rests[rule.Alert], rule.Alert)
	}
}

func TestTheFilesNameEachOther(t *testing.T) {
	scaler := documents[manifest](t, "scaler.yaml")[0]
	assert.Equal(t, documents[manifest](t, "worker.yaml")[0].Metadata.Name, scaler.Spec.Target.Name)
	assert.Equal(t, "false", scaler.Spec.Triggers[0].Metadata["ignoreNullValues"])
	dockerfile, err := os.ReadFile("Dockerfile")
	require.NoError(t, err)

	jobs := documents[prometheusConfig](t, "prometheus.yaml")[0].Jobs
	require.Len(t, jobs, 2)
	for _, job := range jobs {
		objects := documents[manifest](t, strings.TrimPrefix(job.Name, "onmessage-")+".yaml")
		pod, services := objects[0].Spec.Template, objects[1:]
		for _, service := range services {
			var selector map[string]string
			require.NoError(t, service.Spec.Selector.Decode(&selector))
			assert.NotEmpty(t, selector)
			assert.Subset(t, pod.Metadata.Labels, selector, service.Metadata.Name)
		}
		c, lookup := pod.Spec.Containers[0], job.Lookups[0]
		assert.Equal(t, []string{services[len(services)-1].Metadata.Name + ".jobs.svc.cluster.local"}, lookup.Names)
		assert.Equal(t, c.Ports[0].Number, lookup.Port)
		assert.Contains(t, string(dockerfile), fmt.Sprintf("-o /out/%s ", c.Command[0]))
	}
}
