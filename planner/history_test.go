package planner_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
	_ "github.com/berth/berth/internal/testing/seeded"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func drawSmallPod(t *rapid.T, name string) *v1.Pod {
	below := func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "choice") }
	var containers []string
	for _, kind := range [][]string{{""}, {"", ""}, {"init", "init", ""}, {"sidecar", "init", ""}}[below(4)] {
		cpu := []string{"500m", "1", "2", "4", "6"}[below(5)]
		memory := []int{1, 10, 20, 40}[below(4)]
		containers = append(containers, fmt.Sprintf("%s cpu=%s memory=%dGi %s=%d", kind, cpu, memory, gpu, below(4)/3))
	}
	return testpod.InClass(testclass.Name(below), name, containers...)
}

// plansOf describes what each of the pods would get, or why it would be refused.
func plansOf(t *testing.T, view *planner.View, pods []*v1.Pod) (plans []string) {
	t.Helper()
	for _, pod := range pods {
		with, err := view.With(t.Context(), pod)
		plan := fmt.Sprint(err)
		if err == nil {
			for _, a := range with.Snapshot().Pod(pod.UID).Assignments() {
				plan += fmt.Sprintf(" %+v", *a)
			}
		}
		plans = append(plans, plan)
	}
	return plans
}

func TestAPlanDependsOnlyOnWhatIsHeld(t *testing.T) {
	ctx := klog.NewContext(t.Context(), klog.Logger{})
	shape := topology.Synthetic{Sockets: 2, NodesPerSocket: 2, CoresPerCache: 8, MemoryPerNode: 32 << 30}
	policies := []topology.Policy{topology.PolicyRestricted, topology.PolicyBestEffort, topology.PolicyNone}
	rapid.Check(t, func(r *rapid.T) {
		config := testnode.Config(t, shape)
		config.Alignment.Policy = rapid.SampledFrom(policies).Draw(r, "policy")
		config.Classes = testclass.Draw(func(n int) int { return rapid.IntRange(0, n-1).Draw(r, "class") }, config)
		open := func() *berth.Node {
			node, err := berth.Open(ctx, config)
			expect.NoError(t, err)
			go func() { _ = node.Run(ctx) }() // Close ends it
			plug(t, node, 8, berthtest.PluginBehavior{})
			return node
		}
		node := open()
		defer func() { expect.NoError(t, node.Close()) }()
		for range 20 {
			pod := drawSmallPod(r, fmt.Sprint("p", rapid.IntRange(0, 5).Draw(r, "pod")))
			switch {
			case node.Snapshot().Pod(pod.UID) == nil:
				_, _ = node.Admit(ctx, pod) // a refusal is part of the history
			case rapid.Bool().Draw(r, "resize"):
				_, _ = node.Resize(ctx, pod)
			default:
				expect.NoError(t, node.Release(ctx, pod.UID))
			}
		}
		var next []*v1.Pod
		for range 20 {
			next = append(next, drawSmallPod(r, "next"))
		}
		live := plansOf(t, node.View(), next)
		encoded, err := node.View().Encode()
		expect.NoError(t, err)
		decoded, err := planner.Decode(encoded)
		expect.NoError(t, err)
		expect.NoError(t, node.Close())
		node = open()
		for name, view := range map[string]*planner.View{"decoded": decoded, "restarted": node.View()} {
			for i, plan := range plansOf(t, view, next) {
				if plan != live[i] {
					r.Fatalf("live: %s\n%s: %s", live[i], name, plan)
				}
			}
		}
	})
}
