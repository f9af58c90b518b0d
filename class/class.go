// Package class describes policies for single pods. An administrator defines classes. A pod names one in the annotation
// [Annotation], or a class selects the pod by its labels. Package berthconfig reads them from a BerthConfiguration file.
package class

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/topology"
)

// Annotation is where a pod names its class.
const Annotation = "berth/class"

// Config is a node's classes. The zero value has none, and then the annotation means nothing.
type Config struct {
	Classes []Class
	// Default, if set, is the class of a pod that names none and that none selects, if its namespace may use the class.
	Default string
	// IsolatedCPUs are of the kind isolated, like those that the kernel lists as such. The kernel lists none under
	// isolcpus=managed_irq or nohz_full.
	IsolatedCPUs topology.Set
}

// Class is a policy for a pod. A field that is left out has the node's own setting.
//
// The ledger keeps a copy with each pod, in which the fields that the node has a setting for are filled in.
// The JSON names are its format.
type Class struct {
	Name string `json:"name"`
	// Namespaces may ask for it. If there are none, all may.
	Namespaces []string `json:"-"`
	// Selector gives the class to the matching pods of those namespaces that name no class. The first class that
	// selects a pod wins. An empty selector matches every pod, and nil matches none.
	Selector *metav1.LabelSelector `json:"-"`

	// TopologyPolicy is one of the kubelet's, or FewestNUMANodes.
	TopologyPolicy topology.Policy `json:"topologyPolicy"`
	TopologyScope  topology.Scope  `json:"topologyScope"`
	// CPUOptions replace the node's, except for strict-cpu-reservation.
	CPUOptions *CPUOptions `json:"cpuOptions"`
	CPUs       CPUs        `json:"cpus"`
	// CPUKind, if set, is that of all its exclusive CPUs. Once a class names isolated CPUs, they leave the
	// shared pool, and go to no pod whose class does not.
	CPUKind       topology.CPUKind `json:"cpuKind,omitempty"`
	Memory        Memory           `json:"memory"`
	DevicePairing Pairing          `json:"devicePairing"`
	Threads       Threads          `json:"threads,omitempty"`

	// Package isolation makes the next three hold for the pod's exclusive CPUs.

	// Isolation stays empty for the host's default.
	Isolation  Isolation  `json:"isolation,omitempty"`
	Interrupts Interrupts `json:"interrupts,omitempty"`
	// WakeLatency is the most that a CPU may take to wake from idle. Zero forbids idle states.
	WakeLatency *metav1.Duration `json:"wakeLatency,omitempty"`
}

// FewestNUMANodes admits a pod only on as few nodes as its widest resource needs on the empty machine, without
// the reserved CPUs. Its memory takes all of them, and its CPUs follow its devices in proportion.
const FewestNUMANodes topology.Policy = "fewest-numa-nodes"

// CPUOptions are those of cpumanager.Options that can differ from pod to pod.
type CPUOptions struct {
	FullPCPUsOnly            bool `json:"full-pcpus-only,omitempty"`
	DistributeAcrossNUMA     bool `json:"distribute-cpus-across-numa,omitempty"`
	DistributeAcrossCores    bool `json:"distribute-cpus-across-cores,omitempty"`
	AlignBySocket            bool `json:"align-by-socket,omitempty"`
	PreferAlignByUncoreCache bool `json:"prefer-align-cpus-by-uncorecache,omitempty"`
}

// CPUs says where a pod's containers run.
type CPUs string

// The ways to run.
const (
	// Exclusive is the kubelet's way: a Guaranteed container with a whole number of CPUs has them to itself.
	Exclusive CPUs = "exclusive"
	// Shared is the shared pool, whatever the pod asks for.
	Shared CPUs = "shared"
	// SharedLocal is the shared CPUs on the nodes of a container's devices and pinned memory, or if there are
	// none, all shared ones.
	SharedLocal CPUs = "shared-local"
	// ExclusiveAndShared gives a Guaranteed container the whole part of its request to itself, and the shared CPUs
	// on those nodes too, without a quota. A container without any of its own runs as under SharedLocal.
	ExclusiveAndShared CPUs = "exclusive-and-shared"
)

// ExclusiveCPUsVariable tells a container under ExclusiveAndShared which CPUs were its own when it started.
const ExclusiveCPUsVariable = "BERTH_EXCLUSIVE_CPUS"

// Memory says how a Guaranteed pod's memory is placed.
type Memory string

// The ways to place memory.
const (
	// Pinned is the kubelet's way.
	Pinned Memory = "pinned"
	// Unpinned memory is neither pinned nor counted.
	Unpinned Memory = "unpinned"
	// Split is Pinned, but memory on several nodes is counted as a share of each, so that it can stand beside
	// pods on one node. The kernel does not hold the pod to those shares.
	Split Memory = "split"
)

// Pairing says whether a container's devices of several resources must be together on the PCI tree.
type Pairing string

// The ways to pair.
const (
	Preferred Pairing = "preferred"
	// Required refuses a container unless each device of the scarcer resource shares a root port with one of the other.
	Required Pairing = "required"
)

// Allows reports whether a namespace may use the class.
func (c *Class) Allows(namespace string) bool {
	return len(c.Namespaces) == 0 || slices.Contains(c.Namespaces, namespace)
}
