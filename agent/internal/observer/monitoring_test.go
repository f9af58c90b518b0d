package observer_test

import (
	"context"
	"os"
	"regexp"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/sets"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/class"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/isolation"
	"github.com/berth/berth/metrics"
	"github.com/berth/berth/planner"
)

// busyCollector has seen enough to show every series.
func busyCollector(t *testing.T) *metrics.Collector {
	config := testnode.Config(t, testnode.Small)
	config.Devices.Timeout = time.Second
	config.Classes.Classes = []class.Class{{Name: "a"}}
	config.ReloadPolicies = func(_ context.Context, now planner.Config) (planner.Config, error) { return now, nil }
	node := testnode.Run(t, config)
	collector := metrics.NewCollector(node)
	hanging := berthtest.PluginConfig{
		Resource: gpu,
		Socket:   testnode.Socket(t),
		Devices:  []*deviceapi.Device{berthtest.Device("g0")},
	}
	hanging.Behavior.Allocate = func(ctx context.Context, _ []string) (*deviceapi.AllocateResponse, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	p, err := berthtest.StartPlugin(t.Context(), hanging)
	expect.NoError(t, err)
	t.Cleanup(p.Stop)
	endpoint := plugin.Endpoint{Resource: gpu, Socket: hanging.Socket, Versions: []string{deviceapi.Version}}
	expect.NoError(t, node.RegisterDevicePlugin(t.Context(), endpoint))
	expect.Eventually(t, "its list", func() bool { return !node.Snapshot().Usage().Devices[0].Healthy.IsEmpty() })
	_, err = node.Admit(t.Context(), testpod.New("a", "cpu=2 memory=1Gi"))
	expect.NoError(t, err)
	_, _ = node.Admit(t.Context(), testpod.New("b", gpu+"=1")) // it times out
	return collector
}

// labelsByMetric has the labels that Prometheus adds too.
func labelsByMetric(t *testing.T, collectors ...prometheus.Collector) map[string]sets.Set[string] {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collectors...)
	families, err := registry.Gather()
	expect.NoError(t, err)
	all := map[string]sets.Set[string]{}
	for _, family := range families {
		name := family.GetName()
		labels := sets.New("instance")
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels.Insert(label.GetName())
		}
		if family.GetMetric()[0].GetHistogram() != nil {
			name += "_bucket"
			labels.Insert("le")
		}
		all[name] = labels
	}
	return all
}

func TestTheDashboardAndTheAlertsNameOnlyWhatThereIs(t *testing.T) {
	var (
		expression = regexp.MustCompile(`expr"?: .*`)
		metric     = regexp.MustCompile(`\b((?:berth|kubelet|dra)_\w+)[{\[ )]`)
		grouping   = regexp.MustCompile(`by \(([^)]*)\)`)
		matcher    = regexp.MustCompile(`[{,](\w+)=`)
		word       = regexp.MustCompile(`\w+`)
	)
	kernel := isolation.New(isolation.Config{RunDir: t.TempDir(), Root: t.TempDir(), CgroupRoot: t.TempDir()})
	known := labelsByMetric(t, busyCollector(t), newRig(t), metrics.NewIsolationCollector(kernel))
	for _, file := range []string{"alerts.yaml", "dashboard.json"} {
		text, err := os.ReadFile("../../../deploy/chart/files/" + file)
		expect.NoError(t, err)
		expressions := expression.FindAllString(string(text), -1)
		expect.Equal(t, len(expressions) > 5, true)
		for _, e := range expressions {
			labels := sets.New[string]()
			for _, found := range append(grouping.FindAllStringSubmatch(e, -1), matcher.FindAllStringSubmatch(e, -1)...) {
				labels.Insert(word.FindAllString(found[1], -1)...)
			}
			names := metric.FindAllStringSubmatch(grouping.ReplaceAllString(e, ""), -1)
			expect.Equal(t, len(names) > 0, true)
			for _, name := range names {
				if has := known[name[1]]; has == nil || !has.IsSuperset(labels) {
					t.Errorf("%s: there is no %s with the labels %v", file, name[1], sets.List(labels))
				}
			}
		}
	}
}
