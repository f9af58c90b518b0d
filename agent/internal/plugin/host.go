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
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/kubehost"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
)

// kubeletTimeout keeps a kubelet that is away from holding up a sweep.
const kubeletTimeout = 500 * time.Millisecond

// host is the node's Host. It corrects the lists of a kubehost.Host by the kubelet's, since each source can be away
// or leave something out.
type host struct {
	*Plugin
	kubehost.Host
}

func newHost(p *Plugin) host {
	return host{Plugin: p, Host: kubehost.Host{Pods: p.config.Specs, Containers: nriLists{p}}}
}

// liveSandboxes returns one for each pod that has any.
func (p *Plugin) liveSandboxes() map[types.UID]*api.PodSandbox {
	p.mu.Lock()
	defer p.mu.Unlock()
	byPod := map[types.UID]*api.PodSandbox{}
	for _, pod := range p.sandboxes {
		byPod[uidOf(pod)] = pod
	}
	return byPod
}

func (h host) ActivePods(ctx context.Context) ([]types.UID, error) {
	if h.connection.Load() == nil {
		return nil, berth.ErrHostNotReady
	}
	listed, err := h.Host.ActivePods(ctx)
	lacksManifests := errors.Is(err, berth.ErrPodsNotReady)
	if err != nil && !lacksManifests {
		return nil, err
	}
	active := sets.New(listed...)
	pods := h.node.Snapshot().Pods()
	hasEnded := h.askKubelet(ctx, pods)
	for _, pod := range pods {
		manifest := h.config.Specs.Get(pod.UID)
		isOnAPIServer := manifest != nil && !podspec.IsMirror(manifest)
		switch {
		case !active.Has(pod.UID) && lacksManifests && !pod.IsTrackedOnly(): // as after a reboot
			active.Insert(pod.UID)
		case !isOnAPIServer && hasEnded(pod):
			active.Delete(pod.UID)
		}
	}
	return active.UnsortedList(), nil
}

// askKubelet returns a test for the pods that the kubelet is known to have dropped. Their mirror pods can be left over,
// and after the runtime has restarted, its older sandboxes end without a word.
func (h host) askKubelet(ctx context.Context, all []*ledger.Pod) (hasEnded func(*ledger.Pod) bool) {
	ctx, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	listed, err := h.config.Kubelet.Pods(ctx)
	return func(pod *ledger.Pod) bool {
		name := types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
		return err == nil && !pod.IsStranger() && (!listed.Has(name) || h.hasSuccessor(pod, all))
	}
}

// hasSuccessor reports whether the kubelet's pod of that name is a later one.
func (host) hasSuccessor(pod *ledger.Pod, all []*ledger.Pod) bool {
	return slices.ContainsFunc(all, func(other *ledger.Pod) bool {
		return other.Order > pod.Order && other.Namespace == pod.Namespace && other.Name == pod.Name
	})
}

// nriLists is what the runtime has told the plugin.
type nriLists struct{ *Plugin }

func (l nriLists) PodsWithSandboxes(context.Context) ([]types.UID, error) {
	return slices.Collect(maps.Keys(l.liveSandboxes())), nil
}

// RunningContainers lists a container that is being prepared only once the ledger has its id. Any earlier,
// a sweep would record it as a second container, with an unknown cpuset. Any later, a sweep would end it.
func (l nriLists) RunningContainers(context.Context) (running []berth.RunningContainer, _ error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, c := range l.containers {
		if !l.isAbandoned(c) && (!c.preparing || l.isInLedger(c.RunningContainer)) {
			running = append(running, c.RunningContainer)
		}
	}
	return running, nil
}

// isAbandoned reports whether a container will never start. A kubelet that is interrupted after it has created
// an instance creates another, and keeps the first in the runtime for as long as that one runs.
func (l nriLists) isAbandoned(c *container) bool {
	if c.started {
		return false
	}
	for _, other := range l.containers {
		if other.Pod == c.Pod && other.Name == c.Name && other.restarts > c.restarts {
			return true
		}
	}
	return false
}

func (l nriLists) isInLedger(c berth.RunningContainer) bool {
	pod := l.node.Snapshot().Pod(c.Pod)
	return pod != nil && slices.ContainsFunc(pod.Runs(), func(run ledger.Run) bool { return run.ID == c.ID })
}

// pinnedPods returns the pods that run as if pinned, for a ledger that is new or damaged to adopt.
// The others are left to be placed.
func (p *Plugin) pinnedPods(context.Context) ([]berth.RunningPod, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.synced {
		return nil, errDisconnected
	}
	if !p.config.Specs.Complete() {
		return nil, errors.New("the API server has not listed the node's pods yet")
	}
	pods := map[types.UID]berth.RunningPod{}
	for _, c := range p.containers {
		manifest := p.config.Specs.Get(c.Pod)
		cpus, cpusErr := cpuset.Parse(c.found.GetCpus())
		mems, memsErr := cpuset.Parse(c.found.GetMems())
		// A container in the shared pool has a cpuset too, but it has a quota, unless it has no limit.
		exclusive := !cpus.IsEmpty() && c.found.GetQuota().GetValue() <= 0 && manifest != nil && manifest.Status.QOSClass == v1.PodQOSGuaranteed
		if !exclusive {
			cpus = cpuset.New()
		}
		if manifest != nil && cpusErr == nil && memsErr == nil && (exclusive || !mems.IsEmpty()) {
			pods[c.Pod] = berth.RunningPod{Pod: manifest, Containers: append(pods[c.Pod].Containers, berth.Place{Container: c.Name, CPUs: cpus, Mems: mems})}
		}
	}
	return slices.Collect(maps.Values(pods)), nil
}

// containersOf returns copies of a pod's containers that have not stopped.
func (p *Plugin) containersOf(uid types.UID) (containers []container) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, c := range p.containers {
		if c.Pod == uid {
			containers = append(containers, *c)
		}
	}
	return containers
}
