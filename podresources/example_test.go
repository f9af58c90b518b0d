package podresources_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

func Example() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	dir, err := os.MkdirTemp("", "socket")
	check(err)
	defer os.RemoveAll(dir)
	machine, err := topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30}.Build()
	check(err)
	node, err := berth.Open(ctx, berth.Config{Machine: machine, StateDir: dir, CPU: cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 1}})
	check(err)
	defer node.Close()

	socket := filepath.Join(dir, "berth.sock")
	listener, err := podresources.Listen(ctx, socket)
	check(err)
	served := make(chan error)
	go func() { served <- podresources.ServeOn(ctx, listener, node) }()

	client, err := podresources.Dial(socket)
	check(err)
	defer client.Close()
	allocatable, err := client.GetAllocatableResources(ctx, &api.AllocatableResourcesRequest{}) // the kubelet's service
	check(err)
	fmt.Println("allocatable CPUs:", allocatable.GetCpuIds())
	now, err := client.GetState(ctx, &berthv1.GetStateRequest{}) // Berth's own
	check(err)
	for _, numa := range now.GetCapacity().GetNodes() {
		fmt.Println("free on NUMA node", numa.GetId(), "are", numa.GetFreeCpus())
	}
	stop()
	check(<-served)
	// Output:
	// allocatable CPUs: [1 2 3 4 5 6 7]
	// free on NUMA node 0 are 1-3
	// free on NUMA node 1 are 4-7
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
