package simulate

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"
	kubescheduler "k8s.io/kubernetes/pkg/scheduler"
	"k8s.io/kubernetes/pkg/scheduler/framework"

	"github.com/berth/berth/planner"
)

// ErrUnschedulable is Schedule's error for a pod that no node takes. Diagnose says why.
var ErrUnschedulable = errors.New("no node takes the pod")

// A Binding is where a pod has gone.
type Binding struct {
	Node string
	// View is the node's, with the pod. It is nil if the pod needs no place, or if the node has no usable view.
	View *planner.View
	// IsBlind is set if the pod needs a place, and the node has no view in which to find one.
	IsBlind bool
	// ClaimedDevices counts those of its ResourceClaims.
	ClaimedDevices int
}

// Schedule binds a pod to the best of the named nodes, or of all nodes if among is nil.
func (s *Scheduler) Schedule(ctx context.Context, pod *v1.Pod, among sets.Set[string]) (Binding, error) {
	if s.fullClaimOf(pod) != "" {
		return Binding{}, ErrUnschedulable
	}
	podInfo, err := framework.NewPodInfo(pod)
	if err != nil {
		return Binding{}, err
	}
	cycle := framework.NewCycleState()
	cycle.Write(limiterName, limit(among))
	result, err := s.core.SchedulePod(ctx, s.framework, cycle, &framework.QueuedPodInfo{PodInfo: podInfo})
	switch {
	case ctx.Err() != nil:
		return Binding{}, context.Cause(ctx)
	case errors.As(err, new(*framework.FitError)) || errors.Is(err, kubescheduler.ErrNoNodesAvailable):
		return Binding{}, ErrUnschedulable
	case err != nil:
		return Binding{}, err
	}
	bound := *pod
	bound.Spec.NodeName = result.SuggestedHost
	if status := s.framework.RunReservePluginsReserve(ctx, cycle, &bound, bound.Spec.NodeName); !status.IsSuccess() {
		s.framework.RunReservePluginsUnreserve(ctx, cycle, &bound, bound.Spec.NodeName)
		if status.IsRejected() {
			return Binding{}, ErrUnschedulable
		}
		return Binding{}, status.AsError()
	}
	return s.bind(&bound)
}

// bind stands in for the binding cycle, and for the node.
func (s *Scheduler) bind(pod *v1.Pod) (b Binding, err error) {
	b.Node = pod.Spec.NodeName
	if b.ClaimedDevices, err = s.allocateClaims(pod); err != nil {
		return b, err
	}
	if err := s.core.Cache.AddPod(s.logger, pod); err != nil {
		return b, err
	}
	if err := s.core.Cache.UpdateSnapshot(s.logger, s.nodes); err != nil {
		return b, err
	}
	info, err := s.nodes.Get(b.Node)
	if err == nil && s.berth.NeedsPlace(pod) {
		b.View = s.berth.Settle(info)
		b.IsBlind = b.View == nil
	}
	return b, err
}

const limiterName = "Limiter"

// A limiter is a plugin that keeps a cycle to some of the nodes.
type limiter struct{}

// A limit is a cycle's nodes, or nil for all.
type limit sets.Set[string]

func (l limit) Clone() fwk.StateData { return l }

func newLimiter(context.Context, runtime.Object, fwk.Handle) (fwk.Plugin, error) {
	return limiter{}, nil
}

func (limiter) Name() string { return limiterName }

func (limiter) PreFilter(_ context.Context, cycle fwk.CycleState, _ *v1.Pod, _ []fwk.NodeInfo) (*fwk.PreFilterResult, *fwk.Status) {
	data, _ := cycle.Read(limiterName) // without it, there is no limit
	names, _ := data.(limit)
	return &fwk.PreFilterResult{NodeNames: sets.Set[string](names)}, nil
}

func (limiter) PreFilterExtensions() fwk.PreFilterExtensions { return nil }
