package main

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/berth/berth/agent/internal/apiclient"
	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/internal/membership"
	"github.com/berth/berth/agent/internal/preflight"
	"github.com/berth/berth/agent/internal/stops"
	"github.com/berth/berth/agent/kubehost"
)

const apiTimeout = 10 * time.Second

// cluster is what a daemon has of the API server: above all, the node's pods.
type cluster struct {
	*kubehost.Pods
	options     options
	credentials *rest.Config
	client      *apiclient.Client
	// events has a rate limit of its own, so that a burst of them delays nothing else.
	events *apiclient.Client
}

// newCluster asks nothing yet.
func newCluster(o options) (*cluster, error) {
	rules := &clientcmd.ClientConfigLoadingRules{ExplicitPath: o.kubeconfig}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	credentials, err := loader.ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("find the API server: %w", err)
	}
	c := &cluster{options: o, credentials: credentials}
	if c.client, err = apiclient.New(credentials); err != nil {
		return nil, err
	}
	if c.events, err = apiclient.New(credentials); err != nil {
		return nil, err
	}
	c.Pods = kubehost.NewPods(c.client, o.node)
	return c, nil
}

// SlowToStop implements plugin.Specs.
func (c *cluster) SlowToStop(ctx context.Context) *v1.Pod {
	return stops.FindSlow(ctx, c.client, c.List())
}

func (c *cluster) nodeInfo(ctx context.Context) (v1.NodeSystemInfo, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	node, err := c.client.Node(ctx, c.options.node, metav1.GetOptions{ResourceVersion: "0"})
	if err != nil {
		return v1.NodeSystemInfo{}, err
	}
	return node.Status.NodeInfo, nil
}

// checkKubeletVersion only warns, since an older kubelet may well do. It says nothing while the API server is away.
func (c *cluster) checkKubeletVersion(ctx context.Context) {
	info, _ := c.nodeInfo(ctx)
	if parsed, err := version.ParseGeneric(info.KubeletVersion); err == nil && parsed.LessThan(preflight.OldestKubelet) {
		klog.FromContext(ctx).Error(nil, "This kubelet is not supported", "version", parsed, "oldestSupported", preflight.OldestKubelet)
	}
}

func (c *cluster) newClaimLocator() *kubelet.ClaimLocator {
	return &kubelet.ClaimLocator{ListSlices: func(ctx context.Context) ([]resourceapi.ResourceSlice, error) {
		return c.client.ResourceSlices(ctx, c.options.node)
	}}
}

func (c *cluster) newConfigz() (*kubelet.Configz, error) {
	configz, err := kubelet.NewConfigz(kubelet.ConfigzOptions{
		APIServer:   c.credentials,
		Node:        c.options.node,
		URL:         c.options.kubeletURL,
		Certificate: c.options.kubeletCertificate,
	})
	if err != nil {
		return nil, fmt.Errorf("--kubelet-url: %w", err)
	}
	return configz, nil
}

// hasLeftPool is for a daemon that has been told to stop. Only one of the chart's can find out.
func (c *cluster) hasLeftPool(ctx context.Context, kind string) (bool, error) {
	if c.options.pod.Name == "" {
		return false, nil
	}
	return c.daemon(kind).HasLeft(ctx)
}

// nextAgentLacksRights is as hasLeftPool.
func (c *cluster) nextAgentLacksRights(ctx context.Context) bool {
	return c.options.pod.Name != "" && c.daemon(agentDaemon).NextLacksRights(ctx, c.Get(c.UIDOf(c.options.pod)))
}

func (c *cluster) daemon(kind string) membership.Daemon {
	return membership.Daemon{
		API:             c.client,
		Namespace:       c.options.pod.Namespace,
		Node:            c.options.node,
		Kind:            kind,
		WasForceDeleted: func() bool { return c.Complete() && c.UIDOf(c.options.pod) == "" },
	}
}
