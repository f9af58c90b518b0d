package plugin

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth"
	"github.com/berth/berth/state"
)

const (
	// reconcileInterval is for what no event reports. The node sweeps as often by itself.
	reconcileInterval = 10 * time.Second
	// reconcilePause has a burst of events cost one round, and keeps clear of the kubelet's rate limit.
	reconcilePause = 100 * time.Millisecond
	placeTimeout   = 10 * time.Second
)

// Changed has the node reconciled soon. It never waits.
func (p *Plugin) Changed() {
	select {
	case p.nudge <- struct{}{}:
	default:
	}
}

func (p *Plugin) reconcileRegularly(ctx context.Context) {
	var failures map[types.UID]string
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.nudge:
			if err := p.sweep(ctx); err != nil && ctx.Err() == nil {
				p.logger.Error(err, "Cannot sweep for stale pods")
			}
		case <-time.After(reconcileInterval):
		}
		if err := p.followHotplug(ctx); err != nil && ctx.Err() == nil {
			p.logger.Error(err, "Cannot follow a change of the online CPUs")
		}
		p.probeCRI(ctx)
		p.forgetEndedPods()
		failures = p.catchUp(ctx, failures)
		select {
		case <-ctx.Done():
		case <-time.After(reconcilePause):
		}
	}
}

// sweep tracks each pod that has a container, and frees those that are gone.
func (p *Plugin) sweep(ctx context.Context) error {
	sandboxes := p.liveSandboxes()
	running, _ := host{p}.RunningContainers(ctx)
	for _, c := range running {
		if p.node.Snapshot().Pod(c.Pod) != nil {
			continue
		}
		if err := p.node.Track(ctx, c.Pod, nameOf(sandboxes[c.Pod])); err != nil && !errors.Is(err, berth.ErrInvalidPod) {
			return err
		}
	}
	return p.node.Sweep(ctx)
}

// forgetEndedPods drops the sandboxes that have ended without a word. A container brings its sandbox back.
func (p *Plugin) forgetEndedPods() {
	p.mu.Lock()
	defer p.mu.Unlock()
	s, inUse := p.node.Snapshot(), sets.KeySet(p.admitting)
	for _, c := range p.containers {
		inUse.Insert(c.Pod)
	}
	hasEnded := func(uid types.UID) bool { return !inUse.Has(uid) && s.Pod(uid) == nil }
	maps.DeleteFunc(p.sandboxes, func(_ string, pod *api.PodSandbox) bool { return hasEnded(types.UID(pod.GetUid())) })
	maps.DeleteFunc(p.waitingSince, func(uid types.UID, _ time.Time) bool { return hasEnded(uid) })
}

// catchUp places the pods that run without having been admitted, and follows resizes. It logs each failure once.
func (p *Plugin) catchUp(ctx context.Context, before map[types.UID]string) (failures map[types.UID]string) {
	failures = map[types.UID]string{}
	for _, pod := range p.node.Snapshot().Pods() {
		if err := p.follow(ctx, pod); err != nil && ctx.Err() == nil {
			if failures[pod.UID] = err.Error(); failures[pod.UID] != before[pod.UID] {
				p.logger.Error(err, "A running pod does not have what it asks for", "pod", pod.String())
			}
		}
	}
	return failures
}

func (p *Plugin) follow(ctx context.Context, pod *state.Pod) error {
	manifest := p.config.Specs.Get(pod.UID)
	if manifest == nil || pod.Phase() != state.Active {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, placeTimeout)
	defer cancel()
	if pod.IsTrackedOnly() {
		return p.place(ctx, manifest)
	}
	// The node frees CPUs as it moves their container. The kubelet has lowered the memory limit by the time it reports so.
	if _, err := p.node.Resize(ctx, manifest); err != nil {
		return err
	}
	if pod.IsResizing() && !resizeInProgress(manifest) && !slices.ContainsFunc(pod.Containers, func(c state.Container) bool { return !c.Leaving.CPUs.IsEmpty() }) {
		if request, err := state.NewPod(manifest); err == nil && pod.SameDemands(request) {
			return p.node.ConfirmResize(ctx, manifest)
		}
	}
	return nil
}

func resizeInProgress(manifest *v1.Pod) bool {
	return slices.ContainsFunc(manifest.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodResizeInProgress })
}
