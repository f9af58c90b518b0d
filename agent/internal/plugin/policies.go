package plugin

// The kubelet chooses a pod's devices before the agent hears of the pod, and never chooses again. It aligns them only
// under a topology policy of its own. So the agent's policy must be no stricter than the kubelet's.

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// byStrictness lists the policies that can refuse a pod, from the less strict to the more strict.
var byStrictness = []topology.Policy{topology.PolicyRestricted, topology.PolicySingleNUMANode}

// isStrict reports whether a policy refuses pods that it cannot align.
func isStrict(policy topology.Policy) bool { return slices.Contains(byStrictness, policy) }

// asksMore reports whether an alignment can refuse devices that a kubelet has chosen under another.
func asksMore(own, kubelet topology.Alignment) bool {
	stricter := slices.Index(byStrictness, own.Policy) > slices.Index(byStrictness, kubelet.Policy)
	wider := own.Scope == topology.ScopePod && kubelet.Scope != topology.ScopePod
	return stricter || wider && isStrict(own.Policy)
}

// kubeletAlignment has no policy if the kubelet's is unknown.
func (p *Plugin) kubeletAlignment() topology.Alignment {
	settings, _ := p.config.KubeletSettings() // the report has the error
	return topology.Alignment{Policy: settings.TopologyPolicy, Scope: settings.TopologyScope, PreferClosest: settings.PreferClosest}
}

// WithKubeletDevices adds to a view of the node what a scheduler needs in order to foresee the kubelet's devices.
func (p *Plugin) WithKubeletDevices(ctx context.Context, view *planner.View) (*planner.View, error) {
	return p.config.Kubelet.WithDevices(ctx, view, p.kubeletAlignment(), p.config.Specs.List())
}

// alignmentOf returns the alignment under which a pod was refused.
func (p *Plugin) alignmentOf(refusal *berth.Refusal, manifest *v1.Pod) topology.Alignment {
	request := &state.Pod{UID: manifest.UID, Namespace: manifest.Namespace, NamedClass: refusal.Class}
	return placement.View(*p.node.View()).PolicyFor(request).Alignment
}

// isDueToKubelet reports whether a pod is refused only for where a more lenient kubelet has put its devices.
func (p *Plugin) isDueToKubelet(refusal *berth.Refusal, manifest *v1.Pod, devices []topology.OutsideDevice) bool {
	if refusal.Reason != state.TopologyAffinityError || len(devices) == 0 {
		return false
	}
	if !asksMore(p.alignmentOf(refusal, manifest), p.kubeletAlignment()) {
		return false
	}
	verdict, err := p.node.Fit(manifest, berth.FitQuery{}, berth.Near(devices...))
	if err != nil || verdict.EverFits {
		return false
	}
	verdict, err = p.node.Fit(manifest, berth.FitQuery{})
	return err == nil && verdict.EverFits
}

func (p *Plugin) adviceOnDevices(refusal *berth.Refusal, manifest *v1.Pod) string {
	const text = "No free room can help: the kubelet has chosen the devices under its %s. " +
		"Give the kubelet %s, and recreate the pod"
	return fmt.Sprintf(text, describe(p.kubeletAlignment()), describe(p.alignmentOf(refusal, manifest)))
}

func describe(alignment topology.Alignment) string {
	if alignment.Policy == "" {
		return "topologyManagerPolicy, which the agent cannot read"
	}
	return fmt.Sprintf("topologyManagerPolicy %s and topologyManagerScope %s",
		alignment.Policy, cmp.Or(alignment.Scope, topology.ScopeContainer))
}
