package main

import (
	"context"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/observer"
	"github.com/berth/berth/agent/internal/preflight"
	"github.com/berth/berth/agent/internal/publish"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/metrics"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

// runObserver returns nil once ctx has ended. It serves nothing until it has seen the kubelet.
func runObserver(ctx context.Context, o options, api *cluster) (err error) {
	config := observer.Config{Specs: api, Claims: api.newClaimLocator(), Machine: topology.NewWatcher(os.DirFS("/")).Machine}
	if config.Policies, err = policySource(ctx, o, api); err != nil {
		return err
	}
	connection, err := podresources.Dial(o.kubeletSocket)
	if err != nil {
		return err
	}
	defer connection.Close()
	config.Kubelet = connection

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return api.Run(ctx, func() {}) })
	group.Go(func() error {
		node, err := observer.Open(ctx, config)
		if err != nil {
			return nil //nolint:nilerr // it was told to stop
		}
		return serveObserver(ctx, group, api, node)
	})
	return group.Wait()
}

func serveObserver(ctx context.Context, group *errgroup.Group, api *cluster, node *observer.Observer) error {
	o := api.options
	if err := recordHistory(ctx, group, o, node); err != nil {
		return err
	}
	healthy := node.Healthy
	if o.publish {
		healthy = node.CanForecast
	}
	publisher, err := publishIfAsked(ctx, group, api, publish.Config{Source: node, SourceHealthy: healthy, StockKubelet: true})
	if err != nil {
		return err
	}
	completeReport := func(ctx context.Context, report *berthv1.Report) {
		node.CompleteReport(ctx, report)
		report.AgentCheck = checkForAgent(ctx, api, node)
	}
	findings := func(ctx context.Context) []*berthv1.Finding {
		return append(findingsOf(ctx, node.CompleteReport), publisher.findings()...)
	}
	collectors := append(publisher.collectors(), node, metrics.NewCapacityCollector(node))
	group.Go(func() error { return watchMounts(ctx, filepath.Dir(o.socket)) })
	group.Go(func() error { return podresources.Serve(ctx, o.socket, node, podresources.WithReport(completeReport)) })
	group.Go(func() error { return serveHTTP(ctx, o.address, healthy, collectors...) })
	group.Go(func() error { api.reporter(findings).Run(ctx); return nil })
	node.Run(ctx)
	return nil
}

func checkForAgent(ctx context.Context, api *cluster, node *observer.Observer) *berthv1.AgentCheck {
	facts := preflight.Node{
		Root:          "/",
		NRISocket:     api.options.nriSocket,
		RuntimeSocket: api.options.runtimeSocket,
		Policies:      node.View().Config(),
	}
	facts.Info, facts.InfoError = api.nodeInfo(ctx)
	return preflight.Check(facts)
}

func policySource(ctx context.Context, o options, api *cluster) (func(context.Context) (berth.Config, error), error) {
	if !o.hasPolicies() {
		configz, err := api.newConfigz()
		if err != nil {
			return nil, err
		}
		return configz.Policies, nil
	}
	read := func(context.Context) (berth.Config, error) {
		config, _, err := kubeletconfig.LoadWithDropIns(o.config, o.configDir)
		return config, err
	}
	_, err := read(ctx)
	return read, err
}
