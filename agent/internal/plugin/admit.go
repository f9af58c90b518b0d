package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// longestSpecWait is how long a request waits for the API server to catch up with the kubelet.
const longestSpecWait = 5 * time.Second

func nameOf(pod *api.PodSandbox) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.GetNamespace(), Name: pod.GetName()}
}

func uidOf(pod *api.PodSandbox) types.UID { return types.UID(pod.GetUid()) }

func isRefusal(err error) bool {
	_, refused := errors.AsType[*berth.Refusal](err)
	return refused
}

// specWait leaves half of a request's time for what follows the wait.
func specWait(ctx context.Context) (context.Context, context.CancelFunc) {
	budget := longestSpecWait
	if deadline, has := ctx.Deadline(); has {
		budget = min(budget, time.Until(deadline)/2)
	}
	return context.WithTimeout(ctx, budget)
}

func (p *Plugin) hasClasses() bool { return len(p.node.Config().Classes.Classes) > 0 }

// hasOwnClass reports whether a pod names a class or is selected by one. A sandbox has its pod's labels and annotations.
func (p *Plugin) hasOwnClass(pod *api.PodSandbox) bool {
	selected := placement.View(*p.node.View()).Planner().SelectedClass(pod.GetNamespace(), pod.GetLabels())
	return selected != "" || p.hasClasses() && pod.GetAnnotations()[class.Annotation] != ""
}

// admitInTime lists the sandbox for as long as its admission takes, which can be longer than the request.
func (p *Plugin) admitInTime(ctx context.Context, pod *api.PodSandbox) error {
	uid := uidOf(pod)
	p.mu.Lock()
	p.sandboxes[pod.GetId()] = pod
	p.admitting[uid]++
	p.mu.Unlock()
	return inTime(ctx, func() error {
		err := p.admit(ctx, pod)
		p.mu.Lock()
		defer p.mu.Unlock()
		p.admitting[uid]--
		if p.admitting[uid] == 0 {
			delete(p.admitting, uid)
		}
		p.Changed()
		return err
	})
}

// admit lets a pod go ahead whose manifest is not to be had: the way to the API server may lead through it.
func (p *Plugin) admit(ctx context.Context, pod *api.PodSandbox) error {
	uid := uidOf(pod)
	if known := p.node.Snapshot().Pod(uid); known != nil && !known.IsTrackedOnly() {
		return p.node.Track(ctx, uid, nameOf(pod)) // a further sandbox, as after a reboot
	}
	manifest := p.config.Specs.Get(uid)
	if manifest == nil && (isGuaranteed(pod) || p.hasOwnClass(pod)) {
		wait, cancel := specWait(ctx)
		defer cancel()
		manifest = p.config.Specs.Await(wait, uid)
	}
	if manifest == nil {
		return p.node.Track(ctx, uid, nameOf(pod))
	}
	// The kubelet may have given this pod the share of one that has only just ended.
	before := p.node.Snapshot()
	err := p.place(ctx, manifest)
	if isRefusal(err) && p.sweep(ctx) == nil && p.node.Snapshot() != before {
		return p.place(ctx, manifest)
	}
	return err
}

// place aligns the pod with the devices that the kubelet has given it.
func (p *Plugin) place(ctx context.Context, manifest *v1.Pod) error {
	fromPlugins, claimed, err := p.devicesOf(ctx, manifest)
	if err != nil {
		return err
	}
	_, err = p.node.Admit(ctx, manifest, berth.Near(fromPlugins...), berth.NearClaims(claimed...))
	if refusal, refused := errors.AsType[*berth.Refusal](err); refused && p.isDueToKubelet(refusal, manifest, fromPlugins) {
		return fmt.Errorf("%w. %s", err, p.adviceOnDevices(refusal, manifest))
	}
	return err
}

// devicesOf asks the kubelet only about a pod that has claims, or whose place can depend on a plugin's devices.
// A failure to learn of the claims costs only the alignment with them.
func (p *Plugin) devicesOf(ctx context.Context, manifest *v1.Pod) (fromPlugins, claimed []topology.OutsideDevice, _ error) {
	request, err := state.NewPod(manifest)
	if err != nil {
		return nil, nil, err
	}
	followsPlugins := p.followsPluginDevices(request)
	hasClaims := func(c state.Container) bool { return len(c.Claims) > 0 }
	if !followsPlugins && !slices.ContainsFunc(request.Containers, hasClaims) {
		return nil, nil, nil
	}
	wait := ctx
	if !followsPlugins {
		var cancel context.CancelFunc
		wait, cancel = context.WithTimeout(ctx, kubeletTimeout)
		defer cancel()
	}
	resources, err := p.config.Kubelet.Pod(wait, types.NamespacedName{Namespace: manifest.Namespace, Name: manifest.Name})
	if err != nil && followsPlugins {
		return nil, nil, err
	}
	if err != nil {
		p.logger.Error(err, "Admitting a pod without knowing its claims' devices", "pod", klog.KObj(manifest))
	}
	claimed = p.config.Claims.Locate(ctx, resources)[0]
	kubelet.MarkUncertain(manifest, claimed)
	return kubelet.PluginDevices(resources), claimed, nil
}

func (p *Plugin) followsPluginDevices(request *state.Pod) bool {
	hasDevices := func(c state.Container) bool { return len(c.Demand.Devices) > 0 }
	canBePinned := func(c state.Container) bool { return len(c.Demand.Memory) > 0 }
	// Under a class, a container in the shared pool can follow its devices too.
	canFollow := request.PodLevel != nil || slices.ContainsFunc(request.Containers, canBePinned) || p.hasClasses()
	return canFollow && slices.ContainsFunc(request.Containers, hasDevices)
}
