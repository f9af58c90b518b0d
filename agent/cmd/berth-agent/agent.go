package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/cgroups"
	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/internal/plugin"
	"github.com/berth/berth/agent/internal/publish"
	"github.com/berth/berth/agent/kubehost"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/internal/notices"
	"github.com/berth/berth/isolation"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/metrics"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

const (
	kubeletCheckInterval = 10 * time.Second
	kubeletRetry         = time.Second
)

// runAgent returns nil once ctx has ended and the state is synced. Containers stay where they are,
// unless the node has left its pool.
func runAgent(ctx context.Context, o options, api *cluster) error {
	kernel := isolation.Config{RunDir: filepath.Dir(o.socket), Root: o.hostRoot, SetUnitCPUs: cgroups.SetUnitCPUs}
	err := placePods(ctx, o, api, kernel)
	if errors.Is(err, kubelet.ErrPins) { // a container in a partition would ignore the kubelet's cpuset
		return errors.Join(err, isolation.New(kernel).Release(context.WithoutCancel(ctx)))
	}
	return err
}

func placePods(ctx context.Context, o options, api *cluster, kernel isolation.Config) (err error) {
	config, err := nodeConfig(ctx, o)
	if err != nil {
		return err
	}
	connection, err := podresources.Dial(o.kubeletSocket)
	if err != nil {
		return err
	}
	defer connection.Close()
	stock := kubelet.Client{API: connection}
	if err := awaitKubelet(ctx, stock); err != nil || ctx.Err() != nil {
		return err
	}

	configz, err := api.newConfigz()
	if err != nil {
		return err
	}
	settings := kubelet.FollowSettings(ctx, configz, o.stateDir)

	setup := plugin.Config{
		Node:            config,
		HasOwnPolicies:  o.hasPolicies(),
		PoolFile:        o.poolConfig,
		KubeletSettings: settings.Settings,
		Socket:          o.nriSocket,
		Specs:           api,
		Kubelet:         stock,
		Claims:          api.newClaimLocator(),
		Cgroups:         cgroups.Tree{Root: "/sys/fs/cgroup", SetUnitQuota: cgroups.SetUnitQuota},
		Isolation:       kernel,
	}
	if o.runtimeSocket != "" {
		setup.CRI, err = kubehost.DialCRI(o.runtimeSocket)
		if err != nil {
			return fmt.Errorf("--runtime-socket: %w", err)
		}
		defer setup.CRI.Close()
	}
	p, err := plugin.Open(ctx, setup)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, p.Node().Close()) }()

	group, running := errgroup.WithContext(ctx)
	group.Go(func() error { settings.Run(running); return nil })
	group.Go(func() error { return watchKubelet(running, stock) })
	group.Go(func() error { return serveAgent(running, group, api, p) })
	if err := group.Wait(); err != nil {
		return err
	}
	return releaseIfLeft(context.WithoutCancel(ctx), api, stock, p)
}

func serveAgent(ctx context.Context, group *errgroup.Group, api *cluster, p *plugin.Plugin) error {
	o, node := api.options, p.Node()
	collector := metrics.NewCollector(node)
	if err := recordHistory(ctx, group, o, node); err != nil {
		return err
	}
	publishing := publish.Config{Source: node, SourceHealthy: p.Healthy, Complete: p.WithKubeletDevices}
	publisher, err := publishIfAsked(ctx, group, api, publishing)
	if err != nil {
		return err
	}
	findings := func(ctx context.Context) []*berthv1.Finding {
		return slices.Concat(findingsOf(ctx, p.CompleteReport), notices.OfNode(node), publisher.findings())
	}
	group.Go(func() error { return api.Run(ctx, p.Changed) })
	group.Go(func() error { return watchMounts(ctx, o.stateDir, filepath.Dir(o.socket)) })
	group.Go(func() error {
		return podresources.Serve(ctx, o.socket, node, collector.CountCalls(), podresources.WithReport(p.CompleteReport))
	})
	collectors := append(publisher.collectors(), collector, metrics.NewIsolationCollector(p.Isolation()))
	group.Go(func() error { return serveHTTP(ctx, o.address, p.Healthy, collectors...) })
	group.Go(func() error { api.reporter(findings).Run(ctx); return nil })
	return p.Run(ctx)
}

// releaseIfLeft leaves the containers alone under a kubelet that has begun to pin them itself.
func releaseIfLeft(ctx context.Context, api *cluster, stock kubelet.Client, p *plugin.Plugin) error {
	hasLeft, err := api.hasLeftPool(ctx, agentDaemon)
	switch logger := klog.FromContext(ctx); {
	case errors.Is(checkKubelet(ctx, stock), kubelet.ErrPins):
		return errors.Join(err, p.Isolation().Release(ctx))
	case hasLeft:
		logger.Info("The node has left its pool, so its containers get all CPUs again")
		return p.Release(ctx)
	case err == nil && api.nextAgentLacksRights(ctx):
		logger.Info("The next agent has fewer rights, so the kernel gets its settings back")
		return p.Isolation().Release(ctx)
	default:
		return err
	}
}

// nodeConfig has no policies unless the agent has its own.
func nodeConfig(ctx context.Context, o options) (config berth.Config, err error) {
	if o.hasPolicies() {
		if config, _, err = kubeletconfig.LoadWithDropIns(o.config, o.configDir); err != nil {
			return config, err
		}
	}
	if err := berthconfig.Follow(&config, o.berthConfig); err != nil {
		return config, err
	}
	config.StateDir = o.stateDir
	config.FollowHints = o.followHints
	config.ReloadMachine = topology.NewWatcher(os.DirFS("/")).Machine
	config.Machine, err = config.ReloadMachine(ctx)
	return config, err
}

func checkKubelet(ctx context.Context, stock kubelet.Client) error {
	ctx, cancel := context.WithTimeout(ctx, kubeletCheckInterval)
	defer cancel()
	return stock.CheckPoliciesOff(ctx)
}

// awaitKubelet returns once it is known whether the kubelet's policies are off, or ctx has ended.
func awaitKubelet(ctx context.Context, stock kubelet.Client) error {
	for {
		err := checkKubelet(ctx, stock)
		if err == nil || errors.Is(err, kubelet.ErrPins) {
			return err
		}
		klog.FromContext(ctx).Info("Waiting for the kubelet's podresources socket", "cause", err)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(kubeletRetry):
		}
	}
}

// watchKubelet ends the agent if the kubelet comes back with a static policy.
func watchKubelet(ctx context.Context, stock kubelet.Client) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(kubeletCheckInterval):
		}
		if err := checkKubelet(ctx, stock); errors.Is(err, kubelet.ErrPins) {
			return err
		}
	}
}
