package scheduler

// A view is always a little behind the API server, or ahead of it. The review finds where that does not pass.

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/views"
)

const (
	reviewInterval = 20 * time.Second
	// A difference that so many reviews in a row have found is no delay.
	maxReviews = 4
)

func (c *cluster) review() {
	pods, _ := c.apiPods.List(labels.Everything()) // a lister's never fails
	byNode := map[string][]*v1.Pod{}
	for _, pod := range pods {
		byNode[pod.Spec.NodeName] = append(byNode[pod.Spec.NodeName], pod)
	}
	c.reservations.review(c.isPending)
	c.waiting.keepOnly(c.isPending)
	for _, n := range c.allNodes() {
		if last := n.report.Load(); last.view != nil {
			c.replaceReport(n, last, n.reviewReport(last, byNode[n.name]))
		} else if object, err := c.apiNodes.Get(n.name); err == nil {
			c.reviewExpectation(n, object, byNode[n.name])
		} else {
			c.dropIfUnreported(n)
		}
	}
}

func (c *cluster) dropIfUnreported(n *node) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if n.report.Load() == noReport {
		delete(c.nodes, n.name)
		c.nodesCopy = nil
		bitset.Remove(&c.usedIDs, n.id)
	}
}

// reviewReport returns the report itself if it finds nothing new.
func (n *node) reviewReport(r *report, pods []*v1.Pod) *report {
	switch {
	case r.fingerprint == "" || r.fingerprint == nrt.FingerprintOf(pods, r.fingerprintMethod):
		n.mismatches = 0
	case n.mismatches > 0 && r.sum == n.reviewedSum && r.fingerprint == n.reviewedFingerprint:
		n.mismatches++
	default:
		n.mismatches = 1
	}
	n.reviewedSum = r.sum
	n.reviewedFingerprint = r.fingerprint

	next := *r
	next.state = views.Usable
	if n.mismatches >= maxReviews {
		next.state = views.Stale
	}
	next.lingering = n.countDisagreements(r, pods)
	if next.state == r.state && next.lingering.Equal(r.lingering) {
		return r
	}
	return &next
}

// countDisagreements returns the lingering pods: a static one without a mirror, one that does not stop, one that
// the agent refuses again and again, or one that does not grow.
func (n *node) countDisagreements(r *report, pods []*v1.Pod) sets.Set[types.UID] {
	counts := map[types.UID]int{}
	lingering := sets.New[types.UID]()
	for _, uid := range disagreements(r.view, pods) {
		counts[uid] = n.disagreements[uid] + 1
		if counts[uid] >= maxReviews {
			lingering.Insert(uid)
		}
	}
	n.disagreements = counts
	return lingering
}

// disagreements returns the pods that only the view has, and those that lack their whole place in it.
func disagreements(view *planner.View, pods []*v1.Pod) []types.UID {
	uids := departedFrom(view, pods)
	for _, pod := range pods {
		if needsPlace(pod) && (!hasPlace(view, pod) || isGrowing(view, pod)) {
			uids = append(uids, podspec.RuntimeUID(pod))
		}
	}
	return uids
}
