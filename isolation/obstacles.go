package isolation

// Some pods cannot have partitions, even on a kernel that has them.

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
)

// emptyGrace is how long a runtime may take to put a container in its cgroup, or a host to learn that it has ended.
const emptyGrace = 30 * time.Second

var (
	errMixedCPUs      = errors.New("a container that runs on shared CPUs too cannot be a partition")
	errOwnPool        = errors.New("the containers of a pod with pod-level resources share its CPUs, and cannot be partitions")
	errPartlyIsolated = errors.New("only some of a container's CPUs are in isolcpus, and a partition would stop load balancing on the others")
	errNoCgroup       = errors.New("the container has no cgroup of its own on the node, as under gVisor or Kata")
)

func (r *round) makesPartitions(pod *pinnedPod) bool {
	return pod.wantsPartitions && r.obstacleOf(pod) == nil && r.support[Isolation]() == nil
}

func (r *round) obstacleOf(pod *pinnedPod) error {
	isPartlyIsolated := func(c pinnedContainer) bool {
		return c.runsOn.Intersects(r.isolated) && !c.runsOn.Within(r.isolated)
	}
	if pod.sharing == nil && pod.isolation != class.Unbalanced && slices.ContainsFunc(pod.containers, isPartlyIsolated) {
		return errPartlyIsolated
	}
	return pod.sharing
}

// reportNoPartitions says once for the whole node that its kernel cannot give the default.
func (r *round) reportNoPartitions() {
	isReported := false
	for i := range r.goal.pods {
		pod := &r.goal.pods[i]
		if !pod.wantsPartitions {
			continue
		}
		unsupported, obstacle := r.support[Isolation](), r.obstacleOf(pod)
		switch {
		case unsupported != nil && pod.isolation != "":
			r.fail(Isolation, pod, "", unsupported)
		case unsupported != nil && !isReported:
			isReported = true
			r.status.Failures = append(r.status.Failures, Failure{Field: Isolation, Err: unsupported, isDefault: true})
		case unsupported == nil && obstacle != nil && !errors.Is(obstacle, errMixedCPUs): // which its class has asked for
			r.failForGood(pod, "", obstacle)
		}
	}
}

// findContainersElsewhere returns and reports those that do not run in their own cgroups.
// A partition there would take their CPUs from the sandbox that really runs them.
func (r *round) findContainersElsewhere(ctx context.Context, starts []start) (elsewhere []berth.RunningContainer) {
	emptySince := map[berth.RunningContainer]time.Time{}
	for _, c := range r.goal.runningContainers() {
		pod, _ := r.goal.find(c)
		if !r.makesPartitions(pod) || pod.isUnverified && !isStarting(starts, c) {
			continue
		}
		record, isRecorded := r.locate(c)
		switch {
		case isRecorded && (!record.IsCreated || !r.isEmpty(ctx, record.Cgroup)):
			continue
		case record.Cgroup != "" && r.isPopulated(ctx, record.Cgroup):
			continue
		}
		since, isKnown := r.memory.emptySince[c]
		if isStarting(starts, c) && (!r.config.CreatesCgroups || record.Cgroup == "") {
			since = time.Time{} // the runtime has done all that it will
		} else if !isKnown {
			since = time.Now()
		}
		emptySince[c] = since
		if time.Since(since) >= emptyGrace {
			elsewhere = append(elsewhere, c)
			r.failForGood(pod, c.ID, errNoCgroup)
		}
	}
	r.memory.emptySince = emptySince
	return elsewhere
}

// failForGood is only a warning about the default. If the pod's class names a partition, it keeps the container from starting.
func (r *round) failForGood(pod *pinnedPod, containerID string, err error) {
	if pod.isolation == "" {
		err = lastingError{err}
	}
	r.fail(Isolation, pod, containerID, err)
}
