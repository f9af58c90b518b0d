package doctor

import (
	"fmt"
	"io/fs"
	"strings"

	"github.com/berth/berth/internal/notices"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/topology"
)

func (e *examination) reportKubeletPins() {
	e.fault("kubelet-policies", "", "the kubelet pins containers itself, so berth-agent cannot run beside it",
		"set its cpuManagerPolicy to none and its memoryManagerPolicy to None, or use --observe")
}

func (e *examination) checkSetUp() {
	if e.KubeletPins && e.Report.GetHost() == agentHost {
		e.reportKubeletPins()
	}
	e.checkOnline()
	e.checkReserved()
	e.checkLedger()
}

func (e *examination) cpuList(name string) (topology.Set, bool) {
	text, err := fs.ReadFile(e.Root, "sys/devices/system/cpu/"+name)
	set, malformed := topology.ParseSet(strings.TrimSpace(string(text)))
	return set, err == nil && malformed == nil
}

func (e *examination) checkOnline() {
	machine := e.View.Config().Machine
	online, known := e.cpuList("online")
	if gone := topology.SetOf(machine.CPUs).Minus(online); known && !gone.IsEmpty() {
		e.fault("online-cpus", "", fmt.Sprintf("CPUs %v are offline, and are still given out", gone),
			"the host follows within 10 s. If this stays, its log says why")
	}
	present, _ := e.cpuList("present")
	offline := present.Minus(online)
	// The cores of a hybrid processor differ in their threads anyway.
	threads := map[bool]int{}
	for _, core := range machine.Cores {
		isEfficient := core.IsSubsetOf(machine.Efficient)
		threads[isEfficient] = max(threads[isEfficient], core.Size())
	}
	var lone topology.Set
	for _, core := range machine.Cores {
		if core.Size() < threads[core.IsSubsetOf(machine.Efficient)] {
			lone = lone.Union(topology.SetOf(core))
		}
	}
	if !offline.IsEmpty() && !lone.IsEmpty() {
		e.warning(
			"offline-siblings",
			fmt.Sprintf("CPUs %v are offline, which leaves %v on cores with fewer threads", offline, lone),
			"bring them online, or take whole cores offline, so that pods of one size get the same",
		)
	}
}

func (e *examination) checkReserved() {
	for _, ignored := range e.View.Ignored() {
		e.warning("reservation", ignored, "change reservedSystemCPUs or reservedMemory to suit this machine")
	}
	allocatable := e.View.Snapshot().Allocatable()
	if !allocatable.StaticCPUs {
		return
	}
	reserved := allocatable.Online.Minus(allocatable.CPUs)
	siblings := placement.WholeCores(allocatable.Machine, reserved).Minus(reserved)
	if !siblings.IsEmpty() {
		problem := fmt.Sprintf(
			"CPUs %v share cores with the reserved ones, so a pod on them competes with the system", siblings,
		)
		e.warning("reservation", problem, fmt.Sprintf("reserve whole cores: reservedSystemCPUs: %q", reserved.Union(siblings)))
	}
	if isolated := reserved.Intersect(topology.SetOf(allocatable.Machine.Isolated)); !isolated.IsEmpty() {
		e.warning(
			"reservation",
			fmt.Sprintf("the reserved CPUs %v are isolated, so the kernel spreads no threads over them", isolated),
			"reserve CPUs that are not in isolcpus",
		)
	}
}

func (e *examination) checkLedger() {
	s := e.View.Snapshot()
	if s.Incomplete() {
		e.fault(
			"ledger",
			"",
			"the state is new or was damaged, and the running pods have yet to be adopted, so nothing is pinned",
			"the host's log says what it waits for: the runtime or the API server",
		)
	}
	for _, pod := range s.Pods() {
		if pod.Unpinned {
			e.add(notices.OfUnpinned(pod))
		}
	}
	for _, pool := range s.Usage().Devices {
		if !pool.Connected() && !pool.Dropped {
			e.warning("device-plugin", fmt.Sprintf("the plugin of %s is not connected", pool.Resource),
				"look at its pod. No pod gets such devices until it is back")
		}
	}
}
