// Quickstart admits a few pods on a made-up machine, reads them back over the podresources socket,
// and restarts from the checkpoint. It needs no root, and leaves nothing behind.
package main

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	podresourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

//go:embed pods.yaml
var manifests string

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	dir, err := os.MkdirTemp("", "berth")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)

	// On a real node: topology.Discover(os.DirFS("/")).
	machine, err := topology.Synthetic{
		Sockets: 2, CoresPerCache: 8, ThreadsPerCore: 2,
		MemoryPerNode: 64 << 30, HugePagesPerNode: []topology.HugePages{{Size: 1 << 30, Count: 8}},
	}.Build()
	if err != nil {
		return err
	}
	config := berth.Config{
		Machine:  machine,
		StateDir: filepath.Join(dir, "state"),
		CPU:      cpumanager.Config{Policy: cpumanager.PolicyStatic, Reserved: cpuset.New(0, 16)},
		Memory: memorymanager.Config{
			Policy:   memorymanager.PolicyStatic,
			Reserved: []memorymanager.Reservation{{Node: 0, Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("2Gi")}}},
		},
		Alignment: topology.Alignment{Policy: topology.PolicySingleNUMANode, Scope: topology.ScopePod},
	}
	socket := filepath.Join(dir, "podresources.sock")

	fmt.Println("Admitting pods on 2 NUMA nodes of 16 CPUs, each pod on a single node:")
	err = withNode(ctx, config, socket, func(node *berth.Node) error {
		if err := admitAll(ctx, node); err != nil {
			return err
		}
		fmt.Println("\nThe podresources socket lists:")
		return list(ctx, socket)
	})
	if err != nil {
		return err
	}
	fmt.Println("\nAfter a restart from the checkpoint:")
	return withNode(ctx, config, socket, func(*berth.Node) error { return list(ctx, socket) })
}

// withNode runs a node and its podresources server for as long as use takes.
func withNode(ctx context.Context, config berth.Config, socket string, use func(*berth.Node) error) error {
	node, err := berth.Open(ctx, config)
	if err != nil {
		return err
	}
	listener, err := podresources.Listen(ctx, socket)
	if err != nil {
		return errors.Join(err, node.Close())
	}
	ctx, stop := context.WithCancel(ctx)
	var background errgroup.Group
	background.Go(func() error { return node.Run(ctx) })
	background.Go(func() error { return podresources.ServeOn(ctx, listener, node) })

	err = use(node)
	stop()
	return errors.Join(err, background.Wait(), node.Close())
}

func admitAll(ctx context.Context, node *berth.Node) error {
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		var pod v1.Pod
		if err := yaml.UnmarshalStrict([]byte(manifest), &pod); err != nil {
			return err
		}
		grant, err := node.Admit(ctx, &pod)
		if refusal, ok := errors.AsType[*berth.Refusal](err); ok {
			fmt.Printf("  %s is refused (retryable: %t):\n    %v\n", pod.Name, refusal.Retryable, refusal)
			continue
		}
		if err != nil {
			return err
		}
		for _, place := range grant.Containers() {
			cpus, mems := cmp.Or(place.CPUs.String(), "shared"), cmp.Or(place.Mems.String(), "any")
			fmt.Printf("  %-17s CPUs %-14s memory nodes %s\n", pod.Name+"/"+place.Container, cpus, mems)
		}
	}
	fmt.Printf("  The shared pool is now %v.\n", node.SharedCPUs())
	return nil
}

// list uses nothing of Berth's: any client of the kubelet's socket works.
func list(ctx context.Context, socket string) error {
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	reply, err := podresourcesapi.NewPodResourcesListerClient(conn).List(ctx, &podresourcesapi.ListPodResourcesRequest{})
	if err != nil {
		return err
	}
	for _, pod := range reply.GetPodResources() {
		for _, c := range pod.GetContainers() {
			fmt.Printf("  %-17s CPUs %v", pod.GetName()+"/"+c.GetName(), c.GetCpuIds())
			for _, memory := range c.GetMemory() {
				size := resource.NewQuantity(int64(memory.GetSize()), resource.BinarySI)
				fmt.Printf(", %v %s on node %d", size, memory.GetMemoryType(), memory.GetTopology().GetNodes()[0].GetID())
			}
			fmt.Println()
		}
	}
	return nil
}
