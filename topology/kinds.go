package topology

import (
	"fmt"

	"github.com/berth/berth/internal/bitset"
)

// CPUKind says what a CPU is good for.
type CPUKind string

// The kinds of CPU. A machine whose CPUs are all alike has only performance ones.
const (
	PerformanceCPU CPUKind = "performance"
	EfficientCPU   CPUKind = "efficient"
	// IsolatedCPU is one on which the kernel balances no threads, whether it is fast or not.
	IsolatedCPU CPUKind = "isolated"
)

// CPUKinds returns the kinds in the order in which they are given out.
func CPUKinds() []CPUKind { return []CPUKind{PerformanceCPU, EfficientCPU, IsolatedCPU} }

// CPUsOf returns the online CPUs of one kind.
func (m *Machine) CPUsOf(kind CPUKind) Set {
	online := SetOf(m.CPUs)
	isolated := SetOf(m.Isolated).Intersect(online)
	efficient := SetOf(m.Efficient).Intersect(online).Minus(isolated)
	switch kind {
	case IsolatedCPU:
		return isolated
	case EfficientCPU:
		return efficient
	case PerformanceCPU:
		return online.Minus(efficient).Minus(isolated)
	default:
		return nil
	}
}

// efficientBelow is the percentage of the highest capacity below which a CPU is of another kind.
// Within one kind, capacities vary by a few percent.
const efficientBelow = 90

func (s sysfs) readKinds(m *Machine, online Set) error {
	isolated, err := s.list(cpuDir + "/isolated")
	if err != nil && !missing(err) {
		return err
	}
	efficient, err := s.efficientCPUs(online)
	m.Isolated = isolated.Intersect(online).CPUSet()
	m.Efficient = efficient.CPUSet()
	return err
}

// efficientCPUs goes by Intel's performance counters, which have a device for each kind of core.
// Without those, it goes by the scheduler's capacities.
func (s sysfs) efficientCPUs(online Set) (efficient Set, _ error) {
	for _, device := range []string{"cpu_atom", "cpu_lowpower"} {
		cpus, err := s.list("sys/devices/" + device + "/cpus")
		if err != nil && !missing(err) {
			return nil, err
		}
		efficient = efficient.Union(cpus)
	}
	if efficient.IsEmpty() {
		return s.cpusOfLowCapacity(online)
	}
	return efficient.Intersect(online), nil
}

func (s sysfs) cpusOfLowCapacity(online Set) (low Set, _ error) {
	capacities := map[int]int64{}
	var highest int64
	for cpu := range online.All() {
		capacity, err := s.number(fmt.Sprintf("%s/cpu%d/cpu_capacity", cpuDir, cpu))
		if missing(err) {
			continue
		}
		if err != nil {
			return nil, err
		}
		capacities[cpu] = capacity
		highest = max(highest, capacity)
	}
	for cpu, capacity := range capacities {
		if capacity < highest*efficientBelow/100 {
			bitset.Add(&low, cpu)
		}
	}
	return low, nil
}
