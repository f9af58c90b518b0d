package scheduler

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/util/retry"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/views"
)

// stockKey is where the plugin DynamicResources keeps its state.
const stockKey fwk.StateKey = "DynamicResources"

// Reserve plans the pod afresh, on the latest view. So no plan outlives a failed bind (kubernetes#71212).
// The stock plugin's Reserve comes next, and takes the devices that this one has chosen.
func (p *plugin) Reserve(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	c, err := readCycle(state)
	if err != nil {
		return fwk.AsStatus(err)
	}
	if c.isResize() {
		return nil
	}
	info, err := p.handle.SnapshotSharedLister().NodeInfos().Get(nodeName)
	if err != nil {
		return fwk.AsStatus(err)
	}
	p.waiting.remove(pod.UID)
	result := p.plan(ctx, state, c, info)
	c.wasReserved = true
	if result.code != fwk.Success {
		p.hideStockState(state, c)
		// The view has changed since Filter. Another node may do, so the pod need not wait for an event.
		p.handle.Activate(klog.FromContext(ctx), map[string]*v1.Pod{pod.Name: pod})
		return result.status()
	}
	if needsPlace(pod) {
		p.reservations.add(reservation{pod: pod, hint: result.hint, allocation: result.allocation})
	}
	return nil
}

func (p *plugin) plan(ctx context.Context, state fwk.CycleState, c *cycle, info fwk.NodeInfo) proposal {
	n := p.node(info.Node().Name)
	r := n.report.Load()
	if r.stateFor(info.Node()) != views.Usable || !needsPlace(c.pod) {
		return proposal{outcome: p.outcomeOn(ctx, c, n, r, info)}
	}
	f := p.forecastWithReserved(c, n, r, info)
	nominated := p.nominatedBefore(c.pod, n)
	// The other pods of a group count on the devices that this one has got the first time.
	if c.claims == nil || c.wasReserved {
		return f.judge(c.request, c.steered, nominated)
	}
	claimed, states := p.steer(ctx, c, n, r, info)
	planned := f.judge(c.request, claimed, nominated)
	if planned.allocation != nil {
		states[planned.allocation].replace(state)
		c.steered = &choices{[]*allocation{planned.allocation}}
	}
	return planned
}

func (p *plugin) forecastWithReserved(c *cycle, n *node, r *report, info fwk.NodeInfo) *forecast {
	// The pods of a group are reserved one after the other on one snapshot, which has none of them.
	pods, _ := c.podsOn(info)
	for _, reserved := range p.reservations.podsOn(n.name) {
		isListed := slices.ContainsFunc(pods, func(pod *v1.Pod) bool { return pod.UID == reserved.UID })
		if !isListed && !p.isGone(reserved) {
			pods = append(pods, reserved)
		}
	}
	f := n.forecast.Load()
	if f == nil || f.report != r || !slices.Equal(f.pods, pods) {
		return p.newForecast(r, pods, nil, f)
	}
	return f
}

// nominatedBefore returns the pods that are nominated for a node, and whose room the pod must not take.
func (p *plugin) nominatedBefore(pod *v1.Pod, n *node) (nominated []*v1.Pod) {
	for _, podInfo := range p.handle.NominatedPodsForNode(n.name) {
		other := podInfo.GetPod()
		if other.UID != pod.UID && corev1helpers.PodPriority(other) >= corev1helpers.PodPriority(pod) {
			nominated = append(nominated, other)
		}
	}
	return nominated
}

// hideStockState keeps the stock plugin from undoing a Reserve that it has not made. It would free the devices of a
// claim that the pod shares with another on its way.
func (p *plugin) hideStockState(state fwk.CycleState, c *cycle) {
	if p.dra.runners != nil {
		c.hiddenState, _ = state.Read(stockKey)
		state.Delete(stockKey)
	}
}

// Unreserve comes after the stock plugin's.
func (p *plugin) Unreserve(_ context.Context, state fwk.CycleState, pod *v1.Pod, _ string) {
	p.reservations.forget(pod)
	if c, err := readCycle(state); err == nil && c.hiddenState != nil {
		state.Write(stockKey, c.hiddenState)
		c.hiddenState = nil
	}
}

// Bind gives the pod its hint in the same write as its node. If the pod gets no hint but was created with one, Bind
// blanks the annotation, because nodes of release 9609ca3 follow hints from anyone.
func (p *plugin) Bind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, nodeName string) *fwk.Status {
	if !needsPlace(pod) {
		return fwk.NewStatus(fwk.Skip)
	}
	state.Delete(cycleKey)
	binding := &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		Target:     v1.ObjectReference{Kind: "Node", Name: nodeName},
	}
	if hint := p.reservations.of(pod).hint; hint != pod.Annotations[planner.HintAnnotation] {
		binding.Annotations = map[string]string{planner.HintAnnotation: hint}
	}
	err := p.send(ctx, binding)
	if err != nil && p.isBound(ctx, binding) {
		return nil // only the reply was lost, and the pod's place must not be given out again
	}
	return fwk.AsStatus(err)
}

func (p *plugin) send(ctx context.Context, binding *v1.Binding) error {
	queue := p.handle.APICacher()
	if queue == nil {
		pods := p.handle.ClientSet().CoreV1().Pods(binding.Namespace)
		return retry.OnError(retry.DefaultBackoff, isTransient, func() error {
			return pods.Bind(ctx, binding, metav1.CreateOptions{})
		})
	}
	finished, err := queue.BindPod(binding)
	if err != nil {
		return err
	}
	return queue.WaitOnFinish(ctx, finished)
}

// isTransient is true of the errors after which the default binder tries again.
func isTransient(err error) bool {
	return apierrors.IsInternalError(err) || apierrors.IsServiceUnavailable(err) || utilnet.IsConnectionRefused(err)
}

func (p *plugin) isBound(ctx context.Context, binding *v1.Binding) bool {
	pod, err := p.handle.ClientSet().CoreV1().Pods(binding.Namespace).Get(ctx, binding.Name, metav1.GetOptions{})
	return err == nil && pod.UID == binding.UID && pod.Spec.NodeName == binding.Target.Name
}

// PostBind warns if another plugin has bound the pod, in which case Bind has not deleted the cycle's state.
func (p *plugin) PostBind(ctx context.Context, state fwk.CycleState, pod *v1.Pod, _ string) {
	if _, err := readCycle(state); err != nil || !needsPlace(pod) {
		return
	}
	p.reservations.forget(pod)
	p.warnOfBinder.Do(func() {
		klog.FromContext(ctx).Error(nil, "Pods are bound without their hints: list this plugin first under bind")
	})
}
