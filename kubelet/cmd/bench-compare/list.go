package main

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/kubelet/internal/measure"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

// listing stalls a second node, so that it can take turns with an idle one.
func listing(b *bench) {
	shape, policy := measure.Machine(2, 64), topology.PolicySingleNUMANode
	r := newRivals(shape, policy, b.onTmpfs(), false).withResidents()
	socket := filepath.Join(b.onTmpfs(), "kubelet.sock")
	server := grpc.NewServer()
	api.RegisterPodResourcesListerServer(server, r.kubelet.PodResources(ctx))
	listener := must(podresources.Listen(ctx, socket))
	go func() { check(server.Serve(listener)) }()
	ourSocket := serve(b, r.node)
	kubelet := lists(socket)
	idle := lists(ourSocket)
	changed := listsAfterChange(ourSocket, func(pod *v1.Pod) { cycle(r.node, pod) })
	kubeletChanged := listsAfterChange(socket, func(pod *v1.Pod) {
		r.kubeletAdmits(pod)
		check(r.kubelet.Remove(pod))
	})

	disk := &slowDisk{}
	config := berthConfig(shape, policy, b.onTmpfs())
	config.FS = disk
	stalled := open(config)
	for _, pod := range measure.Residents() {
		must(stalled.Admit(ctx, pod))
	}
	var waiting sync.WaitGroup
	plugin := gpuOnEach(2, filepath.Join(b.onTmpfs(), "gpu.sock"))
	plugin.Behavior.Allocate = func(ctx context.Context, _ []string) (*deviceapi.AllocateResponse, error) {
		waiting.Done()
		<-ctx.Done()
		return nil, ctx.Err()
	}
	rivals{node: stalled}.startPlugin(plugin)
	admit := func(n int, description string) {
		waiting.Add(1)
		go func() { _, _ = stalled.Admit(ctx, measure.Pod(n, description)) }() // it never ends
		waiting.Wait()
	}
	admit(1000, measure.Container+" "+gpu+"=1")
	disk.stall = func() { waiting.Done(); select {} }
	admit(1001, measure.Container)
	busy := lists(serve(b, stalled))

	measure.Interleave(100, idle, kubelet, busy)
	measure.Faster("List over gRPC, 110 pods", idle, kubelet, 1.8)
	measure.Within("the same while admissions wait on a disk and a plugin", busy.Median(), "idle", idle.Median(), 1.5)
	measure.Interleave(100, changed, kubeletChanged)
	measure.Faster("List right after a change", changed, kubeletChanged, 1)
}

func serve(b *bench, node *berth.Node) (socket string) {
	socket = filepath.Join(b.onTmpfs(), "berth.sock")
	listener := must(podresources.Listen(ctx, socket))
	go func() { check(podresources.ServeOn(ctx, listener, node)) }()
	return socket
}

// lists times the stock client, decoding included.
func lists(socket string) *measure.Series {
	client := must(podresources.Dial(socket))
	return measure.Whole(30, func() { must(client.List(ctx, &api.ListPodResourcesRequest{})) })
}

// listsAfterChange has a pod come and go before each List, and does not count the time of that.
func listsAfterChange(socket string, change func(*v1.Pod)) *measure.Series {
	list := lists(socket)
	pod := measure.Pod(2000, measure.Container)
	return &measure.Series{Batch: 10, Sample: func() time.Duration {
		change(pod)
		return list.Sample()
	}}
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
