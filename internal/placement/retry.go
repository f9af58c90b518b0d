package placement

import (
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/state"
)

// maxNamedPods keeps a refusal short enough for an event.
const maxNamedPods = 8

// missingPlugin refuses a pod that asks for a resource whose plugin is away.
func missingPlugin(usage state.Usage, request *state.Pod) *state.Refusal {
	for _, c := range request.Containers {
		for _, devices := range c.Demand.Devices {
			if pool, offered := usage.Pool(devices.Resource); offered && !pool.Connected() {
				return &state.Refusal{
					Reason: state.UnexpectedAdmissionError, Pod: request.String(), Container: c.Name, Retryable: true,
					Shortfall: state.Shortfall{Resource: devices.Resource, Requested: devices.Quantity},
					Detail:    "the device plugin is not connected",
				}
			}
		}
	}
	return nil
}

// blamePassingPods makes a refusal retryable if the pod would fit without the pods that are
// terminating or being admitted, and names those whose place it would take.
func (p *Planner) blamePassingPods(refusal *state.Refusal, s *state.Snapshot, request *state.Pod) {
	passing, usage := s.Passing(), s.Usage()
	if len(passing) == 0 {
		return
	}
	for _, pod := range passing {
		usage = usage.Without(pod)
	}
	planned := p.fits(usage, request)
	if planned == nil {
		return
	}
	if rivals := slices.DeleteFunc(slices.Clone(passing), func(pod *state.Pod) bool { return !competes(s, planned, pod) }); len(rivals) > 0 {
		passing = rivals
	}
	var names []string
	for _, pod := range passing[:min(len(passing), maxNamedPods)] {
		names = append(names, fmt.Sprintf("%v (%v)", pod, pod.Phase()))
	}
	if more := len(passing) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	refusal.Retryable = true
	refusal.Detail += "; it would fit without " + strings.Join(names, ", ")
}

// competes reports whether another pod holds something on which the plan draws.
func competes(s *state.Snapshot, planned, other *state.Pod) bool {
	return planned.CPUs().Intersects(other.CPUs()) ||
		slices.ContainsFunc(planned.Memory(), func(b state.Block) bool { return hasMemoryOn(other, b.Nodes.Intersects) }) ||
		slices.ContainsFunc(s.Usage().Devices, func(pool state.DevicePool) bool {
			return pool.Positions(planned.Devices(pool.Resource)).Intersects(pool.Positions(other.Devices(pool.Resource)))
		})
}
