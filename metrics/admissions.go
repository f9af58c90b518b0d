package metrics

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// The kubelet's values of the label "boundary".
const (
	physicalCPU = "physical_cpu"
	numaNode    = "numa_node"
	uncoreCache = "uncore_cache"
)

type admissions struct {
	duration                                   *prometheus.HistogramVec
	requests, errors, rejections, refusals     *prometheus.CounterVec
	aligned, misaligned, alignments, byClass   *prometheus.CounterVec
	allocations, allocationErrors, assignments *prometheus.CounterVec
	pinnings, pinningErrors                    map[v1.ResourceName]*prometheus.CounterVec
}

func newAdmissions(own, kubelets *family) admissions {
	const topologyManager, resourceManager = "kubelet_topology_manager_admission_", "kubelet_resource_manager_"
	a := admissions{
		duration: own.histogram(
			topologyManager+"duration_ms",
			"Milliseconds that an admission took.",
			prometheus.ExponentialBuckets(0.05, 2, 15),
		),
		requests:   own.counter(topologyManager+"requests_total", "Admissions."),
		errors:     own.counter(topologyManager+"errors_total", "Admissions that failed."),
		rejections: kubelets.counter("kubelet_admission_rejections_total", "Pods refused.", "reason"),
		refusals:   own.counter("berth_refusals_total", "Pods that Berth refused.", "reason", "retryable"),
		// Only a name that an administrator has defined is a label, so a pod cannot add a series.
		byClass: own.counter("berth_class_admissions_total", "Admissions under a class.", "class", "outcome"),
		aligned: own.counter(
			"kubelet_container_aligned_compute_resources_count",
			"Grants of exclusive CPUs that keep to a boundary.", "scope", "boundary",
		),
		misaligned: own.counter(
			"kubelet_container_aligned_compute_resources_failure_count",
			"Refusals for the sake of a boundary.", "scope", "boundary",
		),
		alignments: own.counter(
			"berth_container_alignments_total", "Containers granted, by how well they are aligned.", "by", "outcome",
		),
		allocations: own.counter(
			resourceManager+"allocations_total",
			"Containers given CPUs or memory, from the node or from their pod.",
			"resource_name",
			"source",
		),
		allocationErrors: own.counter(
			resourceManager+"allocation_errors_total",
			"Refusals for want of CPUs or memory.",
			"resource_name",
			"source",
		),
		assignments: own.counter(
			resourceManager+"container_assignments_total",
			"Containers placed, by how they hold CPUs or memory.",
			"resource_name",
			"assignment_type",
		),
		pinnings:      map[v1.ResourceName]*prometheus.CounterVec{},
		pinningErrors: map[v1.ResourceName]*prometheus.CounterVec{},
	}
	for _, resource := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		prefix := "kubelet_" + string(resource) + "_manager_pinning_"
		a.pinnings[resource] = own.counter(prefix+"requests_total", "Containers that asked to be pinned.")
		a.pinningErrors[resource] = own.counter(prefix+"errors_total", "Pods refused for want of this resource.")
	}
	return a
}

// showAlignments makes the series that the policies can count in, so that they show before the first pod.
func (a admissions) showAlignments(config berth.Config) {
	container := string(topology.ScopeContainer)
	if config.CPU.Policy == cpumanager.PolicyStatic {
		a.aligned.WithLabelValues(container, physicalCPU)
		a.aligned.WithLabelValues(container, uncoreCache)
		a.misaligned.WithLabelValues(container, physicalCPU)
	}
	if cmp.Or(config.Alignment.Policy, topology.PolicyNone) != topology.PolicyNone {
		for _, scope := range []string{container, string(topology.ScopePod)} {
			a.aligned.WithLabelValues(scope, numaNode)
			a.misaligned.WithLabelValues(scope, numaNode)
		}
	}
}

func (a admissions) count(config planner.Config, policy *placement.Policy, e ledger.Event) {
	a.requests.WithLabelValues().Inc()
	a.duration.WithLabelValues().Observe(e.Duration.Seconds() * 1000)
	for _, c := range e.Pod.Containers {
		if c.Demand.CPUs > 0 && policy.PinsCPUs {
			a.pinnings[v1.ResourceCPU].WithLabelValues().Inc()
		}
		if len(c.Demand.Memory) > 0 && policy.PinsMemory {
			a.pinnings[v1.ResourceMemory].WithLabelValues().Inc()
		}
	}
	outcome := "admitted"
	if e.Err == nil {
		a.countGrant(config, policy, e.Pod)
	} else {
		outcome = "refused"
		a.errors.WithLabelValues().Inc()
	}
	if policy.Class != "" {
		a.byClass.WithLabelValues(policy.Class, outcome).Inc()
	}
	if refusal, ok := errors.AsType[*berth.Refusal](e.Err); ok {
		a.countRefusal(config, policy, e.Pod, refusal)
	}
}

func (a admissions) countRefusal(config planner.Config, policy *placement.Policy, pod *ledger.Pod, refusal *berth.Refusal) {
	a.rejections.WithLabelValues(string(refusal.Reason)).Inc()
	a.refusals.WithLabelValues(string(refusal.Reason), strconv.FormatBool(refusal.Retryable)).Inc()
	switch refusal.Reason {
	case ledger.TopologyAffinityError:
		a.misaligned.WithLabelValues(string(policy.Alignment.Scope), numaNode).Inc()
	case ledger.SMTAlignmentError:
		a.misaligned.WithLabelValues(string(topology.ScopeContainer), physicalCPU).Inc()
	default:
	}
	resource := refusal.Resource
	if strings.HasPrefix(string(resource), v1.ResourceHugePagesPrefix) {
		resource = v1.ResourceMemory
	}
	source := "node"
	if pod.PodLevel != nil && config.PodLevelResourceManagers && policy.Alignment.Scope == topology.ScopePod {
		source = "pod"
	}
	if counter := a.pinningErrors[resource]; counter != nil {
		counter.WithLabelValues().Inc()
		a.allocationErrors.WithLabelValues(string(resource), source).Inc()
	}
}

func (a admissions) countGrant(config planner.Config, policy *placement.Policy, pod *ledger.Pod) {
	var whole ledger.Assignment
	if pod.PodLevel != nil {
		whole = pod.PodLevel.Assignment
	}
	for _, c := range pod.Containers {
		a.countAssignment(v1.ResourceCPU, c.CPUs, whole.CPUs)
		a.countAssignment(v1.ResourceMemory, c.Mems, whole.Mems)
		if c.CPUs.IsEmpty() {
			continue
		}
		cpus := c.CPUs.CPUSet()
		splitsCore := slices.ContainsFunc(config.Machine.Cores, func(core cpuset.CPUSet) bool {
			siblings := core.UnsortedList()
			return slices.ContainsFunc(siblings, cpus.Contains) && !core.IsSubsetOf(cpus)
		})
		if !splitsCore {
			a.aligned.WithLabelValues(string(topology.ScopeContainer), physicalCPU).Inc()
		}
		if slices.ContainsFunc(config.Machine.Caches, cpus.IsSubsetOf) {
			a.aligned.WithLabelValues(string(topology.ScopeContainer), uncoreCache).Inc()
		}
	}
	if policy.Alignment.Policy != topology.PolicyNone {
		a.aligned.WithLabelValues(string(policy.Alignment.Scope), numaNode).Add(float64(onOneNode(policy, pod)))
	}
}

// onOneNode counts the containers whose exclusive CPUs lie on one NUMA node. In the scope pod, they count as one.
func onOneNode(policy *placement.Policy, pod *ledger.Pod) (count int) {
	for _, a := range pod.Assignments() {
		if !a.CPUs.IsEmpty() && a.Nodes.Len() == 1 {
			count++
		}
	}
	if policy.Alignment.Scope == topology.ScopePod {
		return min(count, 1)
	}
	return count
}

// countAlignments counts a pod-level allocation as one more container.
func (a admissions) countAlignments(grant planner.Grant) {
	count := func(by, outcome string) {
		if outcome != "" {
			a.alignments.WithLabelValues(by, outcome).Inc()
		}
	}
	for _, alignment := range grant.Alignments() {
		count("numa", string(alignment.NUMA))
		count("pcie", string(alignment.PCIe))
		count("cpu_kind", string(alignment.CPUKind))
	}
}

func (a admissions) countAssignment(resource v1.ResourceName, own, pods topology.Set) {
	switch {
	case !own.IsEmpty() && pods.IsEmpty():
		a.allocations.WithLabelValues(string(resource), "node").Inc()
		a.assignments.WithLabelValues(string(resource), "node_exclusive").Inc()
	case !own.IsEmpty():
		a.allocations.WithLabelValues(string(resource), "pod").Inc()
		a.assignments.WithLabelValues(string(resource), "pod_exclusive").Inc()
	case !pods.IsEmpty():
		a.allocations.WithLabelValues(string(resource), "pod").Inc()
		a.assignments.WithLabelValues(string(resource), "pod_shared").Inc()
	}
}
