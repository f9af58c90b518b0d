// Package totals is the kubelet's other check at a pod's admission: the requests of all the node's pods, pinned or
// not, must not be more than the node's allocatable resources.
package totals

import (
	"fmt"
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
)

// Amounts are thousandths of a CPU, bytes, or counts.
type Amounts map[v1.ResourceName]int64

// AmountsOf rounds up, as Kubernetes does. An amount beyond 64 bits becomes the largest that there is.
func AmountsOf(list v1.ResourceList) Amounts {
	amounts := make(Amounts, len(list))
	for name, quantity := range list {
		scale := scaleOf(name)
		amounts[name] = math.MaxInt64
		if quantity.Cmp(*resource.NewScaledQuantity(math.MaxInt64, scale)) < 0 {
			amounts[name] = quantity.ScaledValue(scale)
		}
	}
	return amounts
}

func scaleOf(name v1.ResourceName) resource.Scale {
	if name == v1.ResourceCPU {
		return resource.Milli
	}
	return 0
}

// Quantity returns an amount as a manifest has it.
func Quantity(name v1.ResourceName, amount int64) *resource.Quantity {
	if podspec.IsMemory(name) || name == v1.ResourceEphemeralStorage {
		return resource.NewQuantity(amount, resource.BinarySI)
	}
	return resource.NewScaledQuantity(amount, scaleOf(name))
}

// Requests returns what a pod takes of a node's totals. The pod must have the API server's defaults.
func Requests(pod *v1.Pod) Amounts {
	requests := AmountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}))
	requests[v1.ResourcePods] = 1
	maps.DeleteFunc(requests, func(_ v1.ResourceName, amount int64) bool { return amount == 0 })
	return requests
}

// Totals are one node's. They judge only the resources that Allocatable has. If it has memory, they judge huge pages
// of every size too. Devices are for the planner to count.
type Totals struct {
	Allocatable Amounts
	requested   Amounts
}

// New returns the totals of an empty node.
func New(allocatable Amounts) *Totals { return &Totals{allocatable, Amounts{}} }

// Clone returns a copy to which pods can be added.
func (t *Totals) Clone() *Totals { return &Totals{t.Allocatable, maps.Clone(t.requested)} }

func (t *Totals) judges(name v1.ResourceName) bool {
	if podspec.IsMemory(name) {
		name = v1.ResourceMemory
	}
	_, isKnown := t.Allocatable[name]
	return isKnown
}

// Add counts so many copies of a pod, which must fit.
func (t *Totals) Add(requests Amounts, copies int64) {
	for name, amount := range requests {
		if t.judges(name) {
			t.requested[name] += amount * copies
		}
	}
}

// Copies returns how many more pods with these requests fit, and false if nothing limits them.
func (t *Totals) Copies(requests Amounts) (copies int64, isLimited bool) {
	copies = math.MaxInt64
	for name, amount := range requests {
		if t.judges(name) {
			copies = min(copies, t.free(name)/amount)
			isLimited = true
		}
	}
	return copies, isLimited
}

func (t *Totals) free(name v1.ResourceName) int64 {
	return max(t.Allocatable[name]-t.requested[name], 0)
}

// Check returns the kubelet's refusal of a pod with these requests, or nil.
func (t *Totals) Check(pod *v1.Pod, requests Amounts) *ledger.Refusal {
	kubeletsOrder := []v1.ResourceName{v1.ResourcePods, v1.ResourceCPU, v1.ResourceMemory}
	for _, name := range append(kubeletsOrder, slices.Sorted(maps.Keys(requests))...) {
		if !t.judges(name) || requests[name] <= t.free(name) {
			continue
		}
		const form = "it requests %v of %s, and other pods request %v of the node's allocatable %v"
		detail := fmt.Sprintf(form,
			Quantity(name, requests[name]), name, Quantity(name, t.requested[name]), Quantity(name, t.Allocatable[name]))
		if name == v1.ResourcePods {
			detail = fmt.Sprintf("the kubelet's maxPods and podsPerCore allow %d pods", t.Allocatable[name])
		}
		return OutOf(name, pod, detail)
	}
	return nil
}

// OutOf returns a refusal with the kubelet's reason for a lack of a resource.
func OutOf(name v1.ResourceName, pod *v1.Pod, detail string) *ledger.Refusal {
	return &ledger.Refusal{Reason: ledger.Reason("OutOf" + name), Pod: pod.Namespace + "/" + pod.Name, Detail: detail}
}

// AddKnown counts the pods that a node has, as far as its ledger knows their requests: that is all of a pod with
// exclusive CPUs in every container, and less of any other. It returns the number of those others.
func (t *Totals) AddKnown(pods []*ledger.Pod) (partlyKnown int) {
	for _, pod := range pods {
		var peak ledger.Peak
		var localMilliCPUs int64
		isKnown := !pod.IsTrackedOnly() && !ledger.IsSummary(pod)
		for _, c := range pod.Containers {
			peak.Add(c.Kind, c.Demand)
			isKnown = isKnown && c.Demand.CPUs > 0
			if c.Kind != ledger.Init {
				localMilliCPUs += c.LocalMilliCPUs
			}
		}
		demand := peak.Demand()
		if pod.PodLevel != nil && pod.PodLevel.Demand.CPUs > 0 {
			demand, localMilliCPUs, isKnown = pod.PodLevel.Demand, 0, true
		}
		requests := Amounts{v1.ResourcePods: 1, v1.ResourceCPU: int64(demand.CPUs)*1000 + localMilliCPUs}
		for _, memory := range demand.Memory {
			requests[memory.Resource] = min(memory.Quantity, t.free(memory.Resource))
		}
		t.Add(requests, 1)
		if !isKnown {
			partlyKnown++
		}
	}
	return partlyKnown
}
