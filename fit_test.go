package berth_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

// fitThenAdmit has the model's every admission foretold. A negative node means that none is selected.
func (m *model) fitThenAdmit(t *rapid.T, pod *v1.Pod, selected int) error {
	var options []berth.PlaceOption
	if selected >= 0 {
		options = append(options, berth.OnNode(selected))
	}
	before := m.node.Snapshot()
	verdict, err := m.node.Fit(pod, berth.FitQuery{}, options...)
	if must(t, err); m.node.Snapshot() != before {
		t.Fatalf("Fit changed the state")
	}
	asCandidate, err := m.node.Fit(pod, berth.FitQuery{Candidates: []int{selected}})
	must(t, err)
	grant, err := m.node.Admit(context.Background(), pod, options...)
	foretold, got := fmt.Sprint(verdict.Refusal, verdict.Grant.Containers(), verdict.Grant.PodLevel()), fmt.Sprint(err, grant.Containers(), grant.PodLevel())
	if foretold != got || err == nil && !verdict.EverFits {
		t.Fatalf("Fit said %s (ever: %v), and Admit %s", foretold, verdict.EverFits, got)
	}
	if selected >= 0 && (slices.Contains(verdict.Unsuitable, selected) != (err != nil) || !slices.Equal(asCandidate.Unsuitable, verdict.Unsuitable) || !verdict.Nodes.IsSubsetOf(cpuset.New(selected))) {
		t.Fatalf("on node %d, Admit said %v, and Fit %+v and %+v", selected, err, verdict, asCandidate)
	}
	return err
}

func (r *rig) fit(query berth.FitQuery, container string, options ...berth.PlaceOption) berth.Verdict {
	r.t.Helper()
	verdict, err := r.Fit(testpod.New("new", container), query, options...)
	must(r.t, err)
	return verdict
}

func TestFitTellsNowFromEver(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	r.plug(berthtest.PluginConfig{Devices: gpus(4, 0, 1)})
	r.admit("a", "cpu=8 memory=1Gi")
	for container, want := range map[string]string{
		"cpu=6 memory=1Gi":                "fits 0 true [1 7]",
		"cpu=8 memory=1Gi":                "refused  true [0 1 7]",
		"cpu=9 memory=1Gi":                "refused  false [0 1 7]",
		"cpu=2 memory=1Gi " + gpu + "=2":  "refused  true [0 1 7]",
		"burstable cpu=99 " + gpu + "=1":  "fits 1 true [0 7]",
		"burstable cpu=99 memory=99999Gi": "fits  true [7]",
	} {
		v := r.fit(berth.FitQuery{Candidates: []int{7, 1, 0, 1}}, container)
		if got := fmt.Sprint(map[bool]string{true: "fits ", false: "refused "}[v.Refusal == nil], v.Nodes, v.EverFits, v.Unsuitable); got != want {
			t.Errorf("%s: got %q, want %q", container, got, want)
		}
	}
	if v := r.fit(berth.FitQuery{Without: []types.UID{"a", "unknown"}}, "cpu=8 memory=1Gi"); v.Refusal != nil || v.Nodes.String() != "1" {
		t.Errorf("without a: %+v", v)
	}
	if _, err := r.Fit(testpod.New("a", twoCPUs), berth.FitQuery{}); !errors.As(err, new(*berth.ResizeRequiredError)) {
		t.Errorf("a known pod with other requests: %v", err)
	}
	r.expect("a:admitted")
}

func TestASelectedNodeBindsDevicesUnderThePolicyNone(t *testing.T) {
	config := smallConfig(t)
	config.Alignment = topology.Alignment{}
	r := openWithPlugins(t, config)
	r.plug(berthtest.PluginConfig{Prefers: true, Behavior: berthtest.PluginBehavior{Prefer: func(context.Context, *api.ContainerPreferredAllocationRequest) ([]string, error) {
		return []string{"gpu0"}, nil
	}}})
	grant, err := r.Admit(t.Context(), testpod.New("a", withGPU), berth.OnNode(1))
	if must(t, err); fmt.Sprint(grant.Container("c0").CPUs, grant.Container("c0").Mems, grant.Container("c0").Devices[gpu]) != "4,12 1 [gpu2]" {
		t.Errorf("got %v", grant.Containers())
	}
	if v := r.fit(berth.FitQuery{}, gpu+"=2", berth.OnNode(1)); v.Refusal == nil || !strings.Contains(v.Refusal.Error(), "selected NUMA node 1") {
		t.Errorf("got %+v", v)
	}
}

func TestTheSelectedNodeSurvivesTheCut(t *testing.T) {
	r := open(t, staticConfig(t, topology.Synthetic{Sockets: 200, CoresPerCache: 2, MemoryPerNode: 4 << 30}))
	all := r.Snapshot().Allocatable().Nodes.List()
	for _, selected := range []int{0, 126, 127, 128, 199} {
		for _, candidates := range [][]int{all, slices.Delete(slices.Clone(all), selected, selected+1)} {
			got := r.fit(berth.FitQuery{Candidates: candidates}, "cpu=3 memory=1Gi", berth.OnNode(selected)).Unsuitable
			if len(got) != berth.MaxUnsuitable || !slices.Contains(got, selected) || len(slices.Compact(got)) != len(got) {
				t.Errorf("with node %d selected: %v", selected, got)
			}
		}
	}
}

func TestDryRunsWaitForNoWrite(t *testing.T) {
	r, g := open(t, smallConfig(t)), newGate()
	r.disk().SetHook(g.on(faultfs.SyncFile))
	admitted := r.admitLater(t.Context(), "a", twoCPUs)
	<-g.reached
	_, err := r.Preempt(t.Context(), testpod.New("b", twoCPUs), berth.PreemptQuery{})
	if v := r.fit(berth.FitQuery{}, twoCPUs); v.Refusal != nil || err != nil {
		t.Errorf("got %v and %v", v.Refusal, err)
	}
	g.open()
	must(t, <-admitted)
}

func (r *rig) expectFitAsAdmit(pod *v1.Pod) {
	r.t.Helper()
	verdict, err := r.Fit(pod, berth.FitQuery{})
	must(r.t, err)
	grant, err := r.Admit(r.t.Context(), pod)
	foretold := fmt.Sprint(verdict.Refusal, verdict.Grant.Containers())
	if got := fmt.Sprint(err, grant.Containers()); got != foretold {
		r.t.Errorf("Fit said %s, and Admit %s", foretold, got)
	}
}

func TestFitIsAdmitForATrackedPod(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	r.plug(berthtest.PluginConfig{})
	for name, container := range map[string]string{"fits": twoCPUs, "large": cpus("9"), "devices": withGPU} {
		must(t, r.Track(t.Context(), types.UID(name), types.NamespacedName{Namespace: "default", Name: name}))
		r.expectFitAsAdmit(testpod.New(name, container))
	}
}

func TestFitIsAdmitAtTheLimitOfPods(t *testing.T) {
	r := open(t, smallConfig(t))
	for i := range ledger.MaxPods {
		must(t, r.Track(t.Context(), types.UID(fmt.Sprint(i)), types.NamespacedName{}))
	}
	r.expectFitAsAdmit(testpod.New("one more", twoCPUs))
	same(t, r.Snapshot().Len(), ledger.MaxPods)
}

func TestASmallContainerTakesWiderMemoryThanItNeedsForALargeOnesSake(t *testing.T) {
	config := smallConfig(t)
	config.Alignment = topology.Alignment{}
	grant := open(t, config).admit("a", twoCPUs, "cpu=2 memory=40Gi")
	same(t, grant.Container("c0").Mems.String(), "0-1")
}
