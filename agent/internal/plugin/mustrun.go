package plugin

// A container whose creation fails is tried again for ever, and its pod never fails. So no controller replaces the pod.
// That is acceptable for a new pod, and not for one that has been serving, or that the node needs.

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/containerd/nri/pkg/api"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/state"
)

// The kubelet sets these annotations, whatever a manifest says.
const (
	// sourceAnnotation is a sandbox's. It is "api", or for a static pod, "file" or "http".
	sourceAnnotation = "kubernetes.io/config.source"
	// restartsAnnotation is a container's. A creation that has failed does not count as a run.
	restartsAnnotation = "io.kubernetes.container.restartCount"
)

const (
	nodeCritical = "system-node-critical"
	// startError is containerd's reason for a container that has ended without running.
	startError = "StartError"
)

// mustRun reports whether a container is to start even if its pod cannot be placed.
func (p *Plugin) mustRun(pod *api.PodSandbox, c *api.Container) bool {
	if isStatic(pod) || restartsOf(c) > 0 || len(p.containersOf(uidOf(pod))) > 0 {
		return true
	}
	manifest := p.config.Specs.Get(uidOf(pod))
	return manifest != nil && (manifest.Spec.PriorityClassName == nodeCritical || hasRun(manifest))
}

func restartsOf(c *api.Container) int {
	restarts, _ := strconv.Atoi(c.GetAnnotations()[restartsAnnotation]) // only a kubelet sets it
	return restarts
}

func isStatic(pod *api.PodSandbox) bool {
	return cmp.Or(pod.GetAnnotations()[sourceAnnotation], "api") != "api"
}

// mustStart reports whether a container is to start even if a setting of the kernel does not hold for it.
// It cannot go by the count of restarts, since the kubelet counts a start that has failed.
func (p *Plugin) mustStart(pod *api.PodSandbox, c *api.Container) bool {
	manifest := p.config.Specs.Get(uidOf(pod))
	if isStatic(pod) || manifest == nil || manifest.Spec.PriorityClassName == nodeCritical {
		return true
	}
	statuses := slices.Concat(manifest.Status.InitContainerStatuses, manifest.Status.ContainerStatuses)
	return slices.ContainsFunc(statuses, func(status v1.ContainerStatus) bool {
		return status.Name == c.GetName() && (showsRun(status.State) || showsRun(status.LastTerminationState))
	})
}

func showsRun(state v1.ContainerState) bool {
	return state.Running != nil || state.Terminated != nil && state.Terminated.Reason != startError
}

func hasRun(manifest *v1.Pod) bool {
	statuses := slices.Concat(manifest.Status.InitContainerStatuses, manifest.Status.ContainerStatuses)
	return slices.ContainsFunc(statuses, func(c v1.ContainerStatus) bool {
		return c.ContainerID != "" || c.RestartCount > 0 || c.LastTerminationState.Terminated != nil
	})
}

// isGuaranteed goes by the cgroup, and so needs no manifest.
func isGuaranteed(pod *api.PodSandbox) bool {
	parent := pod.GetLinux().GetCgroupParent()
	return !strings.Contains(parent, "burstable") && !strings.Contains(parent, "besteffort")
}

// needsAdmission reports whether a pod has lost anything by an admission that has failed with the given error.
func needsAdmission(pod *api.PodSandbox, err error) bool {
	refusal, refused := errors.AsType[*berth.Refusal](err)
	return isGuaranteed(pod) || refused && refusal.Reason == state.InvalidClass
}

// optionsFromSnapshot places a container without the ledger's write lock, which a disk that hangs can hold.
func (p *Plugin) optionsFromSnapshot(c berth.RunningContainer) berth.ContainerOptions {
	if p.node.Snapshot().Accepts(c.Pod) != nil {
		c.Pod = "" // what it holds may be freed at any moment
	}
	return p.node.CurrentOptions(c.Pod, c.Name)
}
