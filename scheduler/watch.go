package scheduler

// The objects are not kept, only their reports. So this is a reflector with a store of its own, and no informer.

import (
	"context"
	"fmt"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	topologyclient "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/generated/clientset/versioned/typed/topology/v1alpha2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

func (c *cluster) newReflector(config *rest.Config) (*cache.Reflector, error) {
	// The scheduler asks for protobuf, which custom resources lack.
	config = rest.CopyConfig(config)
	config.ContentType = runtime.ContentTypeJSON
	config.AcceptContentTypes = runtime.ContentTypeJSON
	client, err := topologyclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	objects := client.NodeResourceTopologies()
	source := &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			list, err := objects.List(ctx, options)
			if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
				c.markListed() // waiting does not install the CustomResourceDefinition, or grant a right
			}
			return list, err
		},
		WatchFuncWithContext: objects.Watch,
	}
	return cache.NewReflector(source, &v1alpha2.NodeResourceTopology{}, reportStore{c}, 0), nil
}

// A reportStore is a cache.ReflectorStore.
type reportStore struct{ *cluster }

func asObject(item any) (*v1alpha2.NodeResourceTopology, error) {
	object, ok := item.(*v1alpha2.NodeResourceTopology)
	if !ok {
		return nil, fmt.Errorf("%T is no NodeResourceTopology", item)
	}
	return object, nil
}

func (s reportStore) Add(item any) error { return s.Update(item) }

func (s reportStore) Update(item any) error {
	object, err := asObject(item)
	if err == nil {
		s.read(object)
	}
	return err
}

func (s reportStore) Delete(item any) error {
	object, err := asObject(item)
	if err == nil {
		s.setReport(object.Name, noReport)
	}
	return err
}

func (s reportStore) Replace(items []any, _ string) error {
	names := sets.New[string]()
	for _, item := range items {
		object, err := asObject(item)
		if err != nil {
			return err
		}
		s.read(object)
		names.Insert(object.Name)
	}
	for _, n := range s.allNodes() {
		if !names.Has(n.name) {
			s.setReport(n.name, noReport)
		}
	}
	s.markListed()
	return nil
}

func (reportStore) Resync() error { return nil }

func (c *cluster) read(object *v1alpha2.NodeResourceTopology) {
	last := c.node(object.Name).report.Load()
	next, err := newReport(object, last, &c.decoder)
	if next.saysTheSame(last) {
		return
	}
	if err != nil && next.state != last.state {
		klog.Background().Error(err, "Cannot use a node's view", "node", object.Name)
	}
	if next.view != nil {
		c.noteSelectors(next.view.Config().Classes)
	}
	c.setReport(object.Name, next)
}

func (c *cluster) setReport(name string, next *report) {
	for n := c.node(name); !c.replaceReport(n, n.report.Load(), next); {
		n = c.node(name)
	}
}

// replaceReport returns false, and does nothing, if the node has another by now or has been dropped.
func (c *cluster) replaceReport(n *node, last, next *report) bool {
	c.mu.RLock()
	replaced := c.nodes[n.name] == n && n.report.CompareAndSwap(last, next)
	c.mu.RUnlock()
	if replaced && next != last {
		c.waiting.nodeChanged(n, last)
	}
	return replaced
}
