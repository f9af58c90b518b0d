package scheduler

// A node without a view either has no Berth, and must take pods, or has a publisher that has not written yet.
// The second kind would get every pod that the other nodes have refused, so the plugin tells them apart.

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/scheduler/internal/views"
)

const (
	// poolLabel is on the nodes that the agent or berth-kubelet runs on.
	poolLabel = "berth/pool"
	// timeToAppear is how long a new node has for a DaemonSet to put a publisher on it.
	timeToAppear = time.Minute
)

// publisherNames are the values of app.kubernetes.io/name in the manifests.
var publisherNames = []string{"berth-agent", "berth-observer", "berth-publisher"}

// expectsView reports whether the node is going to publish a view, or may be.
func expectsView(node *v1.Node, pods []*v1.Pod) bool {
	_, isInPool := node.Labels[poolLabel]
	return isInPool || isNew(node) || slices.ContainsFunc(pods, isPublisher)
}

// isNew counts from the time at which the node became ready, since DaemonSets may wait for that.
func isNew(node *v1.Node) bool {
	since := node.CreationTimestamp.Time
	for _, condition := range node.Status.Conditions {
		if condition.Type == v1.NodeReady && condition.LastTransitionTime.After(since) {
			since = condition.LastTransitionTime.Time
		}
	}
	// The kubelet's clock may be ahead, by any amount.
	return time.Since(since).Abs() < timeToAppear
}

// isPublisher asks for the host's network, so that an ordinary tenant cannot close a node by labelling a pod.
func isPublisher(pod *v1.Pod) bool {
	if !pod.Spec.HostNetwork || !slices.Contains(publisherNames, pod.Labels["app.kubernetes.io/name"]) {
		return false
	}
	return slices.ContainsFunc(pod.Spec.Containers, func(c v1.Container) bool {
		return slices.Contains(c.Args, "--publish")
	})
}

// bringsUpNode is true of a pod that a publisher may need, such as kube-proxy's, or that may be the publisher.
// It must not wait for the view.
func bringsUpNode(pod *v1.Pod) bool {
	owner := metav1.GetControllerOfNoCopy(pod)
	isDaemon := owner != nil && owner.Kind == "DaemonSet"
	return isDaemon && pod.Spec.HostNetwork || pod.Spec.PriorityClassName == "system-node-critical"
}

// withoutView judges a pod on a node whose view is in any state but usable.
func (p *plugin) withoutView(c *cycle, n *node, state views.State, info fwk.NodeInfo) outcome {
	if !c.waitsForView {
		return outcome{}
	}
	if state == views.Missing && !p.args.RequireView {
		pods, _ := c.podsOn(info)
		if !expectsView(info.Node(), pods) {
			return outcome{}
		}
		n.awaitsView.Store(true)
	}
	return outcome{code: fwk.UnschedulableAndUnresolvable, reason: reasonPrefix + "the view is " + string(state)}
}

// reviewExpectation wakes the pods that wait for a view which is no longer expected.
func (c *cluster) reviewExpectation(n *node, object *v1.Node, pods []*v1.Pod) {
	if !expectsView(object, pods) && n.awaitsView.Swap(false) {
		c.activate(klog.Background(), c.waiting.refusedOn(n))
	}
}
