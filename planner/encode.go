package planner

import (
	"maps"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/topology"
)

func encodeView(v *View) *viewpb.View {
	config := v.Config()
	s := v.Snapshot()
	out := &viewpb.View{
		Machine:    encodeMachine(s.Allocatable().Machine), // with the CPUs that the configuration calls isolated
		Policies:   encodePolicies(config),
		Incomplete: s.Incomplete(),
	}
	for _, pool := range s.Usage().Devices {
		out.Resources = append(out.Resources, encodeInventory(pool.Inventory))
	}
	for _, pod := range s.Pods() {
		out.Pods = append(out.Pods, encodePod(pod))
	}
	return out
}

func encodeMachine(m *topology.Machine) *viewpb.Machine {
	slots := topology.SetOf(m.CPUs).Max() + 1
	out := &viewpb.Machine{
		Cores:   encodeGroups(m.Cores, slots),
		Sockets: encodeGroups(m.Sockets, slots),
		Caches:  encodeGroups(m.Caches, slots),

		Efficient:      topology.SetOf(m.Efficient),
		Isolated:       topology.SetOf(m.Isolated),
		MissingMeminfo: m.MissingMeminfo,
	}
	for _, device := range m.PCIBuses() {
		out.Pci = append(out.Pci, &viewpb.PCIDevice{Path: string(device.Path), Node: int32(device.Node)})
	}
	for _, node := range m.Nodes {
		encoded := &viewpb.Node{Id: int32(node.ID), Cpus: topology.SetOf(node.CPUs), Memory: node.Memory}
		encoded.MovableOnly = node.MovableOnly
		for _, pages := range node.HugePages {
			encoded.HugePages = append(encoded.HugePages, &viewpb.HugePages{Size: pages.Size, Count: pages.Count})
		}
		for _, distance := range node.Distances {
			encoded.Distances = append(encoded.Distances, int32(distance))
		}
		out.Nodes = append(out.Nodes, encoded)
	}
	return out
}

func encodeGroups(groups []cpuset.CPUSet, slots int) []uint32 {
	numbers := make([]uint32, slots)
	for i, group := range groups {
		for _, cpu := range group.UnsortedList() {
			numbers[cpu] = uint32(i + 1)
		}
	}
	return numbers
}

func encodePolicies(c Config) *viewpb.Policies {
	out := &viewpb.Policies{
		CpuPolicy:                string(c.CPU.Policy),
		ReservedCpuCount:         int64(c.CPU.ReservedCount),
		FullPcpusOnly:            c.CPU.Options.FullPCPUsOnly,
		StrictCpuReservation:     c.CPU.Options.StrictCPUReservation,
		DistributeAcrossNuma:     c.CPU.Options.DistributeAcrossNUMA,
		DistributeAcrossCores:    c.CPU.Options.DistributeAcrossCores,
		AlignBySocket:            c.CPU.Options.AlignBySocket,
		PreferAlignByUncoreCache: c.CPU.Options.PreferAlignByUncoreCache,
		MemoryPolicy:             string(c.Memory.Policy),
		TopologyPolicy:           string(c.Alignment.Policy),
		TopologyScope:            string(c.Alignment.Scope),
		PreferClosest:            c.Alignment.PreferClosest,
		Strategy:                 string(c.Alignment.Strategy),
		PodLevelResourceManagers: c.PodLevelResourceManagers,
		DefaultClass:             c.Classes.Default,
		StockKubelet:             c.StockKubelet,
		FollowHints:              c.FollowHints,
		AlignClaims:              c.AlignClaims,
	}
	if kubelet := c.KubeletDevices; kubelet.Policy != "" {
		out.KubeletDevices = &viewpb.Alignment{
			Policy:        string(kubelet.Policy),
			Scope:         string(kubelet.Scope),
			PreferClosest: kubelet.PreferClosest,
			Strategy:      string(kubelet.Strategy),
		}
	}
	for i := range c.Classes.Classes {
		out.Classes = append(out.Classes, encodeClass(&c.Classes.Classes[i]))
	}
	for _, cpu := range c.CPU.Reserved.List() {
		out.ReservedCpus = append(out.ReservedCpus, int64(cpu))
	}
	for _, reservation := range c.Memory.Reserved {
		encoded := &viewpb.Reservation{Node: int64(reservation.Node)}
		for _, resource := range slices.Sorted(maps.Keys(reservation.Limits)) {
			quantity := reservation.Limits[resource]
			limit := &viewpb.Amount{Resource: string(resource), Quantity: quantity.Value()}
			encoded.Limits = append(encoded.Limits, limit)
		}
		out.ReservedMemory = append(out.ReservedMemory, encoded)
	}
	return out
}

func encodeInventory(inventory *ledger.Inventory) *viewpb.Resource {
	return &viewpb.Resource{
		Name:      string(inventory.Resource),
		Connected: inventory.Connected(),
		Dropped:   inventory.Dropped,
		Devices:   encodeDevices(inventory.Devices),
		Healthy:   inventory.Healthy,
	}
}

// encodeDevices keeps their order.
func encodeDevices(devices []ledger.Device) (out []*viewpb.Devices) {
	for i, device := range devices {
		if i == 0 || !device.Nodes.Equal(devices[i-1].Nodes) || device.PCI != "" && devices[i-1].PCI == "" {
			out = append(out, &viewpb.Devices{Nodes: device.Nodes})
		}
		last := out[len(out)-1]
		last.Ids = append(last.Ids, clip.Name(device.ID))
		if device.PCI != "" {
			last.Paths = append(last.Paths, string(device.PCI))
		}
	}
	return out
}

func encodePod(pod *ledger.Pod) *viewpb.Pod {
	pod = ledger.ForExport(pod)
	presence := pod.Presence()
	for i, name := range presence.Running {
		presence.Running[i] = clip.Name(name)
	}
	out := &viewpb.Pod{
		Uid:         string(pod.UID),
		Namespace:   pod.Namespace,
		Name:        pod.Name,
		Priority:    pod.Priority,
		Within:      pod.Within,
		Partial:     pod.Partial,
		Unpinned:    pod.Unpinned,
		Phase:       int32(presence.Phase),
		Running:     presence.Running,
		Unverified:  presence.Unverified,
		Class:       encodeClass(pod.Class),
		HintOutcome: string(pod.HintOutcome),
	}
	if pod.PodLevel != nil {
		out.PodLevel = encodePart(pod.PodLevel.Demand, pod.PodLevel.Assignment)
	}
	for _, c := range pod.Containers {
		part := encodePart(c.Demand, c.Assignment)
		part.Name = c.Name
		part.Kind = string(c.Kind)
		part.LocalMilliCpus = c.LocalMilliCPUs
		for _, device := range c.Outside {
			part.Outside = append(part.Outside, encodeOutside(device))
		}
		out.Containers = append(out.Containers, part)
	}
	return out
}

func encodeOutside(device ledger.OutsideDevice) *viewpb.OutsideDevice {
	return &viewpb.OutsideDevice{
		Name:      device.Name,
		Id:        device.ID,
		Nodes:     device.Nodes,
		Path:      string(device.PCI),
		Claim:     device.Claim,
		Driver:    device.Driver,
		Pool:      device.Pool,
		Preferred: device.Preferred,
		Uncertain: device.Uncertain,
	}
}

func encodePart(d ledger.Demand, a ledger.Assignment) *viewpb.Part {
	out := &viewpb.Part{
		DemandedCpus:    int64(d.CPUs),
		DemandedMemory:  encodeAmounts(d.Memory),
		DemandedDevices: encodeAmounts(d.Devices),
		Nodes:           a.Nodes,
		Cpus:            a.CPUs,
		Mems:            a.Mems,
		LeavingCpus:     a.Leaving.CPUs,
		LeavingMemory:   encodeAmounts(a.Leaving.Memory),
	}
	for _, grant := range a.Devices {
		devices := encodeDevices(grant.Devices)
		out.Grants = append(out.Grants, &viewpb.Grant{Resource: string(grant.Resource), Devices: devices})
	}
	for _, share := range a.Shares {
		out.Shares = append(out.Shares, &viewpb.Share{Node: int64(share.Node), Memory: encodeAmounts(share.Memory)})
	}
	for _, added := range a.Growth {
		out.Growth = append(out.Growth, &viewpb.Set{Words: added})
	}
	return out
}

func encodeAmounts(amounts ledger.Amounts) (out []*viewpb.Amount) {
	for _, amount := range amounts {
		out = append(out, &viewpb.Amount{Resource: string(amount.Resource), Quantity: amount.Quantity})
	}
	return out
}
