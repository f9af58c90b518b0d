package observer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/agent/internal/kubelet"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/apiskew"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// placed is a pod with what the kubelet has given it.
type placed struct {
	pod     *ledger.Pod
	phase   ledger.Phase
	created time.Time
	// unlisted is set for one that the kubelet no longer lists, and that the API server has as running.
	unlisted bool
}

type container = *berthv1.RunningContainer

// placedPods joins the kubelet's list, which has only names, with the manifests. The oldest pod comes first.
// claimed has the devices of each listed pod's claims.
func placedPods(
	empty *planner.View,
	listed []*api.PodResources,
	claimed [][]topology.OutsideDevice,
	manifests []*v1.Pod,
	last *round,
) (pods []placed) {
	byName := map[types.NamespacedName]*v1.Pod{}
	running := sets.New[types.UID]()
	for _, manifest := range manifests {
		byName[types.NamespacedName{Namespace: manifest.Namespace, Name: manifest.Name}] = manifest
		if podspec.IsRunning(manifest) {
			running.Insert(manifest.UID)
		}
	}
	last = cmp.Or(last, &round{})
	entries := map[types.NamespacedName]int{}
	for _, resources := range listed {
		entries[kubelet.NameOf(resources)]++
	}
	seen := sets.New[types.UID]()
	for i, resources := range listed {
		manifest := byName[kubelet.NameOf(resources)]
		p := placedOf(resources, manifest)
		if earlier, found := last.predecessor(resources, manifest, entries[kubelet.NameOf(resources)] > 1); found {
			p = earlier
		} else if manifest != nil && podspec.IsFinished(manifest) {
			continue // such as one that is being refused
		}
		if seen.Has(p.pod.UID) {
			p.pod.UID = kubelet.MadeUpUID(fmt.Sprint(p.pod, " ", i))
		}
		fill(p.pod, resources, empty.Snapshot().Allocatable())
		if manifest != nil {
			kubelet.MarkUncertain(manifest, claimed[i])
		}
		setClaims(p.pod, claimed[i], empty.Snapshot().Allocatable().Layout)
		pods = append(pods, p)
		seen.Insert(p.pod.UID)
	}
	// A kubelet that has just started lists only the pods that it has admitted again so far.
	for _, p := range last.pods {
		if !seen.Has(p.pod.UID) && running.Has(p.pod.UID) {
			p.unlisted = true
			pods = append(pods, p)
		}
	}
	slices.SortFunc(pods, func(a, b placed) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.pod.UID, b.pod.UID))
	})
	return pods
}

// predecessor finds a pod that the kubelet lists for longer than the API server has it. Only its CPUs tell it
// apart from a namesake, which is listed beside it, or has yet to be admitted. It comes without its places.
func (r *round) predecessor(resources *api.PodResources, manifest *v1.Pod, hasNamesake bool) (placed, bool) {
	if manifest != nil && manifest.Status.StartTime != nil && !hasNamesake {
		return placed{}, false
	}
	isAmbiguous := manifest != nil || hasNamesake
	cpus := setOf(apiskew.PodLevel(resources).GetCpuIds())
	for _, c := range resources.GetContainers() {
		cpus = cpus.Union(setOf(c.GetCpuIds()))
	}
	for _, p := range r.pods {
		isOther := manifest != nil && p.pod.UID == manifest.UID || isAmbiguous && !p.pod.CPUs().Equal(cpus)
		if p.pod.String() == kubelet.NameOf(resources).String() && !isOther {
			p.pod = p.pod.Stripped(dropAll)
			p.unlisted = false
			return p, true
		}
	}
	return placed{}, false
}

// placedOf makes up a UID for a pod without a manifest, such as a static one before its mirror.
func placedOf(resources *api.PodResources, manifest *v1.Pod) placed {
	p := placed{phase: ledger.Active, pod: &ledger.Pod{Namespace: resources.GetNamespace(), Name: resources.GetName()}}
	p.pod.UID = kubelet.MadeUpUID(p.pod.String())
	if manifest == nil {
		return p
	}
	if pod, err := ledger.NewPod(manifest); err == nil {
		p.pod = pod
	}
	p.created = manifest.CreationTimestamp.Time
	if manifest.DeletionTimestamp != nil {
		p.phase = ledger.Terminating
	}
	return p
}

// fill takes the kubelet's word for the demands too, since a manifest can be ahead of it in a resize.
func fill(pod *ledger.Pod, resources *api.PodResources, machine ledger.Allocatable) {
	if own := apiskew.PodLevel(resources); own != nil {
		pod.PodLevel = cmp.Or(pod.PodLevel, &ledger.PodLevel{})
		whole := pod.PodLevel
		pin(&whole.Demand, &whole.Assignment, own.GetCpuIds(), own.GetMemory(), machine)
	}
	for _, given := range resources.GetContainers() {
		c := kubelet.AddDevices(pod, given, machine)
		pin(&c.Demand, &c.Assignment, given.GetCpuIds(), given.GetMemory(), machine)
	}
}

// setClaims gives a pod's containers the devices of their claims, in place of any that they had.
func setClaims(pod *ledger.Pod, claimed []topology.OutsideDevice, layout *topology.Layout) {
	for i := range pod.Containers {
		c := &pod.Containers[i]
		c.Outside = nil
		for _, given := range claimed {
			if given.Container == c.Name {
				device := ledger.NewOutsideDevice(given)
				device.Preferred = true
				device.Locate(layout)
				c.Outside = append(c.Outside, device)
			}
		}
	}
}

func pin(d *ledger.Demand, a *ledger.Assignment, cpus []int64, memory []*api.ContainerMemory, machine ledger.Allocatable) {
	if a.CPUs = setOf(cpus); !a.CPUs.IsEmpty() {
		d.CPUs = a.CPUs.Len()
	}
	var amounts ledger.Amounts
	for _, block := range memory {
		if size := int64(block.GetSize()); size > 0 {
			amounts = amounts.Plus(ledger.Amounts{{Resource: v1.ResourceName(block.GetMemoryType()), Quantity: size}})
			a.Mems = a.Mems.Union(kubelet.NodesOf(block.GetTopology()))
		}
	}
	if !a.Mems.IsEmpty() {
		d.Memory = amounts
	}
	a.Nodes = machine.Layout.NodesOf(a.CPUs.Intersect(machine.Online)).Union(a.Mems)
}

func runningContainers(manifests []*v1.Pod) (running []container) {
	for _, pod := range manifests {
		for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			_, id, _ := strings.Cut(status.ContainerID, "://")
			// The kubelet does not show what a plain init container has.
			isInit := func(c v1.Container) bool { return c.Name == status.Name && c.RestartPolicy == nil }
			if status.State.Running != nil && id != "" && !slices.ContainsFunc(pod.Spec.InitContainers, isInit) {
				running = append(running, &berthv1.RunningContainer{PodUid: string(pod.UID), Name: status.Name, Id: id})
			}
		}
	}
	return running
}
