package room

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/snapshot"
	"github.com/berth/berth/scheduler/internal/views"
	"github.com/berth/berth/topology"
)

// The machine has 6 CPUs to give out on NUMA node 0, and 8 on node 1.
func TestTheLargestPodIsOneThatTheNodeAdmits(t *testing.T) {
	wholeCores := func(c *berth.Config) { c.CPU.Options.FullPCPUsOnly = true }
	lenient := func(c *berth.Config) { c.Alignment.Policy = topology.PolicyBestEffort }
	unpinned := func(c *berth.Config) { c.CPU = cpumanager.Config{} }
	for name, c := range map[string]struct {
		configure func(*berth.Config)
		pod, want string
	}{
		"the totals count":             {lenient, "burstable cpu=7", "7"},
		"it has whole cores":           {wholeCores, "burstable cpu=7", "6"},
		"memory is bound to two nodes": {lenient, "cpu=1 memory=40Gi", "none"},
		"no CPUs are pinned":           {unpinned, "", "none"},
	} {
		config := testnode.Config(t, testnode.Small)
		c.configure(&config)
		view, err := planner.New(config.ForPlanner())
		expect.NoError(t, err)
		pod := testpod.New("pod", c.pod)
		view, err = view.With(t.Context(), pod)
		expect.NoError(t, err)
		node := &snapshot.Node{Node: &v1.Node{}, State: views.Usable, View: view, Pods: []*v1.Pod{pod}}
		node.Status.Allocatable = v1.ResourceList{
			v1.ResourceCPU: resource.MustParse("14"), v1.ResourceMemory: resource.MustParse("63Gi"), v1.ResourcePods: resource.MustParse("110"),
		}
		got := "none"
		if largest := (&Survey{CPUsPerGPU: 1, MemoryPerGPU: 1}).Of(t.Context(), node).Largest; largest != nil {
			got = fmt.Sprint(largest.CPUs)
		}
		if got != c.want {
			t.Errorf("%s: the largest pod has %s CPUs, want %s", name, got, c.want)
		}
	}
}
