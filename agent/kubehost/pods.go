package kubehost

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
)

const (
	byUID = "uid"
	// pollInterval is for the moment between the kubelet's hearing of a pod and ours.
	pollInterval = 10 * time.Millisecond
)

// Pods follows the pods of one node with an informer, which needs the rights to list and watch pods.
// It works, knowing none, while the API server is away. It is safe for concurrent use.
type Pods struct {
	informer cache.SharedIndexInformer
	changed  broadcast.Signal
}

// CoreClient is a client of the core API group, such as a clientset's CoreV1().
type CoreClient interface {
	RESTClient() rest.Interface
}

// NewPods returns an informer that does nothing until it is run.
func NewPods(client CoreClient, node string) *Pods {
	onNode := fields.OneTermEqualSelector("spec.nodeName", node)
	source := cache.NewListWatchFromClient(client.RESTClient(), "pods", v1.NamespaceAll, onNode)
	informer := cache.NewSharedIndexInformer(source, &v1.Pod{}, 0, cache.Indexers{byUID: indexByUID})
	_ = informer.SetTransform(func(object any) (any, error) { // it fails only after the start
		if pod, ok := object.(*v1.Pod); ok {
			makeAsItRuns(pod)
		}
		return object, nil
	})
	return &Pods{informer: informer}
}

func indexByUID(object any) (uids []string, _ error) {
	if pod, ok := object.(*v1.Pod); ok {
		uids = append(uids, string(pod.UID))
	}
	return uids, nil
}

// makeAsItRuns is for a pod that has just arrived. A second call changes nothing more.
func makeAsItRuns(pod *v1.Pod) {
	pod.ManagedFields = nil
	if uid, isMirror := pod.Annotations[v1.MirrorPodAnnotationKey]; isMirror {
		pod.UID = types.UID(uid)
		delete(pod.Annotations, planner.HintAnnotation) // no scheduler has planned a static pod
	}
	applyAllocated(pod.Spec.InitContainers, pod.Status.InitContainerStatuses)
	applyAllocated(pod.Spec.Containers, pod.Status.ContainerStatuses)
}

// Run calls observe after each change to a pod, and once it has the whole list, until ctx ends.
func (p *Pods) Run(ctx context.Context, observe func()) error {
	changed := func() {
		p.changed.Raise()
		observe()
	}
	_, err := p.informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: func(any) { changed() }, UpdateFunc: func(_, _ any) { changed() }, DeleteFunc: func(any) { changed() },
	})
	if err != nil {
		return err
	}
	done := make(chan struct{})
	go func() { defer close(done); p.informer.RunWithContext(ctx) }()
	if cache.WaitForCacheSync(ctx.Done(), p.informer.HasSynced) {
		changed()
	}
	<-done
	return nil
}

// Changed returns a channel that is closed at the next such change.
func (p *Pods) Changed() <-chan struct{} { return p.changed.Next() }

// Complete reports whether the API server has listed the node's pods yet.
func (p *Pods) Complete() bool { return p.informer.HasSynced() }

// Get returns a pod's manifest as it runs, or nil. The manifest is shared, so do not change it.
//
// A static pod has the UID under which it runs, and not its mirror pod's. The resources are those that the kubelet
// has allocated, which lag behind the spec during a resize.
func (p *Pods) Get(uid types.UID) *v1.Pod {
	found, _ := p.informer.GetIndexer().ByIndex(byUID, string(uid)) // fails only for an unknown index
	var pod *v1.Pod
	for _, object := range found {
		// Anyone can create a mirror pod that names any UID, so a pod that really has the UID comes first.
		if candidate, ok := object.(*v1.Pod); ok && (pod == nil || !podspec.IsMirror(candidate)) {
			pod = candidate
		}
	}
	return pod
}

// List returns what Get does, for all the node's pods.
func (p *Pods) List() (pods []*v1.Pod) {
	for _, uid := range p.informer.GetIndexer().ListIndexFuncValues(byUID) {
		if pod := p.Get(types.UID(uid)); pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

// UIDOf returns the UID under which a pod runs, or none if the node has no pod of that name.
func (p *Pods) UIDOf(name types.NamespacedName) types.UID {
	object, _, _ := p.informer.GetStore().GetByKey(name.String()) // it never fails
	if pod, ok := object.(*v1.Pod); ok {
		return pod.UID
	}
	return ""
}

// Await is Get, but waits until ctx ends for a pod that the API server is likely to be about to tell of.
func (p *Pods) Await(ctx context.Context, uid types.UID) *v1.Pod {
	for {
		if pod := p.Get(uid); pod != nil || !p.Complete() {
			return pod
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pollInterval):
		}
	}
}

func applyAllocated(containers []v1.Container, statuses []v1.ContainerStatus) {
	for _, status := range statuses {
		for i := range containers {
			r := &containers[i].Resources
			for _, name := range []v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
				// Only a container whose requests are its limits can be pinned.
				allocated, known := status.AllocatedResources[name]
				if limit, limited := r.Limits[name]; containers[i].Name == status.Name && known && limited && limit.Equal(r.Requests[name]) {
					r.Requests[name], r.Limits[name] = allocated, allocated
				}
			}
		}
	}
}
