package simulate

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"

	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler"
	"github.com/berth/berth/state"
)

// A Diagnosis says what keeps a pod off each node.
type Diagnosis struct {
	// General is a cause that holds for every node. With it, there are no Nodes.
	General string
	Nodes   []Verdict
}

// A Verdict is one node's. The pod fits there if it has no obstacles.
type Verdict struct {
	Pod  *v1.Pod
	Info fwk.NodeInfo
	// Obstacles are in the order of the plugins. The scheduler itself reports only the first.
	Obstacles []Obstacle
	// Insufficient is what NodeResourcesFit has found.
	Insufficient []noderesources.InsufficientResource
	// View and Request are the node and the pod as the planner has them. They are set only if that has refused the pod.
	View    *planner.View
	Request *state.Pod
}

// An Obstacle is one plugin's refusal.
type Obstacle struct{ Plugin, Reason string }

// Diagnose asks every filter about the named nodes, or about all nodes if among is nil. It changes nothing.
func (s *Scheduler) Diagnose(ctx context.Context, pod *v1.Pod, among sets.Set[string]) (Diagnosis, error) {
	for _, plugin := range s.framework.PreEnqueuePlugins() {
		if status := plugin.PreEnqueue(ctx, pod); !status.IsSuccess() {
			return Diagnosis{General: status.Message()}, nil
		}
	}
	if claim := s.fullClaimOf(pod); claim != "" {
		return Diagnosis{General: fmt.Sprintf("the claim %s is shared by as many pods as Kubernetes allows", claim)}, nil
	}
	cycle := framework.NewCycleState()
	named, status, _ := s.framework.RunPreFilterPlugins(ctx, cycle, pod)
	if status.IsRejected() {
		return Diagnosis{General: status.Message()}, nil
	} else if !status.IsSuccess() {
		return Diagnosis{}, status.AsError()
	}
	nodes, err := s.nodesAmong(among)
	if err != nil {
		return Diagnosis{}, err
	}
	var d Diagnosis
	for _, info := range nodes {
		name := info.Node().Name
		verdict, err := s.judge(ctx, cycle, pod, info)
		if err != nil {
			return Diagnosis{}, err
		}
		if verdict.Obstacles == nil && !named.AllNodes() && !named.NodeNames.Has(name) {
			verdict.Obstacles = []Obstacle{{Reason: "the pod or its volumes name another node"}}
		}
		d.Nodes = append(d.Nodes, verdict)
	}
	return d, context.Cause(ctx)
}

func (s *Scheduler) nodesAmong(among sets.Set[string]) (nodes []fwk.NodeInfo, _ error) {
	if among == nil {
		return s.nodes.List()
	}
	for _, name := range sets.List(among) {
		info, err := s.nodes.Get(name)
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, info)
	}
	return nodes, nil
}

// judge runs the filters again and again, each time without those that have refused the pod.
func (s *Scheduler) judge(ctx context.Context, cycle fwk.CycleState, pod *v1.Pod, info fwk.NodeInfo) (Verdict, error) {
	skipped := cycle.GetSkipFilterPlugins()
	defer cycle.SetSkipFilterPlugins(skipped)
	cycle.SetSkipFilterPlugins(skipped.Clone())
	v := Verdict{Pod: pod, Info: info}
	for {
		status := s.framework.RunFilterPluginsWithNominatedPods(ctx, cycle, pod, info)
		if !status.IsRejected() {
			return v, status.AsError()
		}
		v.Obstacles = append(v.Obstacles, Obstacle{status.Plugin(), strings.Join(slices.Sorted(slices.Values(status.Reasons())), ", ")})
		switch status.Plugin() {
		case scheduler.Name:
			v.View, v.Request = s.berth.Question(ctx, cycle, info)
		case noderesources.Name:
			v.Insufficient = noderesources.Fits(pod, info, s.framework.SharedDRAManager(), noderesources.ResourceRequestsOptions{
				EnablePodLevelResources:   utilfeature.DefaultFeatureGate.Enabled(features.PodLevelResources),
				EnableDRAExtendedResource: utilfeature.DefaultFeatureGate.Enabled(features.DRAExtendedResource),
			})
		}
		cycle.GetSkipFilterPlugins().Insert(status.Plugin())
	}
}
