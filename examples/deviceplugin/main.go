// Deviceplugin runs a small NUMA-aware device plugin against a node, and shows a container's CPUs
// following its devices.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/topology"
)

func main() {
	if err := run(klog.NewContext(context.Background(), klog.Logger{})); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "berth")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	node, err := berth.Open(ctx, berth.Config{
		Machine:   berthtest.Machine(),
		StateDir:  filepath.Join(dir, "state"),
		CPU:       cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 2},
		Alignment: topology.Alignment{Policy: topology.PolicySingleNUMANode},
		Devices:   plugin.Config{Dir: dir},
	})
	if err != nil {
		return err
	}

	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return node.Run(ctx) })
	group.Go(func() error { return servePlugin(ctx, dir) })
	group.Go(func() error {
		defer stop()
		return startPod(ctx, node)
	})
	return errors.Join(group.Wait(), node.Close())
}

func startPod(ctx context.Context, node *berth.Node) error {
	for {
		changed := node.DevicesChanged()
		if count := node.DeviceStatus().Allocatable[resourceName]; !count.IsZero() {
			fmt.Printf("The node has %v of %s.\n", &count, resourceName)
			break
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}

	pod, err := berthtest.Pod("inference", "cpu=4 memory=2Gi "+resourceName+"=2")
	if err != nil {
		return err
	}
	grant, err := node.Admit(ctx, pod)
	if err != nil {
		return err
	}
	place := grant.Container("c0")
	fmt.Printf("The pod gets %v and CPUs %v, all on NUMA node %v.\n", place.Devices[resourceName], place.CPUs, place.Nodes)

	options, err := node.PrepareContainer(ctx, pod.UID, "c0")
	if err != nil {
		return err
	}
	fmt.Printf("Its container starts with %v and %v.\n", options.Env, options.DeviceNodes)
	return nil
}
