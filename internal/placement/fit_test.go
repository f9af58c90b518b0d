package placement_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func TestFitTellsNowFromEver(t *testing.T) {
	s := simulate(t, testnode.SmallConfig(t))
	s.offer(gpu, testnode.GPUs(4, 0, 1))
	s.admit("a", "cpu=8 memory=1Gi")
	for container, want := range map[string]string{
		"cpu=6 memory=1Gi":                "fits 0 true [1 7]",
		"cpu=8 memory=1Gi":                "refused  true [0 1 7]",
		"cpu=9 memory=1Gi":                "refused  false [0 1 7]",
		"cpu=2 memory=1Gi " + gpu + "=2":  "refused  true [0 1 7]",
		"burstable cpu=99 " + gpu + "=1":  "fits 1 true [0 7]",
		"burstable cpu=99 memory=99999Gi": "fits  true [7]",
	} {
		v := s.fit(planner.FitQuery{Candidates: []int{7, 1, 0, 1}}, container)
		if got := fmt.Sprint(map[bool]string{true: "fits ", false: "refused "}[v.Refusal == nil], v.Nodes, v.EverFits, v.Unsuitable); got != want {
			t.Errorf("%s: got %q, want %q", container, got, want)
		}
	}
	if v := s.fit(planner.FitQuery{Without: []types.UID{"a", "unknown"}}, "cpu=8 memory=1Gi"); v.Refusal != nil || v.Nodes.String() != "1" {
		t.Errorf("without a: %+v", v)
	}
	if _, err := s.Fit(t.Context(), testpod.New("a", twoCPUs), planner.FitQuery{}); !errors.As(err, new(*ledger.ResizeRequiredError)) {
		t.Errorf("a known pod with other requests: %v", err)
	}
	expect.Equal(t, s.Snapshot().Len(), 1)
}

func TestASelectedNodeBindsDevicesUnderThePolicyNone(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Alignment = topology.Alignment{}
	r := testnode.OpenWithPlugins(t, config)
	r.Plug(berthtest.PluginConfig{Prefers: true, Behavior: testnode.Preferring("gpu0")})
	grant, err := r.Admit(t.Context(), testpod.New("a", withGPU), berth.OnNode(1))
	if expect.NoError(t, err); fmt.Sprint(grant.Container("c0").CPUs, grant.Container("c0").Mems, grant.Container("c0").Devices[gpu]) != "4,12 1 [gpu2]" {
		t.Errorf("got %v", grant.Containers())
	}
	verdict, err := r.Fit(testpod.New("new", gpu+"=2"), planner.FitQuery{}, berth.OnNode(1))
	expect.NoError(t, err)
	expect.Mentions(t, verdict.Refusal, "selected NUMA node 1")
}

func TestTheSelectedNodeSurvivesTheCut(t *testing.T) {
	s := simulate(t, testnode.Config(t, topology.Synthetic{Sockets: 200, CoresPerCache: 2, MemoryPerNode: 4 << 30}))
	all := s.Snapshot().Allocatable().Nodes.List()
	for _, selected := range []int{0, 126, 127, 128, 199} {
		for _, candidates := range [][]int{all, slices.Delete(slices.Clone(all), selected, selected+1)} {
			got := s.fit(planner.FitQuery{Candidates: candidates}, "cpu=3 memory=1Gi", planner.OnNode(selected)).Unsuitable
			if len(got) != 128 || !slices.Contains(got, selected) || len(slices.Compact(got)) != len(got) {
				t.Errorf("with node %d selected: %v", selected, got)
			}
		}
	}
}

func TestASmallContainerTakesWiderMemoryThanItNeedsForALargeOnesSake(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Alignment = topology.Alignment{}
	grant := simulate(t, config).admit("a", twoCPUs, "cpu=2 memory=40Gi")
	expect.Equal(t, grant.Container("c0").Mems.String(), "0-1")
}
