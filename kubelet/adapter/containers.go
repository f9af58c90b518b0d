package adapter

import (
	"context"
	"errors"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	kubecontainer "k8s.io/kubernetes/pkg/kubelet/container"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
)

type containerKey struct {
	pod  types.UID
	name string
}

func isEphemeral(pod *v1.Pod, container *v1.Container) bool {
	return slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c v1.EphemeralContainer) bool { return c.Name == container.Name })
}

func (m *core) prepare(ctx context.Context, pod *v1.Pod, container *v1.Container) (berth.ContainerOptions, error) {
	if err := m.readmit(ctx, pod); err != nil {
		return berth.ContainerOptions{}, err
	}
	if isEphemeral(pod, container) {
		return m.node.PrepareUndeclared(ctx, pod.UID, container.Name)
	}
	options, err := m.node.PrepareContainer(ctx, pod.UID, container.Name)
	if refusal, ok := errors.AsType[*berth.Refusal](err); ok && refusal.Reason == ledger.ClaimsNotReady && m.lacksClaims(pod, container) {
		// The kubelet prepares claims only for a new sandbox, and damage has lost their record since.
		if err = m.node.PrepareClaims(ctx, pod); err == nil {
			options, err = m.node.PrepareContainer(ctx, pod.UID, container.Name)
		}
	}
	if refusal, ok := errors.AsType[*berth.Refusal](err); ok && refusal.Reason == ledger.DevicesNotReady && !refusal.Retryable {
		m.failPod(ctx, pod, refusal)
	}
	if len(options.Unmoved) > 0 {
		m.options.Recorder.Eventf(pod, v1.EventTypeWarning, "NeighboursNotMoved",
			"Container %s starts while %d other containers may still be on its CPUs", container.Name, len(options.Unmoved))
	}
	return options, err
}

func (m *core) lacksClaims(pod *v1.Pod, container *v1.Container) bool {
	s := m.node.Snapshot()
	known := s.Pod(pod.UID)
	return known != nil && slices.ContainsFunc(known.Container(container.Name).Claims, func(ref ledger.ClaimRef) bool { return s.ClaimFor(pod.UID, ref) == nil })
}

// GetResources prepares a container, and returns what it needs for its devices.
func (m *core) GetResources(ctx context.Context, pod *v1.Pod, container *v1.Container) (*kubecontainer.RunContainerOptions, error) {
	options, err := m.prepare(ctx, pod, container)
	if err != nil {
		return nil, err
	}
	m.mu.Lock()
	m.prepared[containerKey{pod.UID, container.Name}] = options
	m.mu.Unlock()

	run := &kubecontainer.RunContainerOptions{}
	for _, env := range options.Env {
		run.Envs = append(run.Envs, kubecontainer.EnvVar{Name: env.Key, Value: env.Value})
	}
	for _, mount := range options.Mounts {
		run.Mounts = append(run.Mounts, kubecontainer.Mount{Name: mount.ContainerPath, ContainerPath: mount.ContainerPath, HostPath: mount.HostPath, ReadOnly: mount.ReadOnly})
	}
	for _, node := range options.DeviceNodes {
		run.Devices = append(run.Devices, kubecontainer.DeviceInfo{PathOnHost: node.HostPath, PathInContainer: node.ContainerPath, Permissions: node.Permissions})
	}
	for _, annotation := range options.Annotations {
		run.Annotations = append(run.Annotations, kubecontainer.Annotation{Name: annotation.Key, Value: annotation.Value})
	}
	for _, name := range options.CDIDevices {
		run.CDIDevices = append(run.CDIDevices, kubecontainer.CDIDevice{Name: name})
	}
	return run, nil
}

// hooks gets no context from the kubelet. Each call has Berth's own deadlines.
type hooks struct{ *core }

func contextOf(logger klog.Logger) context.Context {
	return klog.NewContext(context.Background(), logger)
}

// InternalContainerLifecycle returns the hooks around a container's start and end.
func (m *core) InternalContainerLifecycle(klog.Logger) cm.InternalContainerLifecycle {
	return hooks{m}
}

// PreCreateContainer has the container start with its cpuset already set.
func (h hooks) PreCreateContainer(logger klog.Logger, pod *v1.Pod, container *v1.Container, config *runtimeapi.ContainerConfig) (err error) {
	key := containerKey{pod.UID, container.Name}
	h.mu.Lock()
	options, prepared := h.prepared[key]
	delete(h.prepared, key)
	h.mu.Unlock()
	if !prepared {
		if options, err = h.prepare(contextOf(logger), pod, container); err != nil {
			return err
		}
	}
	if resources := config.GetLinux().GetResources(); resources != nil {
		resources.CpusetCpus, resources.CpusetMems = options.CPUs.String(), options.Mems.String()
	}
	return nil
}

// PreStartContainer fails for a pod that has been freed since, whose CPUs may be another's by now.
// It also fails while a setting of the kernel that the pod's class asks for does not hold.
func (h hooks) PreStartContainer(logger klog.Logger, pod *v1.Pod, container *v1.Container, id string) error {
	ctx := contextOf(logger)
	if err := h.node.ContainerStarted(ctx, pod.UID, container.Name, id); err != nil {
		return err
	}
	err := h.isolation.BeforeStart(ctx, h.node, berth.RunningContainer{Pod: pod.UID, Name: container.Name, ID: id})
	if err == nil {
		return nil
	}
	// The kubelet would leave it in the runtime, where a sweep could not tell it from one that is about to start.
	return errors.Join(err, h.kubelet.Load().runtime.RemoveContainer(ctx, id), h.node.ContainerStopped(ctx, id))
}

// PostStopContainer never fails, which would block the container's removal. A sweep makes up for it.
func (h hooks) PostStopContainer(logger klog.Logger, id string) error {
	if err := h.node.ContainerStopped(contextOf(logger), id); err != nil {
		logger.Error(err, "Cannot note a container's end", "containerID", id)
	}
	return nil
}

// UnprepareDynamicResources is the kubelet's only word that a pod has ended. It comes for pods without
// claims too, once their containers have stopped, and frees all that the pod holds.
func (m *core) UnprepareDynamicResources(ctx context.Context, pod *v1.Pod) error {
	m.mu.Lock()
	maps.DeleteFunc(m.prepared, func(key containerKey, _ berth.ContainerOptions) bool { return key.pod == pod.UID })
	m.mu.Unlock()
	if err := m.node.Release(ctx, pod.UID); err != nil {
		return err
	}
	if lingering := m.node.Snapshot().Pod(pod.UID); lingering != nil {
		for _, run := range lingering.Runs() {
			if err := m.node.AbandonStart(ctx, pod.UID, run.Name); err != nil {
				return err
			}
		}
		m.sweep(ctx)
	}
	return m.node.UnprepareClaims(ctx, pod.UID)
}
