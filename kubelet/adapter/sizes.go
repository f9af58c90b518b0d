package adapter

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	quota "k8s.io/apiserver/pkg/quota/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/kubernetes/pkg/features"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// A size is what a resize can change of what Berth pins.
type size struct {
	cpus   int // 0 for a fraction, unless its class gives it the whole part
	memory int64
}

// sizes are by container, with a pod's own under the empty name. They leave out what is not Guaranteed.
type sizes map[string]size

func sizesHeld(pod *ledger.Pod) sizes {
	all := sizes{}
	add := func(name string, d ledger.Demand) {
		if len(d.Memory) > 0 {
			all[name] = size{d.CPUs, d.Memory.Of(v1.ResourceMemory)}
		}
	}
	if pod.PodLevel != nil {
		add("", pod.PodLevel.Demand)
	}
	for _, c := range pod.Containers {
		add(c.Name, c.Demand)
	}
	return all
}

// sizesAsked reads a manifest under the class of the pod as it is known.
func sizesAsked(manifest *v1.Pod, known *ledger.Pod) (sizes, error) {
	pod, err := ledger.NewPod(manifest)
	if err != nil {
		return nil, err
	}
	return sizesHeld(placement.WithClass(pod, known.Class)), nil
}

// overheadOf returns what a pod's status counts beyond its pod-level resources, such as its RuntimeClass's overhead.
func overheadOf(pod *v1.Pod) v1.ResourceList {
	if pod.Spec.Resources == nil {
		return nil
	}
	inStatus := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{
		UseDRANodeAllocatableResourceClaimStatus: utilfeature.DefaultFeatureGate.Enabled(features.DRANodeAllocatableResources),
	})
	own := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{ExcludeOverhead: true})
	return quota.Subtract(inStatus, own)
}

// sizesInUse returns, for each of the pod's sizes, the larger of what the kubelet has allocated and what the
// runtime has. Where the status says neither, the size stays.
func sizesInUse(known *ledger.Pod, status *v1.PodStatus, podOverhead v1.ResourceList) sizes {
	inUse := sizesHeld(known)
	add := func(name string, allocated v1.ResourceList, actual *v1.ResourceRequirements, overhead v1.ResourceList) {
		if _, pinned := inUse[name]; !pinned || allocated.Memory().IsZero() {
			return
		}
		inUse[name] = sizeOf(known, quota.Subtract(allocated, overhead))
		if actual != nil {
			requests := sizeOf(known, quota.Subtract(actual.Requests, overhead))
			limits := sizeOf(known, quota.Subtract(actual.Limits, overhead))
			inUse[name] = inUse[name].max(requests).max(size{memory: limits.memory})
		}
	}
	add("", status.AllocatedResources, status.Resources, podOverhead)
	for _, c := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses) {
		add(c.Name, c.AllocatedResources, c.Resources, nil)
	}
	return inUse
}

func sizeOf(known *ledger.Pod, list v1.ResourceList) size {
	return size{cpus: wholeCPUs(known, list.Cpu()), memory: list.Memory().Value()}
}

// wholeCPUs returns how many CPUs of its own a Guaranteed container of the pod asks for with a quantity.
func wholeCPUs(known *ledger.Pod, quantity *resource.Quantity) int {
	millis := quantity.MilliValue()
	if millis%1000 != 0 && !placement.MixesCPUs(known) {
		return 0
	}
	return int(millis / 1000)
}

func (s size) max(other size) size { return size{max(s.cpus, other.cpus), max(s.memory, other.memory)} }

// max has the names of s.
func (s sizes) max(other sizes) sizes {
	larger := sizes{}
	for name, size := range s {
		larger[name] = size.max(other[name])
	}
	return larger
}

// applyTo returns a copy of a known pod's manifest that asks for these sizes. It keeps a fraction that has the right
// size, since a shared-local container's request counts.
func (s sizes) applyTo(manifest *v1.Pod, known *ledger.Pod) *v1.Pod {
	pod := manifest.DeepCopy()
	apply := func(name string, r *v1.ResourceRequirements) {
		size, pinned := s[name]
		if !pinned || r == nil {
			return
		}
		for _, list := range []v1.ResourceList{r.Requests, r.Limits} {
			if list == nil {
				continue
			}
			if list.Cpu().IsZero() || wholeCPUs(known, list.Cpu()) != size.cpus {
				list[v1.ResourceCPU] = *resource.NewMilliQuantity(max(int64(size.cpus)*1000, 1), resource.DecimalSI)
			}
			list[v1.ResourceMemory] = *resource.NewQuantity(size.memory, resource.BinarySI)
		}
	}
	apply("", pod.Spec.Resources)
	for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			apply(list[i].Name, &list[i].Resources)
		}
	}
	return pod
}
