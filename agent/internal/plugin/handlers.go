package plugin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"golang.org/x/sync/semaphore"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/cgroups"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
)

// handlers answers the requests of one connection.
type handlers struct {
	*Plugin
	stub   stub.Stub
	traits runtimeTraits
}

// limit leaves a quarter of the request's time for the reply.
func (h *handlers) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	timeout := h.stub.RequestTimeout()
	if deadline, has := ctx.Deadline(); has {
		timeout = min(timeout, time.Until(deadline))
	}
	return context.WithTimeout(klog.NewContext(ctx, h.logger), timeout*3/4)
}

// inTime is for what may write to the disk. That cannot be cut short, and so is not waited for.
func inTime(ctx context.Context, do func() error) error {
	result := make(chan error, 1)
	go func() { result <- do() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return errors.New("the node is taking too long")
	}
}

// Synchronize replaces all that the plugin knew of the runtime. What started meanwhile goes to the shared
// pool at once, and the reconciliation pins it.
func (h *handlers) Synchronize(ctx context.Context, pods []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	ctx, cancel := h.limit(ctx)
	defer cancel()
	sandboxes, running := map[string]*api.PodSandbox{}, map[string]*container{}
	for _, pod := range pods {
		sandboxes[pod.GetId()] = pod
	}
	for _, c := range containers {
		if pod := sandboxes[c.GetPodSandboxId()]; pod != nil && c.GetState() != api.ContainerState_CONTAINER_STOPPED {
			running[c.GetId()] = &container{
				RunningContainer: runningContainer(pod, c),
				started:          c.GetState() != api.ContainerState_CONTAINER_CREATED,
				restarts:         restartsOf(c),
				size:             sizeOf(c.GetLinux().GetResources()),
				found:            c.GetLinux().GetResources().GetCpu(),
				cgroupsPath:      c.GetLinux().GetCgroupsPath(),
				isUntouched:      c.GetLinux().GetCgroupsPath() != "",
			}
		}
	}
	ids := slices.Collect(maps.Keys(running))
	h.mu.Lock()
	h.sandboxes, h.containers, h.synced = sandboxes, running, true
	h.mu.Unlock()
	h.connection.Store(&connection{runtimeTraits: h.traits, stub: h.stub, unasked: semaphore.NewWeighted(1)})
	h.logger.Info("Connected to the container runtime", "sandboxes", len(pods), "containers", len(ids))
	defer h.Changed()
	h.node.MoveAgain(ids...) // a reply may have been lost with the last connection
	if err := inTime(ctx, func() error { return h.sweep(ctx) }); err != nil {
		h.logger.Error(err, "Cannot take in the runtime's containers yet")
	}
	return h.pendingUpdates(""), nil
}

// RunPodSandbox admits the whole pod, so that its neighbours can move early.
//
// It never fails. Several releases of containerd leave a sandbox running that a plugin has failed, and then cannot
// start again (containerd#13355). CreateContainer tries the admission again, and can refuse.
func (h *handlers) RunPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	ctx, cancel := h.limit(ctx)
	defer cancel()
	if err := h.admitInTime(ctx, pod); err != nil {
		h.logger.Info("Cannot admit a pod at its sandbox", "pod", nameOf(pod), "cause", err)
	}
	return nil
}

// CreateContainer sets the container's cpuset, and has its neighbours moved off that first.
// An error fails the creation, which the kubelet shows, and tries again.
func (h *handlers) CreateContainer(
	ctx context.Context,
	pod *api.PodSandbox,
	c *api.Container,
) (_ *api.ContainerAdjustment, _ []*api.ContainerUpdate, err error) {
	ctx, cancel := h.limit(ctx)
	defer cancel()
	defer func() { h.noteCreation(uidOf(pod), err) }()
	mustRun := h.mustRun(pod, c)
	if h.awaitsAdmission(pod) {
		if err := h.admitInTime(ctx, pod); err != nil && !mustRun && needsAdmission(pod, err) {
			return nil, nil, err
		}
	}
	created := container{
		RunningContainer: runningContainer(pod, c),
		restarts:         restartsOf(c),
		cgroupsPath:      c.GetLinux().GetCgroupsPath(),
		size:             sizeOf(c.GetLinux().GetResources()),
	}
	h.followRestart(ctx, created)
	if err := h.awaitNeighbours(uidOf(pod)); err != nil {
		return nil, nil, err
	}
	options, err := h.prepare(ctx, pod, created)
	if err != nil && !mustRun && (isRefusal(err) || h.holdsAnything(pod)) {
		_ = h.RemoveContainer(ctx, pod, c) // it never fails
		return nil, nil, err
	}
	if err != nil {
		h.logger.Error(err, "Starting a container that the ledger has yet to record", "pod", nameOf(pod), "container", c.GetName())
		options = h.optionsFromSnapshot(created.RunningContainer)
		h.Changed() // the reconciliation finds the container
	}
	if h.movesInRepliesOnly() && options.Exclusive {
		h.doubtReplies()
	}
	h.liftPodQuotaInTime(ctx, pod)
	adjustment := &api.ContainerAdjustment{}
	h.confine(adjustment, berth.Move{CPUs: options.CPUs, Mems: options.Mems, Exclusive: options.Exclusive})
	for _, variable := range options.Env {
		adjustment.AddEnv(variable.Key, variable.Value)
	}
	return adjustment, h.pendingUpdates(c.GetId()), nil
}

// awaitsAdmission reports whether a pod can be admitted, and has not been.
func (h *handlers) awaitsAdmission(pod *api.PodSandbox) bool {
	known := h.node.Snapshot().Pod(uidOf(pod))
	return (known == nil || known.IsTrackedOnly()) && h.config.Specs.Get(uidOf(pod)) != nil
}

func (h *handlers) holdsAnything(pod *api.PodSandbox) bool {
	known := h.node.Snapshot().Pod(uidOf(pod))
	return known != nil && !known.HoldsNothing()
}

// prepare records a new container in the plugin, and then in the ledger. If that fails, a sweep finds the container.
func (h *handlers) prepare(ctx context.Context, pod *api.PodSandbox, c container) (options berth.ContainerOptions, err error) {
	c.preparing = true
	h.mu.Lock()
	h.sandboxes[pod.GetId()] = pod
	h.containers[c.ID] = &c
	h.mu.Unlock()
	defer func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		c.preparing = false
	}()
	if err = inTime(ctx, func() error { return h.node.Track(ctx, c.Pod, nameOf(pod)) }); err == nil {
		options, err = h.node.PrepareUndeclared(ctx, c.Pod, c.Name)
	}
	if err == nil {
		err = h.node.ContainerStarted(ctx, c.Pod, c.Name, c.ID)
	}
	return options, err
}

// PostStartContainer lets moves of the container count from now on.
func (h *handlers) PostStartContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if known := h.containers[c.GetId()]; known != nil {
		known.started = true
	}
	return nil
}

// UpdateContainer fails a resize for which the pod's place has no room. The kubelet shows that, and tries again.
// It also keeps the kubelet's own updates from bringing a pinned container's quotas back.
func (h *handlers) UpdateContainer(
	ctx context.Context,
	pod *api.PodSandbox,
	c *api.Container,
	resources *api.LinuxResources,
) ([]*api.ContainerUpdate, error) {
	ctx, cancel := h.limit(ctx)
	defer cancel()
	defer h.liftPodQuotaInTime(ctx, pod) // the kubelet has just set it, if this is a resize
	updated := container{RunningContainer: runningContainer(pod, c), size: sizeOf(resources)}
	if err := h.makeRoomFor(ctx, updated); err != nil {
		return nil, err
	}
	h.noteUpdate(updated)
	cpu := resources.GetCpu()
	if update := h.correctLateMove(updated.RunningContainer, cpu.GetCpus()); update != nil {
		return []*api.ContainerUpdate{update}, nil
	}
	known := h.node.Snapshot().Pod(uidOf(pod))
	if known == nil || !keepsOwnCPUs(known, c.GetName(), cpu) {
		return nil, nil
	}
	update := &api.ContainerUpdate{ContainerId: c.GetId()}
	update.SetLinuxCPUQuota(cgroups.NoQuota)
	return []*api.ContainerUpdate{update}, nil
}

// keepsOwnCPUs is false for a quota that has the container on its way to the shared pool.
func keepsOwnCPUs(pod *state.Pod, name string, cpu *api.LinuxCPU) bool {
	c := pod.Container(name)
	quota := cpu.GetQuota().GetValue()
	period := int64(cpu.GetPeriod().GetValue())
	if c == nil || c.CPUs.IsEmpty() || period == 0 {
		return false
	}
	return quota%period == 0 || quota > period && placement.MixesCPUs(pod)
}

// correctLateMove keeps a move over CRI that a reply has overtaken from undoing that. It returns nil for any other update.
func (h *handlers) correctLateMove(c berth.RunningContainer, cpus string) *api.ContainerUpdate {
	move, differs := h.belongsElsewhere(c, cpus)
	if !differs {
		return nil
	}
	h.node.MoveAgain(c.ID)
	return h.updateFor(move)
}

// StopContainer leaves the ledger to the reconciliation if it can, as do the other events of an end.
func (h *handlers) StopContainer(ctx context.Context, pod *api.PodSandbox, c *api.Container) ([]*api.ContainerUpdate, error) {
	err := h.RemoveContainer(ctx, pod, c)
	if !h.movesInRepliesOnly() {
		return nil, err
	}
	// This may be the last reply for a long time, so what the stop frees goes into it.
	ctx, cancel := h.limit(ctx)
	defer cancel()
	_ = inTime(ctx, func() error { return h.sweep(ctx) }) // the reconciliation tries again
	return h.pendingUpdates(c.GetId()), err
}

// RemoveContainer is the only word of a container that never started.
func (h *handlers) RemoveContainer(_ context.Context, _ *api.PodSandbox, c *api.Container) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.containers, c.GetId())
	h.Changed()
	return nil
}

// StopPodSandbox does not mean that the pod is gone: the kubelet may make it another.
func (h *handlers) StopPodSandbox(_ context.Context, pod *api.PodSandbox) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sandboxes, pod.GetId())
	h.Changed()
	return nil
}

// RemovePodSandbox is for a sandbox that had stopped before the plugin connected.
func (h *handlers) RemovePodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	return h.StopPodSandbox(ctx, pod)
}

func runningContainer(pod *api.PodSandbox, c *api.Container) berth.RunningContainer {
	return berth.RunningContainer{Pod: uidOf(pod), Name: c.GetName(), ID: c.GetId()}
}
