package plugin

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/containerd/nri/pkg/api"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// sourceAnnotation is how the kubelet says where a pod came from: "api", or for a static pod, "file" or "http".
const sourceAnnotation = "kubernetes.io/config.source"

// longestSpecWait is how long the API server may be behind the kubelet before a pod starts unpinned.
const longestSpecWait = 5 * time.Second

func nameOf(pod *api.PodSandbox) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.GetNamespace(), Name: pod.GetName()}
}

func isStatic(pod *api.PodSandbox) bool {
	source := pod.GetAnnotations()[sourceAnnotation]
	return source != "" && source != "api"
}

// isGuaranteed goes by the cgroup, and so needs no manifest.
func isGuaranteed(pod *api.PodSandbox) bool {
	parent := pod.GetLinux().GetCgroupParent()
	return !strings.Contains(parent, "burstable") && !strings.Contains(parent, "besteffort")
}

// mayRunUnpinned is true where a refusal would be pointless, or could keep the node from coming up.
func mayRunUnpinned(pod *api.PodSandbox, err error) bool {
	refusal, refused := errors.AsType[*berth.Refusal](err)
	hasWrongClass := refused && refusal.Reason == state.InvalidClass
	return isStatic(pod) || !isGuaranteed(pod) && !hasWrongClass
}

func (p *Plugin) hasClasses() bool { return len(p.node.Config().Classes.Classes) > 0 }

// admit lets a pod go ahead whose manifest is not to be had: the way to the API server may lead through it.
func (p *Plugin) admit(ctx context.Context, pod *api.PodSandbox) error {
	uid := types.UID(pod.GetUid())
	if known := p.node.Snapshot().Pod(uid); known != nil && !known.IsTrackedOnly() {
		return p.node.Track(ctx, uid, nameOf(pod)) // a further sandbox, as after a reboot
	}
	manifest := p.config.Specs.Get(uid)
	namesClass := p.hasClasses() && pod.GetAnnotations()[class.Annotation] != ""
	if manifest == nil && (isGuaranteed(pod) || namesClass) {
		waitBudget := longestSpecWait
		if deadline, has := ctx.Deadline(); has {
			waitBudget = min(waitBudget, time.Until(deadline)/2)
		}
		wait, cancel := context.WithTimeout(ctx, waitBudget)
		defer cancel()
		manifest = p.config.Specs.Await(wait, uid)
	}
	if manifest == nil {
		return p.node.Track(ctx, uid, nameOf(pod))
	}
	return p.place(ctx, manifest)
}

// place aligns the pod with the devices that the kubelet has given it.
func (p *Plugin) place(ctx context.Context, manifest *v1.Pod) error {
	request, err := state.NewPod(manifest)
	if err != nil {
		return err
	}
	var devices []topology.OutsideDevice
	hasDevices := slices.ContainsFunc(request.Containers, func(c state.Container) bool { return len(c.Demand.Devices) > 0 })
	pinned := request.PodLevel != nil || slices.ContainsFunc(request.Containers, func(c state.Container) bool { return len(c.Demand.Memory) > 0 })
	// Under a class, a container in the shared pool can follow its devices too.
	if hasDevices && (pinned || p.hasClasses()) {
		if devices, err = p.config.Kubelet.Devices(ctx, types.NamespacedName{Namespace: manifest.Namespace, Name: manifest.Name}); err != nil {
			return err
		}
	}
	_, err = p.node.Admit(ctx, manifest, berth.Near(devices...))
	return err
}
