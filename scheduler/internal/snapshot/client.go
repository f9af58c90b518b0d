package snapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	topologyclient "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/generated/clientset/versioned/typed/topology/v1alpha2"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"github.com/berth/berth/scheduler/internal/stock"
)

var networks = schema.GroupVersionResource{Group: "k8s.cni.cncf.io", Version: "v1", Resource: "network-attachment-definitions"}

// A Client reads one cluster.
type Client struct {
	kubernetes kubernetes.Interface
	topologies topologyclient.TopologyV1alpha2Interface
	metadata   metadata.Interface
}

// NewClient does not connect yet.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1 // each list has one request at a time
	builtIn, builtInErr := kubernetes.NewForConfig(config)
	topologies, topologiesErr := topologyclient.NewForConfig(config)
	partial, partialErr := metadata.NewForConfig(config)
	return &Client{builtIn, topologies, partial}, cmp.Or(builtInErr, topologiesErr, partialErr)
}

// Version returns the API server's.
func (c *Client) Version() (*version.Version, error) {
	info, err := c.kubernetes.Discovery().ServerVersion()
	if err != nil {
		return nil, withAdvice(err)
	}
	return stock.VersionOf(info)
}

// Pod returns one in any phase.
func (c *Client) Pod(ctx context.Context, namespace, name string) (*v1.Pod, error) {
	pod, err := c.kubernetes.CoreV1().Pods(namespace).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w in the namespace %s; -n names another", err, namespace)
	}
	return pod, withAdvice(err)
}

func withAdvice(err error) error {
	switch {
	case apierrors.IsForbidden(err):
		return fmt.Errorf("%w. Berth's chart has a role with the right to read what is needed. An administrator grants it with: "+
			"kubectl create clusterrolebinding berth-reader-NAME --clusterrole berth-reader --user NAME", err)
	case err == nil || errors.As(err, new(*apierrors.StatusError)):
		return err
	default:
		return fmt.Errorf("cannot reach the cluster; see --kubeconfig and --context: %w", err)
	}
}

// lists are in progress.
type lists struct {
	group *errgroup.Group
	// start runs a function until another fails.
	start func(func(context.Context) error)
}

func newLists(ctx context.Context) *lists {
	group, ctx := errgroup.WithContext(ctx)
	return &lists{group, func(do func(context.Context) error) {
		group.Go(func() error { return do(ctx) })
	}}
}

func (l *lists) wait() error { return withAdvice(l.group.Wait()) }

// A lister is a typed client's method List.
type lister[List runtime.Object] func(context.Context, metav1.ListOptions) (List, error)

func list[Item any, List runtime.Object](l *lists, into *[]Item, call lister[List]) {
	listSome(l, into, call, metav1.ListOptions{})
}

// listSome reads in pages, as kubectl does. A kind that the server does not serve has no items.
func listSome[Item any, List runtime.Object](l *lists, into *[]Item, call lister[List], options metav1.ListOptions) {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return call(ctx, options)
	})
	l.start(func(ctx context.Context) error {
		err := pages.EachListItem(ctx, options, func(object runtime.Object) error {
			item, ok := any(object).(*Item)
			if !ok {
				return fmt.Errorf("the API server has listed a %T", object)
			}
			*into = append(*into, *item)
			return nil
		})
		if apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}
