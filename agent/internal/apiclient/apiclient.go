// Package apiclient makes the daemons' few requests to the API server.
//
// Generated clients link every API group, which would take 20 MiB more of each node's memory.
package apiclient

import (
	"context"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

const topologiesPath = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"

// Client has a rate limit of its own. It is safe for concurrent use.
type Client struct{ rest *rest.RESTClient }

// New asks nothing yet.
func New(credentials *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	groups := runtime.NewSchemeBuilder(v1.AddToScheme, appsv1.AddToScheme, resourceapi.AddToScheme, v1alpha2.AddToScheme)
	if err := groups.AddToScheme(scheme); err != nil {
		return nil, err
	}
	config := rest.CopyConfig(credentials)
	config.APIPath = "/api"
	config.GroupVersion = &v1.SchemeGroupVersion
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	config.ContentType = runtime.ContentTypeJSON // a custom resource has no other
	config.AcceptContentTypes = runtime.ContentTypeProtobuf + "," + runtime.ContentTypeJSON
	if err := rest.SetKubernetesDefaults(config); err != nil {
		return nil, err
	}
	client, err := rest.RESTClientFor(config)
	return &Client{client}, err
}

// RESTClient is for the core API group.
func (c *Client) RESTClient() rest.Interface { return c.rest }

// Node returns the named Node.
func (c *Client) Node(ctx context.Context, name string, options metav1.GetOptions) (*v1.Node, error) {
	node := &v1.Node{}
	return node, c.rest.Get().Resource("nodes").Name(name).VersionedParams(&options, metav1.ParameterCodec).Do(ctx).Into(node)
}

// DaemonSet returns the named DaemonSet.
func (c *Client) DaemonSet(ctx context.Context, namespace, name string) (*appsv1.DaemonSet, error) {
	set := &appsv1.DaemonSet{}
	return set, c.rest.Get().AbsPath("/apis/apps/v1").Namespace(namespace).Resource("daemonsets").Name(name).Do(ctx).Into(set)
}

// Events lists a namespace's Events that have the given reason.
func (c *Client) Events(ctx context.Context, namespace, reason string) ([]v1.Event, error) {
	list := &v1.EventList{}
	err := c.rest.Get().Namespace(namespace).Resource("events").Param("fieldSelector", "reason="+reason).Do(ctx).Into(list)
	return list.Items, err
}

// CreateEvent creates the Event in its namespace.
func (c *Client) CreateEvent(ctx context.Context, event *v1.Event) error {
	return c.rest.Post().Namespace(event.Namespace).Resource("events").Body(event).Do(ctx).Error()
}

// ResourceSlices lists those of one node, from the API server's cache.
func (c *Client) ResourceSlices(ctx context.Context, node string) ([]resourceapi.ResourceSlice, error) {
	onNode := fields.OneTermEqualSelector(resourceapi.ResourceSliceSelectorNodeName, node)
	options := &metav1.ListOptions{FieldSelector: onNode.String(), ResourceVersion: "0"}
	request := c.rest.Get().AbsPath("/apis/resource.k8s.io/v1/resourceslices").VersionedParams(options, metav1.ParameterCodec)
	list := &resourceapi.ResourceSliceList{}
	err := request.Do(ctx).Into(list)
	return list.Items, err
}

// Topology returns a node's NodeResourceTopology.
func (c *Client) Topology(ctx context.Context, node string) (*v1alpha2.NodeResourceTopology, error) {
	object := &v1alpha2.NodeResourceTopology{}
	return object, c.rest.Get().AbsPath(topologiesPath, node).Do(ctx).Into(object)
}

// WriteTopology updates the object, or creates one that has no resource version. It returns what has been stored.
func (c *Client) WriteTopology(ctx context.Context, object *v1alpha2.NodeResourceTopology) (*v1alpha2.NodeResourceTopology, error) {
	request := c.rest.Put().AbsPath(topologiesPath, object.Name)
	if object.ResourceVersion == "" {
		request = c.rest.Post().AbsPath(topologiesPath)
	}
	stored := &v1alpha2.NodeResourceTopology{}
	return stored, request.Body(object).Do(ctx).Into(stored)
}
