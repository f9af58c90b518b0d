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
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
)

// kubeletTimeout keeps a kubelet that is away from holding up a sweep.
const kubeletTimeout = 500 * time.Millisecond

// host is the node's Host. It has its lists from the runtime, the API server and the kubelet, since
// each of them can be away or leave something out.
type host struct{ *Plugin }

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

func (h host) ActivePods(ctx context.Context) (active []types.UID, _ error) {
	if h.connection.Load() == nil {
		return nil, berth.ErrHostNotReady
	}
	pods, sandboxes := h.node.Snapshot().Pods(), h.liveSandboxes()
	// After the runtime has restarted, its older sandboxes end without a word. So a sandbox counts only
	// while the kubelet has its pod, or cannot say.
	ask, cancel := context.WithTimeout(ctx, kubeletTimeout)
	defer cancel()
	listed, unlisted := h.config.Kubelet.Pods(ask)
	for _, pod := range pods {
		sandbox, manifest := sandboxes[pod.UID], h.config.Specs.Get(pod.UID)
		var keep bool
		switch {
		case manifest != nil && !isMirror(manifest):
			keep = manifest.DeletionTimestamp == nil && manifest.Status.Phase != v1.PodSucceeded && manifest.Status.Phase != v1.PodFailed
		case sandbox != nil:
			keep = unlisted != nil || listed.Has(nameOf(sandbox)) && !h.hasSuccessor(pod, pods)
		case manifest != nil: // a static pod between two sandboxes
			keep = unlisted != nil || listed.Has(types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}) && !h.hasSuccessor(pod, pods)
		default:
			keep = !h.config.Specs.Complete() && !pod.IsTrackedOnly() // as after a reboot
		}
		if keep {
			active = append(active, pod.UID)
		}
	}
	return active, nil
}

func isMirror(manifest *v1.Pod) bool {
	_, mirror := manifest.Annotations[v1.MirrorPodAnnotationKey]
	return mirror
}

// hasSuccessor reports whether the kubelet's pod of that name is a later one.
func (host) hasSuccessor(pod *ledger.Pod, all []*ledger.Pod) bool {
	return slices.ContainsFunc(all, func(other *ledger.Pod) bool {
		return other.Order > pod.Order && other.Namespace == pod.Namespace && other.Name == pod.Name
	})
}

// RunningContainers lists a container that is being prepared only once the ledger has its id. Any earlier,
// a sweep would record it as a second container, with an unknown cpuset. Any later, a sweep would end it.
func (h host) RunningContainers(context.Context) (running []berth.RunningContainer, _ error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.containers {
		if !c.preparing || h.isInLedger(c.RunningContainer) {
			running = append(running, c.RunningContainer)
		}
	}
	return running, nil
}

func (h host) isInLedger(c berth.RunningContainer) bool {
	pod := h.node.Snapshot().Pod(c.Pod)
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
