package diagnosis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/room"
	"github.com/berth/berth/scheduler/internal/snapshot"
	"github.com/berth/berth/scheduler/internal/views"
	"github.com/berth/berth/topology"
)

// Bound is the account of a pod that has a node. The JSON names are the output of kubectl berth explain.
type Bound struct {
	Node string      `json:"node"`
	View views.State `json:"view"`
	// Troubles are what the pod's status says of a refusal, or of a container that waits.
	Troubles []string `json:"troubles,omitempty"`
	// Holdings are the sum over its containers.
	Holdings []Holding `json:"holdings,omitempty"`
	// Alignment has no verdict on NUMA if there is nothing to judge, or if NotJudged says why not.
	Alignment render.Alignment `json:"alignment,omitzero"`
	NotJudged string           `json:"notJudged,omitempty"`
}

// A Holding is what a pod has to itself of one resource, or of one DRA driver's devices.
type Holding struct {
	Resource  string `json:"resource"`
	Has       string `json:"has"`
	NUMANodes string `json:"numaNodes"`
}

// OfBound needs a cluster that has at least the pod's node, if that still exists.
func OfBound(cluster *snapshot.Cluster, pod *v1.Pod) *Bound {
	b := &Bound{Node: pod.Spec.NodeName, View: views.Missing, Troubles: troublesOf(pod)}
	node := cluster.Node(b.Node)
	if node != nil {
		b.View = node.State
	}
	if b.View != views.Usable {
		b.NotJudged = "its node's view is " + string(b.View)
		return b
	}
	whole := sumOf(node.View.Snapshot().Pod(podspec.RuntimeUID(pod)))
	for _, device := range room.DRAOf(cluster).DevicesOf(node) {
		if device.IsOf(pod) {
			whole.Outside = append(whole.Outside, device.OutsideDevice)
		}
	}
	b.Holdings = holdingsOf(whole, node.View.Snapshot().Allocatable().Layout)
	a := planner.GrantOf(node.View.Snapshot(), &ledger.Pod{Containers: []ledger.Container{whole}}).Alignments()[0]
	b.Alignment = render.Alignment{NUMA: string(a.NUMA), PCIe: string(a.PCIe), CPUKind: string(a.CPUKind)}
	switch {
	case slices.ContainsFunc(whole.Outside, func(d ledger.OutsideDevice) bool { return d.Nodes.IsEmpty() }):
		b.NotJudged = "a driver does not say which NUMA node its device is on"
	case hasUnseenDevices(pod, whole):
		b.NotJudged = "the view does not show its devices"
	case a.NUMA == planner.NUMAMisaligned && mayBeAlignedInParts(node.View, pod):
		b.NotJudged = "it lies on several NUMA nodes, and the view has only the sum of what it holds"
	}
	if b.NotJudged != "" {
		b.Alignment = render.Alignment{}
	}
	return b
}

func troublesOf(pod *v1.Pod) (troubles []string) {
	if status := pod.Status; status.Reason != "" {
		troubles = append(troubles, strings.TrimSuffix(status.Reason+": "+status.Message, ": "))
	}
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if waiting := c.State.Waiting; waiting != nil {
			troubles = append(troubles, strings.TrimSuffix(fmt.Sprintf("container %s: %s: %s", c.Name, waiting.Reason, waiting.Message), ": "))
		}
	}
	return troubles
}

// sumOf returns all that a view's entry holds as one container. The entry may be nil.
func sumOf(entry *ledger.Pod) ledger.Container {
	if entry == nil {
		return ledger.Container{}
	}
	return *ledger.Whole(entry)
}

func holdingsOf(whole ledger.Container, layout *topology.Layout) (holdings []Holding) {
	if !whole.CPUs.IsEmpty() {
		holdings = append(holdings, Holding{string(v1.ResourceCPU), whole.CPUs.String(), layout.NodesOf(whole.CPUs).String()})
	}
	for _, memory := range whole.Demand.Memory {
		holdings = append(holdings, Holding{string(memory.Resource), render.Size(memory.Quantity), whole.Mems.String()})
	}
	for _, grant := range whole.Devices {
		for _, device := range grant.Devices {
			holdings = addDevice(holdings, Holding{string(grant.Resource), device.ID, device.Nodes.String()})
		}
	}
	for _, device := range whole.Outside {
		if device.Driver != "" {
			holdings = addDevice(holdings, Holding{device.Driver, device.ID, device.Nodes.String()})
		}
	}
	return holdings
}

// addDevice keeps the devices of one resource and NUMA node in one holding.
func addDevice(holdings []Holding, device Holding) []Holding {
	at := slices.IndexFunc(holdings, func(h Holding) bool { return h.Resource == device.Resource && h.NUMANodes == device.NUMANodes })
	if at < 0 {
		return append(holdings, device)
	}
	holdings[at].Has += "," + device.Has
	return holdings
}

// hasUnseenDevices is true beside the agent if the kubelet does not align devices, since the view then has none.
func hasUnseenDevices(pod *v1.Pod, whole ledger.Container) bool {
	request, err := ledger.NewPod(pod)
	if err != nil || whole.CPUs.IsEmpty() && whole.Mems.IsEmpty() {
		return false
	}
	isUnseen := func(devices ledger.Amount) bool { return whole.Grant(devices.Resource) == nil }
	return slices.ContainsFunc(request.Containers, func(c ledger.Container) bool {
		return slices.ContainsFunc(c.Demand.Devices, isUnseen)
	})
}

// mayBeAlignedInParts is true if each container is aligned by itself, or if the pod's class follows its widest resource.
func mayBeAlignedInParts(view *planner.View, pod *v1.Pod) bool {
	if len(pod.Spec.InitContainers)+len(pod.Spec.Containers) > 1 {
		return true
	}
	classes := view.Config().Classes
	name := cmp.Or(pod.Annotations[class.Annotation], placement.View(*view).Planner().SelectedClass(pod.Namespace, pod.Labels), classes.Default)
	return slices.ContainsFunc(classes.Classes, func(c class.Class) bool {
		return c.Name == name && c.TopologyPolicy == class.FewestNUMANodes
	})
}
