package planner

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

// maxPinnedBytes keeps a sum over all of a pod's containers from overflowing.
const maxPinnedBytes = 1 << 51

// A decoder checks the form of each value, and keeps the first fault. Whether the values make sense
// together is for the planner and the ledger to say, as they do for a node's own.
type decoder struct {
	// shared may be nil.
	shared *Decoder
	err    error
}

func (d *decoder) fail(err error) {
	if d.err == nil {
		d.err = err
	}
}

func (d *decoder) view(in *viewpb.View) (*View, error) {
	config := decodePolicies(in.GetPolicies())
	config.Machine = d.machine(in.GetMachine())
	parts := ledger.Parts{Incomplete: in.GetIncomplete()}
	for _, offered := range in.GetResources() {
		parts.Inventories = append(parts.Inventories, d.inventory(offered))
	}
	for _, pod := range in.GetPods() {
		presence := ledger.Presence{
			Phase:      ledger.Phase(pod.GetPhase()),
			Running:    pod.GetRunning(),
			Unverified: pod.GetUnverified(),
		}
		parts.Pods = append(parts.Pods, d.pod(pod))
		parts.Presences = append(parts.Presences, presence)
	}
	if d.err != nil {
		return nil, d.err
	}
	return newView(config, parts)
}

// set takes ids below the limit.
func (d *decoder) set(words []uint64, limit int) topology.Set {
	set := topology.Set(words)
	if len(words) > 0 && (words[len(words)-1] == 0 || set.Max() >= limit) {
		d.fail(fmt.Errorf("a set is malformed, or has an id beyond the limit of %d", limit))
		return nil
	}
	return set
}

func (d *decoder) cpus(words []uint64) topology.Set { return d.set(words, topology.MaxCPUs) }

func (d *decoder) nodes(words []uint64) topology.Set { return d.set(words, topology.MaxNodes) }

func (d *decoder) path(text string) topology.PCIPath {
	if len(text) > topology.MaxPCIPath {
		d.fail(fmt.Errorf("the PCI path %.100q is beyond the limit of %d bytes", text, topology.MaxPCIPath))
	}
	return topology.PCIPath(text)
}

func (d *decoder) machine(in *viewpb.Machine) *topology.Machine {
	m := &topology.Machine{
		Cores:   d.groups(in.GetCores()),
		Sockets: d.groups(in.GetSockets()),
		Caches:  d.groups(in.GetCaches()),
	}
	var online []int
	for cpu, core := range in.GetCores() {
		if core != 0 {
			online = append(online, cpu)
		}
	}
	m.CPUs = d.shared.setOf(online)
	m.Efficient = d.cpus(in.GetEfficient()).CPUSet()
	m.Isolated = d.cpus(in.GetIsolated()).CPUSet()
	m.MissingMeminfo = in.GetMissingMeminfo()
	for _, device := range in.GetPci() {
		m.PCI = append(m.PCI, topology.PCIDevice{Path: d.path(device.GetPath()), Node: int(device.GetNode())})
	}
	var placed topology.Set
	for _, node := range in.GetNodes() {
		cpus := d.cpus(node.GetCpus())
		if cpus.Intersects(placed) {
			d.fail(fmt.Errorf("a CPU of NUMA node %d is in another too", node.GetId()))
			break
		}
		placed = placed.Union(cpus)
		decoded := topology.Node{ID: int(node.GetId()), CPUs: d.shared.setOf(cpus.List()), Memory: node.GetMemory()}
		decoded.MovableOnly = node.GetMovableOnly()
		for _, pages := range node.GetHugePages() {
			pool := topology.HugePages{Size: pages.GetSize(), Count: pages.GetCount()}
			decoded.HugePages = append(decoded.HugePages, pool)
		}
		for _, distance := range node.GetDistances() {
			decoded.Distances = append(decoded.Distances, int(distance))
		}
		m.Nodes = append(m.Nodes, decoded)
	}
	return m
}

func (d *decoder) groups(numbers []uint32) (groups []cpuset.CPUSet) {
	if len(numbers) == 0 {
		return nil
	}
	if slices.Max(numbers) > topology.MaxCPUs {
		d.fail(fmt.Errorf("there are more groups of CPUs than the limit of %d", topology.MaxCPUs))
		return nil
	}
	members := make([][]int, slices.Max(numbers)+1)
	for cpu, number := range numbers {
		members[number] = append(members[number], cpu)
	}
	for _, cpus := range members[1:] {
		groups = append(groups, d.shared.setOf(cpus))
	}
	return groups
}

func decodePolicies(in *viewpb.Policies) Config {
	var reserved []int
	for _, cpu := range in.GetReservedCpus() {
		reserved = append(reserved, int(cpu))
	}
	c := Config{
		CPU: cpumanager.Config{
			Policy:        cpumanager.Policy(in.GetCpuPolicy()),
			Reserved:      cpuset.New(reserved...),
			ReservedCount: int(in.GetReservedCpuCount()),
			Options: cpumanager.Options{
				FullPCPUsOnly:            in.GetFullPcpusOnly(),
				StrictCPUReservation:     in.GetStrictCpuReservation(),
				DistributeAcrossNUMA:     in.GetDistributeAcrossNuma(),
				DistributeAcrossCores:    in.GetDistributeAcrossCores(),
				AlignBySocket:            in.GetAlignBySocket(),
				PreferAlignByUncoreCache: in.GetPreferAlignByUncoreCache(),
			},
		},
		Memory: memorymanager.Config{Policy: memorymanager.Policy(in.GetMemoryPolicy())},
		Alignment: topology.Alignment{
			Policy:        topology.Policy(in.GetTopologyPolicy()),
			Scope:         topology.Scope(in.GetTopologyScope()),
			PreferClosest: in.GetPreferClosest(),
			Strategy:      topology.Strategy(in.GetStrategy()),
		},
		PodLevelResourceManagers: in.GetPodLevelResourceManagers(),
		StockKubelet:             in.GetStockKubelet(),
		FollowHints:              in.GetFollowHints(),
		AlignClaims:              in.GetAlignClaims(),
	}
	c.KubeletDevices = topology.Alignment{
		Policy:        topology.Policy(in.GetKubeletDevices().GetPolicy()),
		Scope:         topology.Scope(in.GetKubeletDevices().GetScope()),
		PreferClosest: in.GetKubeletDevices().GetPreferClosest(),
		Strategy:      topology.Strategy(in.GetKubeletDevices().GetStrategy()),
	}
	c.Classes.Default = in.GetDefaultClass()
	for _, defined := range in.GetClasses() {
		c.Classes.Classes = append(c.Classes.Classes, *decodeClass(defined))
	}
	for _, reservation := range in.GetReservedMemory() {
		limits := v1.ResourceList{}
		for _, limit := range reservation.GetLimits() {
			limits[v1.ResourceName(limit.GetResource())] = *resource.NewQuantity(limit.GetQuantity(), resource.BinarySI)
		}
		decoded := memorymanager.Reservation{Node: int(reservation.GetNode()), Limits: limits}
		c.Memory.Reserved = append(c.Memory.Reserved, decoded)
	}
	return c
}

func (d *decoder) inventory(in *viewpb.Resource) *ledger.Inventory {
	devices := d.devices(in.GetDevices())
	healthy := d.set(in.GetHealthy(), len(devices))
	offers := make([]ledger.Offer, len(devices))
	for i, device := range devices {
		offers[i] = ledger.Offer{Device: device, Healthy: healthy.Has(i)}
	}
	var plugin ledger.Plugin
	if in.GetConnected() {
		plugin.Instance = 1
	}
	inventory, err := ledger.NewInventory(v1.ResourceName(in.GetName()), plugin, offers)
	if err != nil {
		d.fail(err)
		return nil
	}
	inventory.Dropped = in.GetDropped()
	return inventory
}

func (d *decoder) devices(in []*viewpb.Devices) (devices []ledger.Device) {
	for _, group := range in {
		nodes := d.nodes(group.GetNodes())
		for i, id := range group.GetIds() {
			device := ledger.Device{ID: id, Nodes: nodes}
			if i < len(group.GetPaths()) {
				device.PCI = d.path(group.GetPaths()[i])
			}
			devices = append(devices, device)
		}
	}
	return devices
}

func (d *decoder) pod(in *viewpb.Pod) *ledger.Pod {
	pod := &ledger.Pod{
		UID:         types.UID(in.GetUid()),
		Namespace:   in.GetNamespace(),
		Name:        in.GetName(),
		Priority:    in.GetPriority(),
		Within:      d.nodes(in.GetWithin()),
		Partial:     in.GetPartial(),
		Unpinned:    in.GetUnpinned(),
		Class:       decodeClass(in.GetClass()),
		HintOutcome: ledger.HintOutcome(in.GetHintOutcome()),
	}
	if whole := in.GetPodLevel(); whole != nil {
		pod.PodLevel = &ledger.PodLevel{Demand: d.demand(whole), Assignment: d.assignment(whole)}
		if len(whole.GetGrants()) > 0 {
			d.fail(fmt.Errorf("pod %.100q has devices of no container", pod))
		}
	}
	names := sets.New[string]()
	for _, part := range in.GetContainers() {
		c := ledger.Container{
			Name:           part.GetName(),
			Kind:           ledger.Kind(part.GetKind()),
			Demand:         d.demand(part),
			Assignment:     d.assignment(part),
			LocalMilliCPUs: part.GetLocalMilliCpus(),
		}
		isKind := slices.Contains([]ledger.Kind{ledger.App, ledger.Sidecar, ledger.Init, ledger.Unknown}, c.Kind)
		if names.Has(c.Name) || !isKind {
			d.fail(fmt.Errorf("container %.100q of pod %.100q is repeated, or of no known kind", c.Name, pod))
		}
		names.Insert(c.Name)
		for _, device := range part.GetOutside() {
			c.Outside = append(c.Outside, d.outside(device))
		}
		pod.Containers = append(pod.Containers, c)
	}
	return pod
}

func (d *decoder) outside(in *viewpb.OutsideDevice) ledger.OutsideDevice {
	return ledger.OutsideDevice{
		Name:      in.GetName(),
		ID:        in.GetId(),
		Nodes:     d.nodes(in.GetNodes()),
		PCI:       d.path(in.GetPath()),
		Claim:     in.GetClaim(),
		Driver:    in.GetDriver(),
		Pool:      in.GetPool(),
		Preferred: in.GetPreferred(),
		Uncertain: in.GetUncertain(),
	}
}

func (d *decoder) demand(in *viewpb.Part) ledger.Demand {
	if in.GetDemandedCpus() < 0 {
		d.fail(fmt.Errorf("%d CPUs are asked for", in.GetDemandedCpus()))
	}
	demand := ledger.Demand{
		CPUs:    int(in.GetDemandedCpus()),
		Memory:  d.amounts(in.GetDemandedMemory()),
		Devices: d.amounts(in.GetDemandedDevices()),
	}
	if len(in.GetMems()) > 0 {
		d.checkPinned(demand.Memory)
	}
	return demand
}

func (d *decoder) assignment(in *viewpb.Part) ledger.Assignment {
	a := ledger.Assignment{
		Nodes:   d.nodes(in.GetNodes()),
		CPUs:    d.cpus(in.GetCpus()),
		Mems:    d.nodes(in.GetMems()),
		Leaving: ledger.Leaving{CPUs: d.cpus(in.GetLeavingCpus()), Memory: d.amounts(in.GetLeavingMemory())},
	}
	d.checkPinned(a.Leaving.Memory)
	for _, grant := range in.GetGrants() {
		name := v1.ResourceName(grant.GetResource())
		a.Devices = append(a.Devices, ledger.DeviceGrant{Resource: name, Devices: d.devices(grant.GetDevices())})
	}
	for _, share := range in.GetShares() {
		memory := d.amounts(share.GetMemory())
		d.checkPinned(memory)
		a.Shares = append(a.Shares, ledger.Share{Node: int(share.GetNode()), Memory: memory})
	}
	for _, added := range in.GetGrowth() {
		a.Growth = append(a.Growth, d.cpus(added.GetWords()))
	}
	return a
}

func (d *decoder) amounts(in []*viewpb.Amount) (amounts ledger.Amounts) {
	for i, amount := range in {
		if amount.GetQuantity() <= 0 || i > 0 && amount.GetResource() <= in[i-1].GetResource() {
			d.fail(fmt.Errorf("the amount of %.100q is not above zero, or is out of order", amount.GetResource()))
		}
		name := v1.ResourceName(amount.GetResource())
		amounts = append(amounts, ledger.Amount{Resource: name, Quantity: amount.GetQuantity()})
	}
	return amounts
}

func (d *decoder) checkPinned(memory ledger.Amounts) {
	for _, amount := range memory {
		if amount.Quantity > maxPinnedBytes {
			d.fail(fmt.Errorf("%d bytes of %.100q are pinned, which no machine has", amount.Quantity, amount.Resource))
		}
	}
}
