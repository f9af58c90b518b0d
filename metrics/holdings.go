package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// anyDriver is the kubelet's label for the claims of all drivers together.
const anyDriver = "<any>"

// holdings are the gauges, which are read from one snapshot.
type holdings struct{ shared, exclusive, perNode, claims *prometheus.Desc }

func newHoldings() holdings {
	gauge := func(name, help string, labels ...string) *prometheus.Desc {
		return prometheus.NewDesc(name, help, labels, nil)
	}
	return holdings{
		shared:    gauge("kubelet_cpu_manager_shared_pool_size_millicores", "CPUs that can still be made exclusive."),
		exclusive: gauge("kubelet_cpu_manager_exclusive_cpu_allocation_count", "CPUs that have an owner."),
		perNode:   gauge("kubelet_cpu_manager_allocation_per_numa", "CPUs that have an owner, by NUMA node.", "numa_node"),
		claims:    gauge("dra_resource_claims_in_use", "Claims that are prepared, or being so.", "driver_name"),
	}
}

func (h holdings) describe(out chan<- *prometheus.Desc) {
	for _, desc := range []*prometheus.Desc{h.shared, h.exclusive, h.perNode, h.claims} {
		out <- desc
	}
}

func (h holdings) collect(s *ledger.Snapshot, machine *topology.Machine, out chan<- prometheus.Metric) {
	gauge := func(desc *prometheus.Desc, value int, labels ...string) { out <- gaugeOf(desc, value, labels...) }
	held := s.Usage().CPUs.CPUSet()
	// As in the kubelet, the reserved CPUs do not count, though the shared pool runs on them too.
	gauge(h.shared, 1000*s.Allocatable().CPUs.Intersect(s.SharedCPUs()).Len())
	gauge(h.exclusive, held.Size())
	for _, node := range machine.Nodes {
		gauge(h.perNode, node.CPUs.Intersection(held).Size(), strconv.Itoa(node.ID))
	}

	claims := s.Claims()
	byDriver := map[string]int{anyDriver: len(claims)}
	for _, claim := range claims {
		for _, driver := range claim.Drivers {
			byDriver[driver.Name]++
		}
	}
	for driver, count := range byDriver {
		gauge(h.claims, count, driver)
	}
}

func gaugeOf[T int | int64](desc *prometheus.Desc, value T, labels ...string) prometheus.Metric {
	metric, err := prometheus.NewConstMetric(desc, prometheus.GaugeValue, float64(value), labels...)
	if err != nil {
		return prometheus.NewInvalidMetric(desc, err)
	}
	return metric
}
