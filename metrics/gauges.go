package metrics

import (
	"strconv"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

// anyDriver is the kubelet's label for the claims of all drivers together.
const anyDriver = "<any>"

// gauges is a collector whose metrics are made anew for each scrape, from one snapshot.
type gauges func() family

func (read gauges) Describe(out chan<- *prometheus.Desc) { read().Describe(out) }
func (read gauges) Collect(out chan<- prometheus.Metric) { read().Collect(out) }

// gauge returns a function that adds to a series. A series shows once it has been added to, even if that was 0.
func (f *family) gauge(name, help string, labels ...string) func(amount int64, labels ...string) {
	gauge := prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	*f = append(*f, gauge)
	return func(amount int64, values ...string) {
		for i, value := range values {
			values[i] = clip.Name(value) // Prometheus panics at a label that is not UTF-8
		}
		gauge.WithLabelValues(values...).Add(float64(amount))
	}
}

// NewCapacityCollector has what is allocatable and free, and how many pods there are. It is for a source that is
// no Node, since a [Collector] includes it.
func NewCapacityCollector(source podresources.Source) prometheus.Collector {
	return gauges(func() family { return readCapacity(source.Snapshot()) })
}

func readCapacity(s *ledger.Snapshot) (f family) {
	byNode := []string{"numa_node", "resource"}
	allocatable := f.gauge("berth_numa_allocatable", "CPUs, bytes or devices that can be given out.", byNode...)
	free := f.gauge("berth_numa_free", "CPUs, bytes or devices that have no owner.", byNode...)
	for _, node := range messages.Capacity(s).GetNodes() {
		id := strconv.FormatInt(node.GetId(), 10)
		if cpus := countOf(node.GetAllocatableCpus()); cpus > 0 {
			allocatable(cpus, id, string(v1.ResourceCPU))
			free(countOf(node.GetFreeCpus()), id, string(v1.ResourceCPU))
		}
		for _, amount := range append(node.GetMemory(), node.GetDevices()...) {
			allocatable(amount.GetAllocatable(), id, amount.GetResourceName())
			free(amount.GetFree(), id, amount.GetResourceName())
		}
	}

	pods := f.gauge("berth_pods", "Tracked pods.", "phase")
	for _, phase := range []ledger.Phase{ledger.Admitting, ledger.Admitted, ledger.Active, ledger.Terminating} {
		pods(0, phase.String())
	}
	unpinned := f.gauge("berth_unpinned_pods", "Pods that lack CPUs or memory since a repair.")
	unpinned(0)
	for _, pod := range s.Pods() {
		pods(1, pod.Phase().String())
		if pod.Unpinned {
			unpinned(1)
		}
	}
	return f
}

func countOf(cpus string) int64 {
	set, _ := topology.ParseSet(cpus) // it has just been made from a set
	return int64(set.Len())
}

func (c *Collector) readNode() family {
	config, s := c.node.Config(), c.node.Snapshot()
	f := readCapacity(s)

	// As in the kubelet, the reserved CPUs do not count, though the shared pool runs on them too.
	shared := f.gauge("kubelet_cpu_manager_shared_pool_size_millicores", "CPUs that can still be made exclusive.")
	shared(1000 * int64(s.Allocatable().CPUs.Intersect(s.SharedCPUs()).Len()))
	held := s.Usage().CPUs.CPUSet()
	exclusive := f.gauge("kubelet_cpu_manager_exclusive_cpu_allocation_count", "CPUs that have an owner.")
	exclusive(int64(held.Size()))
	perNode := f.gauge("kubelet_cpu_manager_allocation_per_numa", "CPUs that have an owner, by NUMA node.", "numa_node")
	for _, node := range config.Machine.Nodes {
		perNode(int64(node.CPUs.Intersection(held).Size()), strconv.Itoa(node.ID))
	}

	claims := f.gauge("dra_resource_claims_in_use", "Claims that are prepared, or being so.", "driver_name")
	claims(0, anyDriver)
	for _, claim := range s.Claims() {
		claims(1, anyDriver)
		for _, driver := range claim.Drivers {
			claims(1, driver.Name)
		}
	}

	classPods := f.gauge("berth_class_pods", "Tracked pods of a class.", "class")
	for _, defined := range config.Classes.Classes {
		classPods(0, defined.Name)
	}
	for _, pod := range s.Pods() {
		if pod.Class != nil {
			classPods(1, pod.Class.Name)
		}
	}
	const reloadHelp = "1 if the configuration was good when it was last read, and 0 if an older one is in force."
	reloaded := f.gauge("berth_config_last_reload_successful", reloadHelp)
	switch {
	case config.ReloadPolicies == nil:
	case c.node.ReloadError() == nil:
		reloaded(1)
	default:
		reloaded(0)
	}
	return f
}
