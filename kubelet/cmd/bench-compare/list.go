package main

import (
	"context"
	"path/filepath"
	"sync"

	"google.golang.org/grpc"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

// listing stalls a second node, so that it can take turns with an idle one.
func listing(b *bench) {
	shape, policy := machine(2, 64), topology.PolicySingleNUMANode
	r := newRivals(shape, policy, b.onTmpfs(), false).withResidents()
	socket := filepath.Join(b.onTmpfs(), "kubelet.sock")
	server := grpc.NewServer()
	api.RegisterPodResourcesListerServer(server, r.kubelet.PodResources(ctx))
	listener := must(podresources.Listen(ctx, socket))
	go func() { check(server.Serve(listener)) }()
	kubelet, idle := lists(socket), lists(serve(b, r.node))

	disk := &slowDisk{}
	config := berthConfig(shape, policy, b.onTmpfs())
	config.FS = disk
	stalled := open(config)
	for _, pod := range residents() {
		must(stalled.Admit(ctx, pod))
	}
	var waiting sync.WaitGroup
	rivals{node: stalled}.startPlugin(filepath.Join(b.onTmpfs(), "gpu.sock"), 2, berthtest.PluginBehavior{
		Allocate: func(ctx context.Context, _ []string) (*deviceapi.AllocateResponse, error) {
			waiting.Done()
			<-ctx.Done()
			return nil, ctx.Err()
		},
	})
	admit := func(n int, description string) {
		waiting.Add(1)
		go func() { _, _ = stalled.Admit(ctx, podWithUID(n, description)) }() // it never ends
		waiting.Wait()
	}
	admit(1000, container+" "+gpu+"=1")
	disk.stall = func() { waiting.Done(); select {} }
	admit(1001, container)
	busy := lists(serve(b, stalled))

	interleave(100, idle, kubelet, busy)
	faster("List over gRPC, 110 pods", idle, kubelet, 1.8)
	within("the same while admissions wait on a disk and a plugin", busy.median(), "idle", idle.median(), 1.5)
}

func serve(b *bench, node *berth.Node) (socket string) {
	socket = filepath.Join(b.onTmpfs(), "berth.sock")
	listener := must(podresources.Listen(ctx, socket))
	go func() { check(podresources.ServeOn(ctx, listener, node)) }()
	return socket
}

// lists times the stock client, decoding included.
func lists(socket string) *series {
	client := must(podresources.Dial(socket))
	return whole(30, func() { must(client.List(ctx, &api.ListPodResourcesRequest{})) })
}

// slowDisk is the real file system, with a hook in each sync of a file.
type slowDisk struct {
	checkpoint.OS
	stall func()
}

func (d *slowDisk) Create(name string) (checkpoint.File, error) {
	file, err := d.OS.Create(name)
	return slowFile{file, d}, err
}

type slowFile struct {
	checkpoint.File
	disk *slowDisk
}

func (f slowFile) Sync() error {
	if f.disk.stall != nil {
		f.disk.stall()
	}
	return f.File.Sync()
}
