package scheduler

import (
	"maps"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
)

// reservations keep each pod's hint and devices from Reserve until the scheduler sees them in the pod's annotation and
// claims. Until then, the annotation may be a stale one from a copied pod.
// Pods that are passed in must have spec.nodeName.
// The zero value is ready.
type reservations struct {
	mu     sync.RWMutex
	byNode map[string]map[types.UID]*reservation
}

type reservation struct {
	pod  *v1.Pod
	hint string
	// allocation is nil unless the pod's claims have been steered.
	allocation *allocation
	// settled is set if the pod was bound or gone at the last review.
	settled bool
}

func (r *reservations) add(reserved reservation) {
	pod := reserved.pod
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byNode == nil {
		r.byNode = map[string]map[types.UID]*reservation{}
	}
	if r.byNode[pod.Spec.NodeName] == nil {
		r.byNode[pod.Spec.NodeName] = map[types.UID]*reservation{}
	}
	r.byNode[pod.Spec.NodeName][pod.UID] = &reserved
}

func (r *reservations) forget(pod *v1.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.byNode[pod.Spec.NodeName], pod.UID)
}

// of returns a reservation with the hint that the pod's node will see, also for a pod that has none.
func (r *reservations) of(pod *v1.Pod) reservation {
	if pod.UID != podspec.RuntimeUID(pod) {
		return reservation{} // a node never reads the hint of a mirror pod
	}
	r.mu.RLock()
	defer r.mu.RUnlock()
	if reserved := r.byNode[pod.Spec.NodeName][pod.UID]; reserved != nil {
		return *reserved
	}
	return reservation{hint: pod.Annotations[planner.HintAnnotation]}
}

func (r *reservations) podsOn(node string) (pods []*v1.Pod) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for _, reserved := range r.byNode[node] {
		pods = append(pods, reserved.pod)
	}
	return pods
}

// review keeps a reservation for one more round, since the scheduler's cache can be a moment behind its informer.
func (r *reservations) review(isPending func(*v1.Pod) bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for node, all := range r.byNode {
		maps.DeleteFunc(all, func(_ types.UID, reserved *reservation) bool { return reserved.settled })
		for _, reserved := range all {
			reserved.settled = !isPending(reserved.pod)
		}
		if len(all) == 0 {
			delete(r.byNode, node)
		}
	}
}
