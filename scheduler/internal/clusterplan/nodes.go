package clusterplan

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/simulate"
	"github.com/berth/berth/scheduler/internal/snapshot"
	"github.com/berth/berth/scheduler/internal/views"
)

// plenty stands for an amount that is not known, and is not to refuse any pod.
const plenty = math.MaxInt64 / 1024

// Described returns a node that files describe. Of the slices, it has those of the first node that has any.
func Described(described *nodefiles.Node, nodeLabels labels.Set, published []resourceapi.ResourceSlice) *snapshot.Node {
	amounts := totals.Amounts{v1.ResourcePods: totals.DefaultMaxPods, v1.ResourceMemory: plenty, v1.ResourceEphemeralStorage: plenty}
	maps.Copy(amounts, described.Allocatable)
	for _, pool := range described.View.Snapshot().Usage().Devices {
		amounts[pool.Resource] = int64(pool.Healthy.Len())
	}
	object := &v1.Node{Status: v1.NodeStatus{Allocatable: v1.ResourceList{}}}
	object.Labels = labels.Merge(labels.Set{v1.LabelOSStable: "linux"}, nodeLabels)
	for name, amount := range amounts {
		object.Status.Allocatable[name] = *totals.Quantity(name, amount)
	}
	node := &snapshot.Node{Node: object, State: views.Usable, View: described.View}
	for i := range published {
		slice := published[i].DeepCopy()
		simulate.SetDefaults(slice)
		if slice.Spec.NodeName != nil && (node.Slices == nil || *slice.Spec.NodeName == *node.Slices[0].Spec.NodeName) {
			node.Slices = append(node.Slices, slice)
		}
	}
	return node
}

// Emptied returns a node like one of the cluster's, as it would be when new: healthy, and with only its daemons.
func Emptied(node *snapshot.Node) (*snapshot.Node, error) {
	emptied := &snapshot.Node{Node: node.DeepCopy(), State: views.Missing, Slices: node.Slices}
	emptied.CreationTimestamp = metav1.Time{}
	emptied.Status.Conditions = nil
	emptied.Spec.Unschedulable = false
	emptied.Spec.Taints = slices.DeleteFunc(emptied.Spec.Taints, func(taint v1.Taint) bool {
		return strings.HasPrefix(taint.Key, "node.kubernetes.io/")
	})
	for _, pod := range node.Pods {
		if owner := metav1.GetControllerOfNoCopy(pod); podspec.IsMirror(pod) || owner != nil && owner.Kind == "DaemonSet" {
			emptied.Pods = append(emptied.Pods, pod)
		}
	}
	if node.State == views.Missing {
		return emptied, nil
	}
	if node.View == nil {
		return nil, fmt.Errorf("the view of node %s is %s, so name another", node.Name, node.State)
	}
	view, err := withoutPods(node.View, node.View.Config())
	emptied.View, emptied.State = view, views.Usable
	return emptied, err
}

// withoutPods returns a view with the same devices, under a configuration.
func withoutPods(view *planner.View, config planner.Config) (*planner.View, error) {
	empty, err := planner.New(config)
	if err != nil {
		return nil, err
	}
	return empty.Assemble(ledger.Parts{Inventories: inventoriesOf(view)})
}

func inventoriesOf(view *planner.View) (all []*ledger.Inventory) {
	for _, pool := range view.Snapshot().Usage().Devices {
		all = append(all, pool.Inventory)
	}
	return all
}

// newNodeName returns one that the cluster does not have.
func (p *plan) newNodeName(number int) string {
	name := fmt.Sprint("new-", number)
	for p.start.Node(name) != nil {
		name = "new-" + name
	}
	return name
}

// copyOf returns a node with its own name, pods and devices.
func copyOf(template *snapshot.Node, name string) *snapshot.Node {
	object := *template.Node
	object.Name = name
	object.UID = types.UID(name)
	object.Labels = labels.Merge(object.Labels, labels.Set{v1.LabelHostname: name})
	node := &snapshot.Node{Node: &object, State: template.State, View: template.View}
	for _, daemon := range template.Pods {
		pod := *daemon
		pod.UID = types.UID(fmt.Sprint(pod.UID, " on ", name))
		pod.Annotations = maps.Clone(pod.Annotations)
		delete(pod.Annotations, v1.MirrorPodAnnotationKey)
		pod.Spec.NodeName = name
		node.Pods = append(node.Pods, &pod)
	}
	for i, original := range template.Slices {
		slice := &resourceapi.ResourceSlice{Spec: original.Spec}
		slice.Name = fmt.Sprint(name, " ", i)
		slice.Spec.NodeName = &name
		slice.Spec.Pool.Name = name + " " + slice.Spec.Pool.Name
		node.Slices = append(node.Slices, slice)
	}
	return node
}
