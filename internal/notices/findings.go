package notices

import (
	"cmp"
	"fmt"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Node is a berth.Node.
type Node interface {
	View() *planner.View
	ReloadError() error
}

// OfNode returns the findings that need no knowledge of the host.
func OfNode(node Node) (findings []*berthv1.Finding) {
	if err := node.ReloadError(); err != nil {
		findings = append(findings, OfReloadError(err))
	}
	view := node.View()
	for _, pod := range view.Snapshot().Pods() {
		if pod.Unpinned {
			findings = append(findings, OfUnpinned(pod))
		}
		if finding := ofMisalignment(view, pod); finding != nil {
			findings = append(findings, finding)
		}
	}
	return findings
}

// OfReloadError is for the error of berth.Node.ReloadError.
func OfReloadError(err error) *berthv1.Finding {
	return &berthv1.Finding{
		Kind:    "classes",
		Fault:   true,
		Problem: "the policies or classes are bad, and the last good ones are in force: " + err.Error(),
		Advice:  "correct the pool's values, or the file of --berth-config",
	}
}

// OfUnpinned is for a pod that a repair has unpinned.
func OfUnpinned(pod *state.Pod) *berthv1.Finding {
	return &berthv1.Finding{
		Kind:    "unpinned",
		Subject: pod.String(),
		Problem: "it has lost CPUs or memory to a change of the machine or the policies",
		Advice:  "see berth explain. Make room, or recreate it on another node",
	}
}

// ofMisalignment returns nil for a pod that is aligned, or whose policy does not ask for that.
func ofMisalignment(view *planner.View, pod *state.Pod) *berthv1.Finding {
	if pod.HoldsNothing() || policyOf(view, pod) == topology.PolicyNone {
		return nil
	}
	for _, alignment := range planner.GrantOf(view.Snapshot(), pod).Alignments() {
		if alignment.NUMA != planner.NUMAMisaligned {
			continue
		}
		what := "container " + alignment.Container
		if alignment.Container == "" {
			what = "the pod"
		}
		return &berthv1.Finding{
			Kind:    "misaligned",
			Subject: pod.String(),
			Problem: fmt.Sprintf("the CPUs, memory and devices of %s are not on the fewest NUMA nodes that could hold them", what),
			Advice:  "see berth explain. A stricter topology policy refuses such a pod",
		}
	}
	return nil
}

func policyOf(view *planner.View, pod *state.Pod) topology.Policy {
	if pod.Class != nil {
		return pod.Class.TopologyPolicy
	}
	return cmp.Or(view.Config().Alignment.Policy, topology.PolicyNone)
}
