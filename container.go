package berth

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/binding"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
)

// RunningContainer is one instance of a pod's container. It has these fields:
//
//	Pod  types.UID
//	Name string // as in the manifest
//	ID   string // the runtime's, which is never empty, and which no other running container has
type RunningContainer = ledger.RunningContainer

// ContainerOptions is what to give the runtime when a container is created.
type ContainerOptions struct {
	// CPUs is the cpuset: the container's own, its pod's pool, or the shared pool as it is now; or what its
	// class makes of those. It is empty, for no limit, under the CPU policy none.
	CPUs cpuset.CPUSet
	// Exclusive is set if it has CPUs on which no other container runs, so that it needs no CFS quota.
	// Those are all of CPUs, except under class.ExclusiveAndShared, where a variable in Env names them.
	Exclusive bool
	// Mems are the memory nodes. Empty means any.
	Mems cpuset.CPUSet
	// DeviceAccess merges the plugins' replies. Where two set the same name or path, the resource
	// whose name sorts first wins. The CDI devices of the container's claims follow the plugins'.
	state.DeviceAccess
	// Unmoved are the neighbours that may still be on its CPUs, since Config.MoveTimeout ran out.
	// One has no ID if it has yet to start, or if no sweep has listed it since Open. An empty one stands for
	// all the containers of a Host that has not answered yet. The container can start all the same, and the node
	// goes on trying to move them.
	Unmoved []RunningContainer
}

// PrepareContainer returns a container's options, and makes the plugin calls that are due before it
// starts. It gets its devices now if their plugin has come since the admission. With a Runtime, it waits
// for the neighbours to leave the container's CPUs. From now on the container counts as running: until
// ContainerStopped or AbandonStart, or until a sweep after the grace does not find it.
//
// The error is a [*Refusal] if the pod is terminating, or, retryable, if a plugin or a claim is
// needed and is not ready. After a reboot a plugin is not until it lists the devices as healthy.
func (n *Node) PrepareContainer(ctx context.Context, pod types.UID, container string) (ContainerOptions, error) {
	if s := n.Snapshot(); s.Accepts(pod) == nil && s.Pod(pod).Container(container) == nil {
		return ContainerOptions{}, undeclared(s.Pod(pod), container)
	}
	return n.PrepareUndeclared(ctx, pod, container)
}

func undeclared(pod *ledger.Pod, container string) error {
	return fmt.Errorf("container %q of pod %v: %w", container, pod, ErrNotFound)
}

// PrepareUndeclared is PrepareContainer for a name that the admitted manifest may lack: that of an ephemeral
// container, or any of a tracked pod. Such a container runs in the shared pool.
func (n *Node) PrepareUndeclared(ctx context.Context, pod types.UID, container string) (options ContainerOptions, err error) {
	start, err := n.tracker.BeginStart(ctx, pod, container)
	if err != nil {
		return ContainerOptions{}, err
	}
	var late binding.Start
	claimed, err := n.readyClaims(ctx, pod, container)
	if err == nil {
		late, err = n.binder.Prepare(ctx, pod, container)
	}
	if err == nil {
		err = n.addInitMemory(ctx, pod, container)
	}
	if err == nil {
		unmoved := n.clearCPUs(ctx, pod, container)
		err = n.tracker.ConfirmStart(ctx, start, func(s *ledger.Snapshot) (ledger.Limits, error) {
			limits, ok := placement.LimitsOf(s, s.Pod(pod), container)
			if !ok {
				return limits, emptySharedPool(s, s.Pod(pod), container)
			}
			options = n.optionsOf(s.Pod(pod), container, limits)
			options.Unmoved = unmoved
			return limits, n.binder.Confirm(s, late)
		})
	}
	if err != nil {
		n.binder.TakeBack(ctx, late)
		n.tracker.CancelStart(ctx, start)
		return ContainerOptions{}, err
	}
	for _, device := range claimed {
		if !slices.Contains(options.CDIDevices, device) {
			options.CDIDevices = append(options.CDIDevices, device)
		}
	}
	return options, nil
}

// CurrentOptions returns a container's options as they are now, with the shared pool for a pod that is not admitted.
// It never waits and records nothing, so it is no substitute for PrepareContainer. It leaves out claims.
func (n *Node) CurrentOptions(pod types.UID, container string) ContainerOptions {
	s := n.Snapshot()
	known := s.Pod(pod)
	if known == nil || known.Phase() == ledger.Admitting {
		known = &ledger.Pod{}
	}
	limits, hasCPUs := placement.LimitsOf(s, known, container)
	if !hasCPUs {
		limits.CPUs = s.Allocatable().Online.Minus(s.Usage().CPUs) // only the reserved ones are left
	}
	return n.optionsOf(known, container, limits)
}

// addInitMemory is for an init container that runs again. If there is no room or the disk is full, it runs
// unpinned, as it would under a kubelet.
func (n *Node) addInitMemory(ctx context.Context, uid types.UID, container string) error {
	pod := n.Snapshot().Pod(uid) // held by the start
	if !placement.LacksInitMemory(pod, container) {
		return nil
	}
	pod, err := n.committer.ChangePod(ctx, pod, func(v placement.View) (*ledger.Pod, error) {
		return v.AddInitMemory(v.Snapshot().Pod(uid), container), nil
	})
	if err != nil || placement.LacksInitMemory(pod, container) {
		klog.FromContext(ctx).Info("Starting an init container without pinned memory",
			"podUID", uid, "container", container, "err", err)
	}
	return n.interruption(ctx)
}

// AbandonStart says that a prepared container will not be started after all.
func (n *Node) AbandonStart(ctx context.Context, pod types.UID, container string) error {
	return n.tracker.AbandonStart(ctx, pod, container)
}

// ContainerStarted gives a prepared container its id. Call it before ContainerStopped for that id:
// afterwards, it stands for a new run under the same id.
func (n *Node) ContainerStarted(ctx context.Context, pod types.UID, container, id string) error {
	return n.tracker.ContainerStarted(ctx, RunningContainer{Pod: pod, Name: container, ID: id})
}

// ContainerStopped says that a container has exited. Its pod keeps its holdings for the next
// instance, unless the pod is gone and this was its last. An unknown id is no error.
func (n *Node) ContainerStopped(ctx context.Context, id string) error {
	return n.tracker.ContainerStopped(ctx, id)
}

// clearCPUs waits for the neighbours to leave the container's CPUs, and returns those that have not in time.
func (n *Node) clearCPUs(ctx context.Context, pod types.UID, container string) []RunningContainer {
	if n.enforcer == nil || n.config.MoveTimeout < 0 || n.Snapshot().Pod(pod).CPUs().IsEmpty() {
		return nil
	}
	ctx, cancel := n.untilClosed(ctx)
	defer cancel()
	wait, endWait := context.WithTimeout(ctx, n.config.MoveTimeout)
	defer endWait()
	knowsAll := n.learnContainers(wait)
	unmoved := n.enforcer.Clear(wait, pod, container)
	if !knowsAll {
		unmoved = append(unmoved, RunningContainer{})
	}
	if len(unmoved) > 0 && ctx.Err() == nil {
		klog.FromContext(ctx).Error(nil, "Starting a container before its neighbours have left its CPUs",
			"podUID", pod, "container", container, "neighbours", unmoved)
	}
	return unmoved
}

// emptySharedPool refuses a start, since to a runtime an empty cpuset means all CPUs, and so other pods' too.
func emptySharedPool(s *ledger.Snapshot, pod *ledger.Pod, container string) *Refusal {
	return &Refusal{
		Reason:    ledger.EmptySharedPool,
		Pod:       pod.String(),
		Container: container,
		Class:     pod.ClassName(),
		Detail:    "every CPU is reserved or has an owner",
		Retryable: slices.ContainsFunc(s.Passing(), func(p *ledger.Pod) bool { return !p.CPUs().IsEmpty() }),
	}
}

func (n *Node) optionsOf(pod *ledger.Pod, container string, limits ledger.Limits) ContainerOptions {
	c := cmp.Or(pod.Container(container), &ledger.Container{})
	access := c.Access()
	if placement.MixesCPUs(pod) {
		isOurs := func(v ledger.KeyValue) bool { return v.Key == class.ExclusiveCPUsVariable }
		access.Env = slices.DeleteFunc(access.Env, isOurs)
		own := c.CPUs.Intersect(limits.CPUs)
		access.Env = append(access.Env, ledger.KeyValue{Key: class.ExclusiveCPUsVariable, Value: own.String()})
	}
	return ContainerOptions{
		CPUs:         n.cpusets.convert(limits.CPUs),
		Exclusive:    placement.IsExclusive(pod, container),
		Mems:         limits.Mems.CPUSet(),
		DeviceAccess: access,
	}
}
