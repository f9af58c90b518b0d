package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/podresources"
)

// capacity has the gauges of Berth's own that need only a snapshot.
type capacity struct {
	source podresources.Source

	allocatable, free, pods, unpinned *prometheus.Desc
}

// NewCapacityCollector has what is allocatable and free, and how many pods there are. It is for a source that is
// no Node, since a [Collector] includes it.
func NewCapacityCollector(source podresources.Source) prometheus.Collector {
	byNode := []string{"numa_node", "resource"}
	return capacity{
		source: source,
		allocatable: prometheus.NewDesc(
			"berth_numa_allocatable", "CPUs, bytes or devices that can be given out.", byNode, nil,
		),
		free: prometheus.NewDesc("berth_numa_free", "CPUs, bytes or devices that have no owner.", byNode, nil),
		pods: prometheus.NewDesc("berth_pods", "Tracked pods.", []string{"phase"}, nil),
		unpinned: prometheus.NewDesc(
			"berth_unpinned_pods", "Pods that lack CPUs or memory since a repair.", nil, nil,
		),
	}
}

func (c capacity) Describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{c.allocatable, c.free, c.pods, c.unpinned} {
		out <- desc
	}
}

func (c capacity) Collect(out chan<- prometheus.Metric) {
	s := c.source.Snapshot()
	for _, node := range messages.Capacity(s).GetNodes() {
		add := func(resource string, allocatable, free int64) {
			id := strconv.FormatInt(node.GetId(), 10)
			out <- gaugeOf(c.allocatable, allocatable, id, resource)
			out <- gaugeOf(c.free, free, id, resource)
		}
		if cpus := countOf(node.GetAllocatableCpus()); cpus > 0 {
			add(string(v1.ResourceCPU), cpus, countOf(node.GetFreeCpus()))
		}
		for _, amount := range append(node.GetMemory(), node.GetDevices()...) {
			add(amount.GetResourceName(), amount.GetAllocatable(), amount.GetFree())
		}
	}

	phases := map[ledger.Phase]int{ledger.Admitting: 0, ledger.Admitted: 0, ledger.Active: 0, ledger.Terminating: 0}
	unpinned := 0
	for _, pod := range s.Pods() {
		phases[pod.Phase()]++
		if pod.Unpinned {
			unpinned++
		}
	}
	for phase, count := range phases {
		out <- gaugeOf(c.pods, count, phase.String())
	}
	out <- gaugeOf(c.unpinned, unpinned)
}

func countOf(cpus string) int64 {
	set, _ := bitset.Parse(cpus) // it has just been made from a set
	return int64(set.Len())
}
