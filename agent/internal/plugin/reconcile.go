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

	"github.com/berth/berth"
	"github.com/berth/berth/state"
)

const (
	// reconcileInterval is for what no event reports.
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
		case <-time.After(reconcileInterval):
		}
		if err := p.sweep(ctx); err != nil && ctx.Err() == nil {
			p.logger.Error(err, "Cannot sweep for stale pods")
		}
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
	if err := p.node.RemoveStaleState(ctx, host{p}); err != nil {
		return err
	}
	// What has ended without a word would stay in the list for ever. A container brings its sandbox back.
	p.mu.Lock()
	defer p.mu.Unlock()
	maps.DeleteFunc(p.sandboxes, func(_ string, pod *api.PodSandbox) bool {
		uid := types.UID(pod.GetUid())
		return sandboxes[uid] == pod && p.admitting[uid] == 0 && p.node.Snapshot().Pod(uid) == nil
	})
	return nil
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
