package scheduler

// The plugin wakes the pods that it has refused by itself when a view changes. The scheduler could watch the objects
// too, but it would keep a second copy of each, would not start without their CustomResourceDefinition, and could try
// a pod again before the plugin has the view.

import (
	"cmp"
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/scheduler/internal/views"
	"github.com/berth/berth/state"
)

// waitingPods are those that the plugin has kept off some node in their last cycle. The zero value is ready.
type waitingPods struct {
	mu       sync.Mutex
	requests map[types.UID]*request
	// changed has each node's report before the changes that have yet to be looked at.
	changed map[*node]*report
	signal  broadcast.Signal
}

// add takes the report on which the pod was refused, since that may be out of date already.
func (w *waitingPods) add(r *request, n *node, judged *report) {
	w.mu.Lock()
	if w.requests == nil {
		w.requests = map[types.UID]*request{}
	}
	w.requests[r.pod.UID] = r
	bitset.Add(&r.refusedOn, n.id)
	w.mu.Unlock()
	if n.report.Load() != judged {
		w.nodeChanged(n, judged)
	}
}

func (w *waitingPods) remove(uid types.UID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.requests, uid)
}

func (w *waitingPods) keepOnly(isPending func(*v1.Pod) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.requests, func(_ types.UID, r *request) bool { return !isPending(r.pod) })
}

func (w *waitingPods) nodeChanged(n *node, before *report) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.changed == nil {
		w.changed = map[*node]*report{}
	}
	w.changed[n] = cmp.Or(w.changed[n], before)
	w.signal.Raise()
}

func (w *waitingPods) takeChanges() map[*node]*report {
	w.mu.Lock()
	defer w.mu.Unlock()
	changed := w.changed
	w.changed = nil
	return changed
}

func (w *waitingPods) refusedOn(n *node) (requests []*request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range w.requests {
		if r.refusedOn.Has(n.id) {
			requests = append(requests, r)
		}
	}
	return requests
}

// mayWaitFor is false if the pod is known not to have been refused on the node.
func (w *waitingPods) mayWaitFor(uid types.UID, n *node) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return n == nil || w.requests[uid] == nil || w.requests[uid].refusedOn.Has(n.id)
}

func (c *cluster) wakeOnChanges(ctx context.Context) {
	for {
		next := c.waiting.signal.Next()
		c.wake(klog.FromContext(ctx))
		select {
		case <-ctx.Done():
			return
		case <-next:
		}
	}
}

func (c *cluster) wake(logger klog.Logger) {
	for n, before := range c.waiting.takeChanges() {
		isWorthTrying := c.judgeChange(n, before)
		requests := slices.DeleteFunc(c.waiting.refusedOn(n), func(r *request) bool { return !isWorthTrying(r) })
		c.activate(logger, requests)
	}
}

func (c *cluster) activate(logger klog.Logger, requests []*request) {
	pods := map[string]*v1.Pod{}
	for _, r := range requests {
		pods[string(r.pod.UID)] = r.pod
	}
	if len(pods) > 0 {
		c.activator.Activate(logger, pods)
	}
}

// judgeChange also brings the node's forecast up to date, so that the earlier view can be freed.
func (c *cluster) judgeChange(n *node, before *report) (isWorthTrying func(*request) bool) {
	now := n.report.Load()
	last := n.forecast.Load()
	if now.state != views.Usable || last == nil {
		n.forecast.CompareAndSwap(last, nil)
		return func(*request) bool { return now.state == views.Usable || now.state != before.state }
	}
	f := last
	if last.report != now {
		f = c.newForecast(now, slices.DeleteFunc(slices.Clone(last.pods), c.isGone), nil, last)
		n.forecast.CompareAndSwap(last, f)
	}
	isOtherNode := sync.OnceValue(func() bool { return !isSameButForPods(before, now) })
	return func(r *request) bool {
		if r.awaitsCertainty.Load() || c.isNominatedFor(r.pod, n) || isOtherNode() {
			return true
		}
		var claimed *choices
		if r.claims != nil {
			claimed = n.supply.Load().remembered(r.claims) // a change of the devices is an event of its own
		}
		return f.outcomeOf(r, claimed).code == fwk.Success
	}
}

// isSameButForPods is false after any other change, which may have made a preemption worthwhile.
func isSameButForPods(before, now *report) bool {
	if before.state != views.Usable || before.nodeUID != now.nodeUID || !before.lingering.Equal(now.lingering) {
		return false
	}
	if before.view == now.view {
		return true
	}
	sameDevices := func(a, b state.DevicePool) bool { return a.Resource == b.Resource && a.Healthy.Equal(b.Healthy) }
	a, b := before.view.Snapshot(), now.view.Snapshot()
	return a.Incomplete() == b.Incomplete() &&
		slices.EqualFunc(a.Usage().Devices, b.Usage().Devices, sameDevices) &&
		reflect.DeepEqual(before.view.Config(), now.view.Config())
}

func (c *cluster) isNominatedFor(pod *v1.Pod, n *node) bool {
	now := c.latest(pod)
	return now != nil && now.Status.NominatedNodeName == n.name
}
