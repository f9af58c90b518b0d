package placement

// One budget covers all that is done for a pod: every attempt, the explanation of a refusal, and the second
// plan that says whether to retry. It counts steps, not time, so that Fit and Admit always agree. The prices
// here make a step take about the same time, whatever it is spent on; the benchmark of the slowest pod checks them.

import (
	"errors"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

const (
	// quickSteps is what a plan may take while others wait for it.
	quickSteps = 50_000
	// After settleSteps, nothing more is tried again, and wide sets of nodes are chosen greedily.
	settleSteps = 500_000
	// After lastResortSteps, no further pass begins, and best-effort gives up alignment.
	lastResortSteps = 750_000
	// After stopSteps, the pod is refused.
	stopSteps = 1_100_000
	// After hintSteps, a hint is ignored.
	hintSteps = 20_000
	// After wishSteps, a pod is planned without its wishes.
	wishSteps = 200_000
)

// IsSlow is for [View.Until]. It ends a plan that takes too long to be made under the ledger's write lock.
func IsSlow(spent int) bool { return spent > quickSteps }

// ErrOutOfTime is wrapped by the refusal of a pod that may have a place, which was not found in time.
var ErrOutOfTime = errors.New("the search hit its budget of time, so a place may exist")

// podCost is the price of going through a pod once, as in resolving or copying it.
func podCost(pod *ledger.Pod) (steps int) {
	for i := range pod.Containers {
		c := &pod.Containers[i]
		steps += 30 + len(c.CPUs) + 2*len(c.Demand.Memory) + 5*len(c.Demand.Devices) + 20*len(c.Outside)
	}
	return steps + 2*countDevices(pod)
}

func countDevices(pod *ledger.Pod) (count int) {
	for i := range pod.Containers {
		for _, grant := range pod.Containers[i].Devices {
			count += len(grant.Devices)
		}
	}
	return count
}

// resolveCost is the price of resolving, which adds up each container's amounts of all the pod's resources.
func resolveCost(pod *ledger.Pod) int {
	steps := 2 * podCost(pod)
	if len(pod.Containers) == 1 {
		return steps
	}
	resources := sets.New[v1.ResourceName]()
	for i := range pod.Containers {
		demand := &pod.Containers[i].Demand
		for _, amounts := range [...]ledger.Amounts{demand.Memory, demand.Devices} {
			for _, amount := range amounts {
				resources.Insert(amount.Resource)
			}
		}
		steps += 15 * resources.Len()
		if steps > stopSteps {
			break
		}
	}
	return steps
}

// pairsCost is the price of comparing each of a pod's containers with each other.
func pairsCost(pod *ledger.Pod) int { return len(pod.Containers) * len(pod.Containers) / 4 }

// The prices of work that does not grow with the machine.
const (
	prepareCost   = 10 // of setting an attempt up, for each container
	containerCost = 40 // of beginning on one container
	retryCost     = 20 // of one more offer to a container
	neighbourCost = 8  // of looking at one other pod
	positionCost  = 7  // of finding one device in its inventory
)

// freeCost is the price of copying what is free.
func freeCost(free *freeResources) int {
	steps := 10 + len(free.cpus) + 4*len(free.memory)
	for _, devices := range free.devices {
		steps += 3 + len(devices.positions)
	}
	return steps
}

// queryCost is the price of putting a request to the NUMA search.
func (m *managers) queryCost(r *request, free *freeResources) int {
	nodes := m.layout.Nodes()
	perNeed := 15 + nodes.Max() + len(free.memory)
	memoryless := nodes.Len() - m.memory.Mems(nodes).Len()
	steps := perNeed*(1+len(r.demand.Memory)+len(r.near)) + 5*len(free.memory)*memoryless
	for _, amount := range r.demand.Devices {
		devices := free.devices.of(amount.Resource)
		steps += perNeed + 10*len(devices.Groups) + len(devices.positions)/4
	}
	return steps
}

// takeCost is the price of choosing so many of the CPUs.
func (m *managers) takeCost(cpus topology.Set, count int) int {
	free := cpus.Len()
	steps := 30 + 3*len(cpus) + 2*m.layout.Nodes().Max() + len(m.machine.Sockets) + 2*min(count, free) + m.cpuCost*free
	if m.cpu.Options().AlignBySocket && m.cpu.Shapes() {
		steps *= 3 // it compares several choices
	}
	if m.cpu.HasKinds() {
		steps *= 3
	}
	return steps
}

// cpuCost is the price of each free CPU, under the options that look at every core or cache.
func cpuCost(options cpumanager.Options, machine *topology.Machine) int {
	switch {
	case options.PreferAlignByUncoreCache:
		return 4 + len(machine.Caches)/32
	case options.DistributeAcrossCores:
		return 3
	case options.FullPCPUsOnly:
		return 2
	default:
		return 0
	}
}

// devicesCost is the price of choosing so many of the devices.
func devicesCost(devices deviceSet, count int64) int {
	groups := len(devices.Groups)
	return 20 + 5*groups + len(devices.positions) + int(min(count, int64(len(devices.Devices))))*(4+groups)*2/3
}
