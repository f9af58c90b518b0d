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
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/state"
)

// noQuota lifts a CFS quota.
const noQuota = -1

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
				found:            c.GetLinux().GetResources().GetCpu(),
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

// RunPodSandbox admits the whole pod. An error fails the sandbox, which the kubelet shows, and tries again.
func (h *handlers) RunPodSandbox(ctx context.Context, pod *api.PodSandbox) error {
	ctx, cancel := h.limit(ctx)
	defer cancel()
	err := h.admitInTime(ctx, pod)
	if err != nil && mayRunUnpinned(pod, err) {
		h.logger.Error(err, "Letting a pod run in the shared pool", "pod", nameOf(pod))
		return nil
	}
	if err != nil {
		_ = h.StopPodSandbox(ctx, pod) // it never fails
	}
	return err
}

func (h *handlers) admitInTime(ctx context.Context, pod *api.PodSandbox) error {
	h.mu.Lock()
	uid := types.UID(pod.GetUid())
	h.sandboxes[pod.GetId()] = pod
	h.admitting[uid]++
	h.mu.Unlock()
	return inTime(ctx, func() error {
		err := h.admit(ctx, pod)
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.admitting[uid]--; h.admitting[uid] == 0 {
			delete(h.admitting, uid)
		}
		h.Changed()
		return err
	})
}

// CreateContainer sets the container's cpuset, and has its neighbours moved off that first.
func (h *handlers) CreateContainer(ctx context.Context, pod *api.PodSandbox, c *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	ctx, cancel := h.limit(ctx)
	defer cancel()
	if h.missedSandbox(pod) {
		if err := h.admitInTime(ctx, pod); err != nil && !mayRunUnpinned(pod, err) {
			return nil, nil, err
		}
	}
	if err := h.awaitNeighbours(types.UID(pod.GetUid())); err != nil {
		return nil, nil, err
	}
	options, err := h.prepare(ctx, pod, runningContainer(pod, c))
	if err != nil {
		// A pod with nothing of its own does not wait for the ledger. The reconciliation finds its container.
		known := h.node.Snapshot().Pod(types.UID(pod.GetUid()))
		if _, refused := errors.AsType[*berth.Refusal](err); refused || known != nil && (!known.CPUs().IsEmpty() || len(known.Memory()) > 0) {
			_ = h.RemoveContainer(ctx, pod, c) // it never fails
			return nil, nil, err
		}
		h.logger.Error(err, "Starting a container in the shared pool", "pod", nameOf(pod), "container", c.GetName())
		options.CPUs = h.node.SharedCPUs()
		h.Changed()
	}
	if h.movesInRepliesOnly() && options.Exclusive {
		h.doubtReplies()
	}
	adjustment := &api.ContainerAdjustment{}
	confine(adjustment, berth.Move{CPUs: options.CPUs, Mems: options.Mems, Exclusive: options.Exclusive})
	for _, variable := range options.Env {
		adjustment.AddEnv(variable.Key, variable.Value)
	}
	return adjustment, h.pendingUpdates(c.GetId()), nil
}

// missedSandbox reports whether a pod of which nothing runs yet can be admitted, and has not been.
func (h *handlers) missedSandbox(pod *api.PodSandbox) bool {
	uid := types.UID(pod.GetUid())
	known := h.node.Snapshot().Pod(uid)
	return (known == nil || known.IsTrackedOnly() && len(known.Runs()) == 0) && h.config.Specs.Get(uid) != nil
}

// prepare lists the container first, so that no sweep sees it in the ledger and not in the list.
func (h *handlers) prepare(ctx context.Context, pod *api.PodSandbox, c berth.RunningContainer) (options berth.ContainerOptions, err error) {
	h.mu.Lock()
	h.sandboxes[pod.GetId()], h.containers[c.ID] = pod, &container{RunningContainer: c}
	h.mu.Unlock()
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

// UpdateContainer keeps the kubelet's own updates from bringing a pinned container's quota back.
func (h *handlers) UpdateContainer(_ context.Context, pod *api.PodSandbox, c *api.Container, resources *api.LinuxResources) ([]*api.ContainerUpdate, error) {
	known, cpu := h.node.Snapshot().Pod(types.UID(pod.GetUid())), resources.GetCpu()
	if update := h.correctLateMove(runningContainer(pod, c), cpu.GetCpus()); update != nil {
		return []*api.ContainerUpdate{update}, nil
	}
	if known == nil || !keepsOwnCPUs(known, c.GetName(), cpu) {
		return nil, nil
	}
	update := &api.ContainerUpdate{ContainerId: c.GetId()}
	update.SetLinuxCPUQuota(noQuota)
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
	return quota%period == 0 || quota > period && pod.Policy().CPUs == class.ExclusiveAndShared
}

// correctLateMove keeps a move over CRI that a reply has overtaken from undoing that. It returns nil for any other update.
func (h *handlers) correctLateMove(c berth.RunningContainer, cpus string) *api.ContainerUpdate {
	move, differs := h.belongsElsewhere(c, cpus)
	if !differs {
		return nil
	}
	h.node.MoveAgain(c.ID)
	return updateFor(move)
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
	return berth.RunningContainer{Pod: types.UID(pod.GetUid()), Name: c.GetName(), ID: c.GetId()}
}
