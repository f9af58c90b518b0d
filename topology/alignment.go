package topology

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"
)

// Policy says how strictly a pod's resources must share NUMA nodes.
type Policy string

// The kubelet's topology manager policies.
const (
	PolicyNone           Policy = "none"
	PolicyBestEffort     Policy = "best-effort"
	PolicyRestricted     Policy = "restricted"
	PolicySingleNUMANode Policy = "single-numa-node"
)

// Scope says what is aligned as one.
type Scope string

// The kubelet's topology manager scopes.
const (
	ScopeContainer Scope = "container"
	ScopePod       Scope = "pod"
)

// Strategy chooses among sets of nodes that are otherwise equally good.
type Strategy string

// Without a strategy the lowest set is taken, as in the kubelet.
const (
	MostAllocated  Strategy = "most-allocated"  // packs pods, and keeps whole nodes free
	LeastAllocated Strategy = "least-allocated" // spreads pods
)

// Alignment configures the choice of NUMA nodes. The zero value aligns nothing.
type Alignment struct {
	Policy Policy // default none
	Scope  Scope  // default container
	// PreferClosest is prefer-closest-numa-nodes: among sets of one size, the least mean distance wins.
	PreferClosest bool
	// Strategy breaks the ties that remain.
	Strategy Strategy
}

// OutsideDevice is a container's device that another manager gives out, such as that of a DRA claim.
type OutsideDevice struct {
	Container string
	// Name is for refusals. Devices of one name are aligned as one resource.
	Name string
	// ID is what its device plugin or its DRA driver calls it. It may be empty.
	ID string
	// Nodes are the NUMA nodes to which it is local. Any one of them will do. A node without CPUs is the device's own
	// memory, which the container may use too.
	Nodes cpuset.CPUSet
	// PCI is as much of its path as is known: all, its root complex, its address, or those two. The container's
	// other devices are paired with it. Without Nodes, it gives the node too.
	PCI PCIPath

	// Claim, Driver and Pool are set for a device of a ResourceClaim. They are for showing it.
	Claim, Driver, Pool string
	// Uncertain is set if the device may be another container's. No pod is refused for such a device.
	Uncertain bool
}

// Validate names the first field that is not allowed, and the values that are.
func (a Alignment) Validate() error {
	return cmp.Or(
		oneOf("Policy", a.Policy, PolicyNone, PolicyBestEffort, PolicyRestricted, PolicySingleNUMANode),
		oneOf("Scope", a.Scope, ScopeContainer, ScopePod),
		oneOf("Strategy", a.Strategy, MostAllocated, LeastAllocated),
	)
}

func oneOf[T ~string](field string, value T, allowed ...T) error {
	if value == "" || slices.Contains(allowed, value) {
		return nil
	}
	return fmt.Errorf("%s: %q is not one of %q", field, value, allowed)
}
