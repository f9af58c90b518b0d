package observer

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// policiesInterval catches a restart of the kubelet that has fallen between two rounds.
const policiesInterval = 10 * time.Second

// emptyNode is the machine under the kubelet's policies.
type emptyNode struct {
	empty *planner.View
	// due is when the policies are read again.
	due time.Time
	// policies are the last that were read.
	policies berth.Config
	// unread is why the policies are only inferred, or nil if they were read.
	unread error
}

func (n *emptyNode) doubt() { n.due = time.Time{} }

// isStillRight reports whether the policies were read, and the kubelet has answered on its socket ever since.
// /configz can fail meanwhile, because the kubelet asks the API server who may read it.
func (n *emptyNode) isStillRight(allocatable *api.AllocatableResourcesResponse) bool {
	return n.unread == nil && !n.due.IsZero() && agrees(n.empty.Config(), allocatable) == nil
}

// view returns the same one for as long as nothing has changed.
func (n *emptyNode) view(
	ctx context.Context,
	config Config,
	allocatable *api.AllocatableResourcesResponse,
) (*planner.View, error) {
	machine, err := config.Machine(ctx)
	if err != nil {
		return nil, err
	}
	if time.Now().Before(n.due) && machine == n.policies.Machine && agrees(n.empty.Config(), allocatable) == nil {
		return n.empty, nil
	}
	policies, unread := config.Policies(ctx)
	if unread != nil && !errors.Is(unread, kubelet.ErrNoConfigz) {
		return nil, fmt.Errorf("read the kubelet's configuration: %w", unread)
	}
	if unread != nil && n.isStillRight(allocatable) {
		policies, unread = n.policies, nil
	}
	policies.Machine = machine
	now := policies.ForPlanner()
	if unread != nil {
		now = inferPolicies(policies.Machine, allocatable)
	}
	if err := agrees(now, allocatable); err != nil {
		return nil, err
	}
	// The kubelet knows best which CPUs it has reserved.
	if now.CPU.Policy == cpumanager.PolicyStatic {
		now.CPU.Reserved = now.Machine.CPUs.Difference(setOf(allocatable.GetCpuIds()).CPUSet())
		now.CPU.ReservedCount = 0
	}
	if n.empty == nil || !reflect.DeepEqual(now, n.empty.Config()) {
		empty, err := planner.New(now)
		if err != nil {
			return nil, fmt.Errorf("the kubelet's configuration: %w", err)
		}
		n.empty = empty
	}
	n.policies = policies
	n.unread = unread
	n.due = time.Now().Add(policiesInterval)
	return n.empty, nil
}

// agrees goes by what the kubelet calls allocatable, which is nothing unless a policy is static.
func agrees(config planner.Config, allocatable *api.AllocatableResourcesResponse) error {
	pinsCPUs := config.CPU.Policy == cpumanager.PolicyStatic
	pinsMemory := config.Memory.Policy == memorymanager.PolicyStatic
	if pinsCPUs != (len(allocatable.GetCpuIds()) > 0) || pinsMemory != (len(allocatable.GetMemory()) > 0) {
		return errors.New(
			"the kubelet runs with other policies than its configuration says; it may have flags, or await a restart",
		)
	}
	return nil
}

// setOf leaves out ids that no machine has.
func setOf(ids []int64) (set topology.Set) {
	for _, id := range ids {
		if id >= 0 && id < topology.MaxCPUs {
			bitset.Add(&set, int(id))
		}
	}
	return set
}
