package main

import (
	"cmp"
	"context"
	"errors"
	"os"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/internal/publish"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/pool"
	"github.com/berth/berth/podresources"
)

// runPublisher is for berth-kubelet, which places the pods itself. It returns nil once ctx has ended.
func runPublisher(ctx context.Context, o options, api *cluster) error {
	connection, err := podresources.Dial(o.berthSocket)
	if err != nil {
		return err
	}
	defer connection.Close()
	follower := kubelet.NewViewFollower(connection)

	group, running := errgroup.WithContext(ctx)
	publisher, err := publishIfAsked(running, group, api, publish.Config{Source: follower, SourceHealthy: follower.Healthy})
	if err != nil {
		return err
	}
	healthy := func() error { return cmp.Or(follower.Healthy(), publisher.healthy()) }
	findings := func(context.Context) []*berthv1.Finding {
		if err := follower.Healthy(); err != nil {
			const advice = "start berth-kubelet on the node, or take the node out of its pool"
			return []*berthv1.Finding{{Kind: "socket", Fault: true, Problem: err.Error(), Advice: advice}}
		}
		return publisher.findings()
	}
	group.Go(func() error { return api.Run(running, func() {}) })
	group.Go(func() error { return follower.Run(running) })
	group.Go(func() error { api.reporter(findings).Run(running); return nil })
	group.Go(func() error { return serveHTTP(running, o.address, healthy, publisher.collectors()...) })
	if o.deliverTo == "" {
		return group.Wait()
	}
	group.Go(func() error { return pool.Deliver(running, o.poolConfig, o.deliverTo) })
	if err := group.Wait(); err != nil {
		return err
	}
	hasLeft, err := api.hasLeftPool(context.WithoutCancel(ctx), o.daemon())
	if !hasLeft {
		return err
	}
	if err := os.Remove(o.deliverTo); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// An optionalPublisher has none without --publish.
type optionalPublisher struct{ *publish.Publisher }

func publishIfAsked(ctx context.Context, group *errgroup.Group, api *cluster, config publish.Config) (optionalPublisher, error) {
	if !api.options.publish {
		return optionalPublisher{}, nil
	}
	config.Node = api.options.node
	config.APIServer = api.credentials
	config.Pods = api
	publisher, err := publish.New(config)
	if err != nil {
		return optionalPublisher{}, err
	}
	group.Go(func() error {
		publisher.Run(ctx)
		return nil
	})
	return optionalPublisher{publisher}, nil
}

func (p optionalPublisher) healthy() error {
	if p.Publisher == nil {
		return nil
	}
	return p.Healthy()
}

func (p optionalPublisher) collectors() []prometheus.Collector {
	if p.Publisher == nil {
		return nil
	}
	return []prometheus.Collector{p.Publisher}
}

func (p optionalPublisher) findings() []*berthv1.Finding {
	err := p.healthy()
	if err == nil {
		return nil
	}
	return []*berthv1.Finding{{
		Kind:    "publishing",
		Fault:   true,
		Problem: "berth-scheduler gets no view of the node: " + err.Error(),
		Advice:  "look at the log of Berth's pod on the node",
	}}
}
