package plugin

import (
	"context"
	"errors"
	"maps"
	"time"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/state"
)

const (
	// reconcileInterval is for what no event reports. The node sweeps as often by itself.
	reconcileInterval = 10 * time.Second
	reconcilePause    = 100 * time.Millisecond
	placeTimeout      = 10 * time.Second
)

// Changed has the node reconciled soon. It never waits.
func (p *Plugin) Changed() {
	select {
	case p.nudge <- struct{}{}:
	default:
	}
}

func (p *Plugin) reconcileRegularly(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.nudge:
			p.outwaitBurst(ctx)
			if err := p.sweep(ctx); err != nil && ctx.Err() == nil {
				p.logger.Error(err, "Cannot sweep for stale pods")
			}
		case <-time.After(reconcileInterval):
		}
		p.probeCRI(ctx)
		p.forgetEndedPods()
		p.catchUp(ctx)
		p.matchPodQuotas(ctx)
	}
}

// outwaitBurst has a pod's start or end cost one round, which does not compete with the runtime's next requests.
// The pause also keeps clear of the kubelet's rate limit.
func (p *Plugin) outwaitBurst(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(reconcilePause):
	}
	select {
	case <-p.nudge:
	default:
	}
}

// sweep tracks each pod that has begun to run, and frees those that are gone.
func (p *Plugin) sweep(ctx context.Context) error {
	for _, pod := range p.begunPods(ctx) {
		if known := p.node.Snapshot().Pod(pod.uid); known != nil && !known.IsStranger() {
			continue
		}
		if err := p.node.Track(ctx, pod.uid, pod.name); err != nil && !errors.Is(err, berth.ErrInvalidPod) {
			return err
		}
	}
	return p.node.Sweep(ctx)
}

type begunPod struct {
	uid  types.UID
	name types.NamespacedName
}

// begunPods returns the pods that have a container, and then those that are Running between two runs of one.
// The scheduler counts both kinds, and takes a view that lacks one for stale.
func (p *Plugin) begunPods(ctx context.Context) (pods []begunPod) {
	sandboxes := p.liveSandboxes()
	running, _ := nriLists{p}.RunningContainers(ctx)
	for _, c := range running {
		pods = append(pods, begunPod{c.Pod, nameOf(sandboxes[c.Pod])})
	}
	if p.connection.Load() == nil {
		return pods
	}
	for _, manifest := range p.config.Specs.List() {
		isLeftOver := podspec.IsMirror(manifest) && sandboxes[manifest.UID] == nil
		if podspec.IsRunning(manifest) && !isLeftOver {
			name := types.NamespacedName{Namespace: manifest.Namespace, Name: manifest.Name}
			pods = append(pods, begunPod{manifest.UID, name})
		}
	}
	return pods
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
	maps.DeleteFunc(p.sandboxes, func(_ string, pod *api.PodSandbox) bool { return hasEnded(uidOf(pod)) })
	maps.DeleteFunc(p.waitingSince, func(uid types.UID, _ time.Time) bool { return hasEnded(uid) })
	maps.DeleteFunc(p.refusals, func(uid types.UID, _ error) bool { return p.config.Specs.Get(uid) == nil })
}

// catchUp places the pods that run without having been admitted, and follows resizes. It logs each failure once.
func (p *Plugin) catchUp(ctx context.Context) {
	seesAllPods := p.connection.Load() != nil && p.config.Specs.Complete() && !p.node.Snapshot().Incomplete()
	before := p.currentShortfalls()
	shortfalls := map[types.UID]string{}
	for _, pod := range p.node.Snapshot().Pods() {
		err := p.follow(ctx, pod)
		if err == nil || ctx.Err() != nil {
			continue
		}
		shortfalls[pod.UID] = err.Error()
		if shortfalls[pod.UID] != before[pod.UID] {
			p.logger.Error(err, "A pod does not have what it asks for", "pod", pod.String())
		}
	}
	p.hasCaughtUp = p.hasCaughtUp || seesAllPods
	p.mu.Lock()
	defer p.mu.Unlock()
	p.shortfalls = shortfalls
}

// currentShortfalls returns a map that is never changed.
func (p *Plugin) currentShortfalls() map[types.UID]string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.shortfalls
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
	// After a start, the policies may pin more than those under which the pod was admitted.
	mayLackPins := pod.Unpinned || !p.hasCaughtUp
	if err := p.followResize(ctx, pod, manifest); err != nil || !mayLackPins {
		return err
	}
	_, err := p.node.Pin(ctx, pod.UID)
	return err
}
