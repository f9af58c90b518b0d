package planner

import (
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// PlaceOption says more about where a pod may go than its manifest does. It is kept with the pod,
// and is ignored for one that is already admitted.
type PlaceOption struct{ apply func(*ledger.Pod) error }

// Near aligns containers with devices that Berth does not give out, as if it did: under the topology policy.
func Near(devices ...topology.OutsideDevice) PlaceOption {
	return PlaceOption{func(pod *ledger.Pod) error { return addOutside(pod, devices, false) }}
}

// NearClaims puts containers near the devices of their ResourceClaims, which dra.Locate finds. That is a preference
// under any topology policy, and refuses no pod. With Config.AlignClaims, and for a class that sets a strict
// policy, it is the same as [Near].
func NearClaims(devices ...topology.OutsideDevice) PlaceOption {
	return PlaceOption{func(pod *ledger.Pod) error { return addOutside(pod, devices, true) }}
}

// addOutside keeps a claim's device even if its place is unknown, so that the pod is shown with it.
func addOutside(pod *ledger.Pod, devices []topology.OutsideDevice, preferred bool) error {
	for _, given := range devices {
		c := pod.Container(given.Container)
		if c == nil {
			return fmt.Errorf("outside device %q is for container %q, which the pod lacks", given.Name, given.Container)
		}
		device := ledger.NewOutsideDevice(given)
		device.Preferred = preferred || device.Uncertain
		if device.IsLocated() || device.Claim != "" {
			c.Outside = append(c.Outside, device)
		}
	}
	return nil
}

// OnNode keeps all that the pod holds on one NUMA node, under any policy, or has it refused.
func OnNode(id int) PlaceOption {
	return PlaceOption{func(pod *ledger.Pod) error {
		if id < 0 || id >= topology.MaxNodes {
			return fmt.Errorf("the selected NUMA node %d is outside 0 to %d", id, topology.MaxNodes-1)
		}
		pod.Within = topology.NewSet(id)
		return nil
	}}
}

// NewRequest returns a manifest and its options in the ledger's terms, as [View.FitRequest] takes them.
func NewRequest(pod *v1.Pod, options ...PlaceOption) (*state.Pod, error) {
	request, err := ledger.NewPod(pod)
	if err != nil {
		return nil, err
	}
	for _, option := range options {
		if option.apply == nil {
			continue
		}
		if err := option.apply(request); err != nil {
			return nil, fmt.Errorf("%w %v: %w", ledger.ErrInvalidPod, request, err)
		}
	}
	return request, nil
}
