package placement

// A plugin knows more of its devices than the planner does, such as the links between GPUs. So it may exchange
// those that were planned for others that are as near. The container's other resources then follow on the PCI tree.

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pairing"
)

// A Preference is a plugin's answer for one resource of a container. It may have no ids.
type Preference struct {
	Resource v1.ResourceName
	IDs      []string
}

// ChoiceFor returns what a plugin may choose from for a container. It reports false if there is nothing to choose.
func (v View) ChoiceFor(pod *ledger.Pod, container string, resource v1.ResourceName) (pairing.Choice, bool) {
	if !v.mayExchange(pod, container, resource) {
		return pairing.Choice{}, false
	}
	pool, _ := v.snapshot.Usage().Pool(resource)
	open, i := openPart(pod, container)
	policy := v.planner.policyWithOptions(pod)
	return pairing.ChoiceFor(open, i, policy.confine(pool))
}

// Prefer is the one choice of devices after a plan, at an admission and at a container's start. It returns a pod of
// the view with a container moved to the preferred devices, and paired again. Resources without a Preference stay
// as they are. A preference is passed over as far as it is unsound, and as a whole if the pod's policy would then
// find its devices too far apart.
func (v View) Prefer(pod *ledger.Pod, container string, preferences []Preference) *ledger.Pod {
	staying := map[v1.ResourceName]sets.Set[string]{}
	for _, preference := range preferences {
		if v.mayExchange(pod, container, preference.Resource) {
			staying[preference.Resource] = nil
		}
	}
	if len(staying) == 0 {
		return pod
	}
	stays := func(resource v1.ResourceName, device ledger.Device) bool {
		ids, mayMove := staying[resource]
		return !mayMove || ids.Has(device.ID)
	}
	policy := v.planner.policyWithOptions(pod)
	isApart := func(c ledger.Container) bool { return !policy.pairing.accepts(&c) }
	open, i := openPart(pod, container)
	// The devices that it gives up are free.
	usage := policy.confineAll(v.snapshot.Usage().Without(open.Stripped(unpin)))
	// A container without preferences is paired too, since an earlier one may have taken its devices.
	for _, preference := range preferences {
		if _, mayMove := staying[preference.Resource]; !mayMove {
			continue
		}
		staying[preference.Resource] = sets.New(preference.IDs...)
		pool, _ := usage.Pool(preference.Resource)
		next := pairing.Prefer(open, i, pool, preference.IDs)
		pairing.Pair(next, i, usage, stays)
		if slices.ContainsFunc(next.Containers, isApart) {
			staying[preference.Resource] = nil
		} else {
			open = next
		}
	}
	if pod.Phase() == ledger.Admitting {
		return v.newSolver().followDevices(open, v.othersThan(pod))
	}
	pod = pod.Clone()
	*pod.Container(container) = open.Containers[0]
	return pod
}

// openPart returns the containers that may swap devices, as a pod, and the index of the named one. Once a pod is
// admitted, its other containers may be running.
func openPart(pod *ledger.Pod, container string) (*ledger.Pod, int) {
	i := int(partNamed(pod, container))
	if pod.Phase() == ledger.Admitting {
		return pod, i
	}
	return &ledger.Pod{Containers: pod.Containers[i : i+1]}, 0
}

// mayExchange is false once an admitted pod's devices have been allocated, or if another container reuses them.
func (v View) mayExchange(pod *ledger.Pod, container string, resource v1.ResourceName) bool {
	pool, offered := v.snapshot.Usage().Pool(resource)
	c := pod.Container(container)
	if !offered || c == nil || c.Grant(resource) == nil {
		return false
	}
	if pod.Phase() == ledger.Admitting {
		return true
	}
	grant := c.Grant(resource)
	own := pool.Positions(grant.Devices)
	reusesThem := func(other ledger.Container) bool {
		theirs := other.Grant(resource)
		return other.Name != container && theirs != nil && own.Intersects(pool.Positions(theirs.Devices))
	}
	return grant.BootID == ledger.UnknownBoot && !slices.ContainsFunc(pod.Containers, reusesThem)
}
