package ledger

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/topology"
)

// Leaving is what a resize has taken from a container that may still be using it. The pod holds it
// until the host confirms that the container has left it, or the container stops.
type Leaving struct {
	CPUs   topology.Set `json:"cpus,omitempty"`
	Memory Amounts      `json:"memory,omitempty"` // on the container's nodes, or its pod's
}

// IsZero reports whether nothing is being left.
func (l *Leaving) IsZero() bool { return len(l.CPUs)+len(l.Memory) == 0 }

// MayRun reports whether an instance of the container may be running, or about to.
func (p *Pod) MayRun(container string) bool {
	return p.life.unverified || slices.ContainsFunc(p.life.runs, func(r run) bool { return r.container == container })
}

// IsResizing reports whether any container has something to leave.
func (p *Pod) IsResizing() bool {
	for i := range p.Containers {
		if !p.Containers[i].Leaving.IsZero() {
			return true
		}
	}
	return false
}

// ConfirmResize frees what the named containers were leaving, or all if none is named. It does
// nothing if the pod has been resized to something other than the request since.
func (t *Tracker) ConfirmResize(ctx context.Context, request *Pod, containers ...string) error {
	return t.store.Update(ctx, func(tx *Tx) error {
		if !tx.isGranted(request.UID) {
			return notAdmitted(request.UID)
		}
		if pod := tx.Pod(request.UID); pod.SameDemands(request) {
			tx.handOn(pod, func(c *Container) {
				if len(containers) == 0 || slices.Contains(containers, c.Name) {
					c.Leaving = Leaving{}
				}
			})
		}
		return nil
	})
}

// HandOn frees the CPUs that a pod's containers were leaving, and are known to be off. For a container
// of which that is not known, cpusOf returns nothing.
func (t *Tracker) HandOn(ctx context.Context, uid types.UID, cpusOf func(Run) topology.Set) error {
	return t.store.Update(ctx, func(tx *Tx) error {
		pod := tx.Pod(uid)
		if pod == nil || pod.life.unverified {
			return nil
		}
		tx.handOn(pod, func(c *Container) {
			var used topology.Set
			for _, run := range pod.Runs() {
				if run.Name != c.Name {
					continue
				}
				cpus := cpusOf(run)
				if cpus.IsEmpty() {
					return
				}
				used = used.Union(cpus)
			}
			c.Leaving.CPUs = c.Leaving.CPUs.Intersect(used)
		})
		return nil
	})
}

// handOn frees what leave takes off the containers' Leaving. It is not synced: a crash only has it held again.
func (tx *Tx) handOn(pod *Pod, leave func(*Container)) {
	if !pod.IsResizing() {
		return
	}
	next := pod.Clone()
	for i := range next.Containers {
		leave(&next.Containers[i])
	}
	if slices.EqualFunc(pod.Containers, next.Containers, func(a, b Container) bool {
		return a.Leaving.CPUs.Equal(b.Leaving.CPUs) && slices.Equal(a.Leaving.Memory, b.Leaving.Memory)
	}) {
		return
	}
	tx.holdLess(pod, next)
}

// holdLess replaces a pod's entry with one that holds a part of the same.
func (tx *Tx) holdLess(pod, next *Pod) {
	tx.usage, _ = tx.usage.Without(pod).With(next) // so nothing clashes
	tx.stored = append(tx.stored, pod.UID)
	tx.put(next)
}
