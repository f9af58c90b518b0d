// Package snapshot reads what a scheduler knows of a cluster. It only gets and lists.
package snapshot

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/views"
)

// staleAfter is about as long as berth-scheduler waits for a view to follow its node's pods.
const staleAfter = time.Minute

// A Cluster is immutable once it has been read. The zero value is one without nodes.
type Cluster struct {
	// Nodes are sorted by name.
	Nodes []*Node
	// Unbound are the pods that have no node yet, the oldest first.
	Unbound []*v1.Pod
	manifests.Objects
	TaintRules []resourceapi.DeviceTaintRule
	// ReplicaSets tell the scheduler which pods to spread. Read leaves them out; a plan adds those of its own pods.
	ReplicaSets []appsv1.ReplicaSet
	Storage
}

// Storage is what the scheduler reads for a pod with a PersistentVolumeClaim.
type Storage struct {
	Volumes     []v1.PersistentVolume
	Classes     []storagev1.StorageClass
	Drivers     []storagev1.CSIDriver
	CSINodes    []storagev1.CSINode
	Capacities  []storagev1.CSIStorageCapacity
	Attachments []storagev1.VolumeAttachment
}

// A Node is one with its view, its pods and its DRA devices.
type Node struct {
	*v1.Node

	State views.State
	// View is nil unless the state is Usable or Stale.
	View *planner.View
	// Pods have not ended. The oldest is first.
	Pods   []*v1.Pod
	Slices []*resourceapi.ResourceSlice
}

// A Query says what to read beside the nodes, their views, the pods, and DRA's slices, claims and taints.
type Query struct {
	// Node and Selector, which is a label selector, limit the nodes.
	Node, Selector string
	// Scheduling adds what the scheduler's other plugins need, except for Storage.
	Scheduling, Storage bool
	// Admission adds what changes a new pod, except for Networks.
	Admission, Networks bool
}

// Read lists all kinds at once, so they are from nearly the same moment.
func (c *Client) Read(ctx context.Context, query Query) (*Cluster, error) {
	var (
		cluster Cluster
		nodes   []v1.Node
		pods    []v1.Pod
		objects []v1alpha2.NodeResourceTopology
	)
	named, hosted := fields.Everything(), fields.Everything()
	if query.Node != "" {
		named = fields.OneTermEqualSelector("metadata.name", query.Node)
		hosted = fields.OneTermEqualSelector("spec.nodeName", query.Node)
	}
	hasNotEnded := fields.AndSelectors(
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodSucceeded)),
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodFailed)),
	)
	if query.Node != "" {
		hasNotEnded = fields.AndSelectors(hasNotEnded, hosted)
	}
	l := newLists(ctx)
	core, dra := c.kubernetes.CoreV1(), c.kubernetes.ResourceV1()
	listSome(l, &nodes, core.Nodes().List, metav1.ListOptions{FieldSelector: named.String(), LabelSelector: query.Selector})
	listSome(l, &pods, core.Pods("").List, metav1.ListOptions{FieldSelector: hasNotEnded.String()})
	listSome(l, &objects, c.topologies.NodeResourceTopologies().List, metav1.ListOptions{FieldSelector: named.String()})
	listSome(l, &cluster.Slices, dra.ResourceSlices().List, metav1.ListOptions{FieldSelector: hosted.String()})
	list(l, &cluster.Claims, dra.ResourceClaims("").List)
	list(l, &cluster.TaintRules, dra.DeviceTaintRules().List)
	c.listOptional(l, query, &cluster)
	if err := l.wait(); err != nil {
		return nil, err
	}
	cluster.arrange(nodes, pods)
	cluster.decodeViews(objects)
	return &cluster, nil
}

func (c *Client) listOptional(l *lists, query Query, cluster *Cluster) {
	core, dra, storage := c.kubernetes.CoreV1(), c.kubernetes.ResourceV1(), c.kubernetes.StorageV1()
	if query.Scheduling {
		list(l, &cluster.Namespaces, core.Namespaces().List)
		list(l, &cluster.DeviceClasses, dra.DeviceClasses().List)
	}
	if query.Storage {
		list(l, &cluster.VolumeClaims, core.PersistentVolumeClaims("").List)
		list(l, &cluster.Volumes, core.PersistentVolumes().List)
		list(l, &cluster.Classes, storage.StorageClasses().List)
		list(l, &cluster.Drivers, storage.CSIDrivers().List)
		list(l, &cluster.CSINodes, storage.CSINodes().List)
		list(l, &cluster.Capacities, storage.CSIStorageCapacities("").List)
		list(l, &cluster.Attachments, storage.VolumeAttachments().List)
	}
	if query.Admission {
		list(l, &cluster.LimitRanges, core.LimitRanges("").List)
		list(l, &cluster.RuntimeClasses, c.kubernetes.NodeV1().RuntimeClasses().List)
		list(l, &cluster.PriorityClasses, c.kubernetes.SchedulingV1().PriorityClasses().List)
		list(l, &cluster.ClaimTemplates, dra.ResourceClaimTemplates("").List)
	}
	if query.Networks {
		list(l, &cluster.Networks, c.metadata.Resource(networks).List)
	}
}

// arrange gives each node its pods and its slices.
func (c *Cluster) arrange(nodes []v1.Node, pods []v1.Pod) {
	for i := range nodes {
		c.Nodes = append(c.Nodes, &Node{Node: &nodes[i], State: views.Missing})
	}
	slices.SortFunc(c.Nodes, func(a, b *Node) int { return cmp.Compare(a.Name, b.Name) })
	for i := range pods {
		if pod := &pods[i]; pod.Spec.NodeName == "" {
			c.Unbound = append(c.Unbound, pod)
		} else if node := c.Node(pod.Spec.NodeName); node != nil {
			node.Pods = append(node.Pods, pod)
		}
	}
	byAge := func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }
	slices.SortStableFunc(c.Unbound, byAge)
	for _, node := range c.Nodes {
		slices.SortStableFunc(node.Pods, byAge)
	}
	for i := range c.Slices {
		if name := c.Slices[i].Spec.NodeName; name != nil && c.Node(*name) != nil {
			node := c.Node(*name)
			node.Slices = append(node.Slices, &c.Slices[i])
		}
	}
}

// Node returns nil if the cluster has none of that name.
func (c *Cluster) Node(name string) *Node {
	at, found := slices.BinarySearchFunc(c.Nodes, name, func(n *Node, name string) int { return cmp.Compare(n.Name, name) })
	if !found {
		return nil
	}
	return c.Nodes[at]
}

// HasViews reports whether any node has published one, even one that cannot be used.
func (c *Cluster) HasViews() bool {
	return slices.ContainsFunc(c.Nodes, func(n *Node) bool { return n.State != views.Missing })
}

func (c *Cluster) decodeViews(objects []v1alpha2.NodeResourceTopology) {
	var decoder planner.Decoder
	for i := range objects {
		node := c.Node(objects[i].Name)
		if node == nil {
			continue
		}
		a := views.AttributesOf(&objects[i])
		node.View, node.State, _ = a.Decode(&decoder) // the state says enough
		switch {
		case node.State != views.Missing && a.NodeUID != "" && a.NodeUID != node.UID:
			node.View, node.State = nil, views.Orphaned
		case node.State == views.Usable && node.hasLeftBehind(&objects[i], a):
			node.State = views.Stale
		}
	}
}

// hasLeftBehind judges at one glance what the scheduler watches for a minute: the view does not match the node's
// pods, and has not been written for a minute. A pod that has started in that minute may still explain the difference.
func (n *Node) hasLeftBehind(object *v1alpha2.NodeResourceTopology, a views.Attributes) bool {
	isRecent := func(at *metav1.Time) bool { return at != nil && time.Since(at.Time) < staleAfter }
	wasWritten := func(entry metav1.ManagedFieldsEntry) bool { return isRecent(entry.Time) }
	if a.Fingerprint == "" || slices.ContainsFunc(object.ManagedFields, wasWritten) {
		return false
	}
	older := slices.DeleteFunc(slices.Clone(n.Pods), func(pod *v1.Pod) bool { return isRecent(pod.Status.StartTime) })
	matches := func(pods []*v1.Pod) bool { return a.Fingerprint == nrt.FingerprintOf(pods, a.FingerprintMethod) }
	return !matches(n.Pods) && !matches(older)
}
