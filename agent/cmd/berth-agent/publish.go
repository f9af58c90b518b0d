package main

import (
	"cmp"
	"context"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/internal/publish"
	"github.com/berth/berth/podresources"
)

// publishAlone is for berth-kubelet, which places the pods itself. It returns nil once ctx has ended.
func publishAlone(ctx context.Context, o options) error {
	pods, credentials, err := newInformer(ctx, o)
	if err != nil {
		return err
	}
	connection, err := podresources.Dial(o.berthSocket)
	if err != nil {
		return err
	}
	defer connection.Close()
	follower := kubelet.NewViewFollower(connection)
	publisher, err := publish.New(publish.Config{
		Node: o.node, APIServer: credentials, Source: follower, Pods: pods, SourceHealthy: follower.Healthy,
	})
	if err != nil {
		return err
	}
	healthy := func() error { return cmp.Or(follower.Healthy(), publisher.Healthy()) }

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return pods.Run(ctx, func() {}) })
	group.Go(func() error { return follower.Run(ctx) })
	group.Go(func() error { return serveHTTP(ctx, o.address, healthy, publisher) })
	publisher.Run(ctx)
	return group.Wait()
}

// publishIfAsked returns the publisher's metrics, if it has started one.
func publishIfAsked(
	ctx context.Context,
	group *errgroup.Group,
	o options,
	config publish.Config,
) ([]prometheus.Collector, error) {
	if !o.publish {
		return nil, nil
	}
	config.Node = o.node
	publisher, err := publish.New(config)
	if err != nil {
		return nil, err
	}
	group.Go(func() error {
		publisher.Run(ctx)
		return nil
	})
	return []prometheus.Collector{publisher}, nil
}
