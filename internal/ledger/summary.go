package ledger

// A pod's entry can be of any size, but a view and a record of the history cannot.

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/topology"
)

const (
	// sumName is no valid name of a container.
	sumName = "(all)"
	// SummaryDevices is how many devices of each resource a summary lists.
	SummaryDevices = 64
)

// ForExport returns a copy of a pod with names that can be encoded, and without what plugins have replied,
// which can hold secrets.
func ForExport(pod *Pod) *Pod {
	pod = pod.Clone()
	pod.UID = clip.Name(pod.UID)
	pod.Namespace = clip.Name(pod.Namespace)
	pod.Name = clip.Name(pod.Name)
	for i := range pod.Containers {
		c := &pod.Containers[i]
		c.Name = clip.Name(c.Name)
		for k, grant := range c.Devices {
			c.Devices[k] = DeviceGrant{Resource: grant.Resource, Devices: slices.Clone(grant.Devices)}
			for at, device := range grant.Devices {
				c.Devices[k].Devices[at].ID = clip.Name(device.ID)
			}
		}
		c.Outside = slices.Clone(c.Outside)
		for k, device := range c.Outside {
			c.Outside[k].Name = clip.Name(device.Name)
			c.Outside[k].ID = clip.Name(device.ID)
			c.Outside[k].Claim = clip.Name(device.Claim)
			c.Outside[k].Driver = clip.Name(device.Driver)
			c.Outside[k].Pool = clip.Name(device.Pool)
			c.Outside[k].PCI = topology.PCIPath(clip.Text(string(device.PCI), topology.MaxPCIPath))
		}
	}
	return pod
}

// Summary stands in for a pod that is too large. It has the sum of what the pod holds, with the first
// 64 devices of each resource, and asks for nothing else.
func Summary(pod *Pod) *Pod {
	summary := new(*pod)
	summary.life.runs = pod.life.runs[:min(len(pod.life.runs), 1)]
	if pod.IsTrackedOnly() {
		return summary
	}
	summary.PodLevel = nil
	summary.Containers = append(Sum(pod, SummaryDevices), SumOfLocalRequests(pod)...)
	isShared := func(c Container) bool { return c.CPUs.IsEmpty() }
	hasOwnPool := pod.PodLevel != nil && !pod.PodLevel.CPUs.IsEmpty()
	if !pod.CPUs().IsEmpty() && !hasOwnPool && slices.ContainsFunc(pod.Containers, isShared) {
		summary.Containers = append(summary.Containers, Container{Name: "(shared)", Kind: App})
	}
	return summary
}

// IsSummary reports whether Summary or Sum has made the pod's containers.
func IsSummary(pod *Pod) bool { return len(pod.Containers) > 0 && pod.Containers[0].Name == sumName }

// Sum returns made-up containers that hold what the pod does, with at most so many devices of each resource.
// The first has all but the memory on sets of several NUMA nodes, which have a container each.
func Sum(pod *Pod, maxDevices int) []Container {
	all := Container{Name: sumName, Kind: App}
	all.CPUs = pod.CPUs()
	all.Demand.CPUs = all.CPUs.Len()
	held := map[v1.ResourceName][]Device{}
	for i := range pod.Containers {
		for _, grant := range pod.Containers[i].Devices {
			held[grant.Resource] = append(held[grant.Resource], grant.Devices...)
		}
	}
	for _, resource := range slices.Sorted(maps.Keys(held)) {
		devices := held[resource]
		slices.SortFunc(devices, func(a, b Device) int { return cmp.Compare(a.ID, b.ID) })
		devices = slices.CompactFunc(devices, func(a, b Device) bool { return a.ID == b.ID })
		devices = devices[:min(len(devices), maxDevices)]
		all.Devices = append(all.Devices, DeviceGrant{Resource: resource, Devices: devices})
		all.Demand.Devices = append(all.Demand.Devices, Amount{resource, int64(len(devices))})
	}
	var others []Container
	blocks := pod.Memory()
	slices.SortFunc(blocks, func(a, b Block) int { return a.Nodes.Compare(b.Nodes) })
	for _, block := range blocks {
		if block.Nodes.Len() == 1 {
			all.Mems = all.Mems.Union(block.Nodes)
			all.Shares = append(all.Shares, Share{Node: block.Nodes.Max(), Memory: block.Amounts})
			all.Demand.Memory = all.Demand.Memory.Plus(block.Amounts)
			continue
		}
		wide := Container{Name: "on " + block.Nodes.String(), Kind: App}
		wide.Mems = block.Nodes
		wide.Demand.Memory = block.Amounts
		others = append(others, wide)
	}
	if len(all.Shares) == 1 {
		all.Shares = nil
	}
	return append([]Container{all}, others...)
}

// SumOfLocalRequests returns a made-up container for each set of NUMA nodes on which the pod requests shared CPUs.
func SumOfLocalRequests(pod *Pod) (containers []Container) {
	for _, request := range pod.LocalRequests() {
		containers = append(containers, Container{
			Name:           "near " + request.Nodes.String(),
			Kind:           App,
			Outside:        []OutsideDevice{{Nodes: request.Nodes}},
			LocalMilliCPUs: min(request.MilliCPUs, MaxMilliCPUs),
		})
	}
	return containers
}

// Whole returns all that a pod holds, as one container.
func Whole(pod *Pod) *Container {
	sum := Sum(pod, MaxDevices)
	whole := &sum[0]
	for _, wide := range sum[1:] {
		whole.Mems = whole.Mems.Union(wide.Mems)
		whole.Demand.Memory = whole.Demand.Memory.Plus(wide.Demand.Memory)
	}
	for i := range pod.Containers {
		whole.Outside = append(whole.Outside, pod.Containers[i].Outside...)
	}
	return whole
}
