package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/kubelet/config/v1beta1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubelet/internal/upstream"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/topology"
)

const (
	gpu       = "example.com/gpu"
	container = "cpu=2 memory=1Gi"
)

// A case's process ends with the case, so nothing here is cancelled or closed.
var ctx = context.Background()

type bench struct{ disk string }

func (b *bench) onDisk() string { return must(os.MkdirTemp(b.disk, "")) }

// onTmpfs returns a folder in the private /var/lib/kubelet.
func (b *bench) onTmpfs() string { return must(os.MkdirTemp(filepath.Dir(upstream.PluginDir), "")) }

// machine has two sockets, two threads in each core, and 256 GiB on each node.
func machine(nodes, cpus int) topology.Synthetic {
	return topology.Synthetic{Sockets: 2, NodesPerSocket: nodes / 2, CoresPerCache: cpus / nodes / 2, ThreadsPerCore: 2, MemoryPerNode: 256 << 30}
}

func staticPolicies(policy topology.Policy) *v1beta1.KubeletConfiguration {
	return &v1beta1.KubeletConfiguration{
		CPUManagerPolicy: "static", KubeReserved: map[string]string{"cpu": "2"}, MemoryManagerPolicy: "Static",
		ReservedMemory:        []v1beta1.MemoryReservation{{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}}},
		TopologyManagerPolicy: string(policy), TopologyManagerScope: "container",
		TopologyManagerPolicyOptions: map[string]string{"max-allowable-numa-nodes": "64"},
	}
}

func berthConfig(shape topology.Synthetic, policy topology.Policy, dir string) berth.Config {
	config := must(kubeletconfig.From(staticPolicies(policy)))
	config.Machine, config.StateDir = must(shape.Build()), dir
	return config
}

func open(config berth.Config) *berth.Node {
	node := must(berth.Open(ctx, config))
	go func() { check(node.Run(ctx)) }()
	return node
}

// rivals are a kubelet and a Berth node with the same machine, policies and folder.
type rivals struct {
	kubelet *upstream.Kubelet
	node    *berth.Node
}

func newRivals(shape topology.Synthetic, policy topology.Policy, dir string, devices bool) rivals {
	config := berthConfig(shape, policy, filepath.Join(dir, "berth"))
	return rivals{
		kubelet: must(upstream.Start(ctx, upstream.Config{Machine: config.Machine, Kubelet: staticPolicies(policy), StateDir: dir, Devices: devices})),
		node:    open(config),
	}
}

// residents are 110 pods with pinned memory, of which 20 have exclusive CPUs.
func residents() (pods []*v1.Pod) {
	for i := range 110 {
		description := "cpu=100m memory=1Gi"
		if i < 20 {
			description = container
		}
		pods = append(pods, podWithUID(i, description))
	}
	return pods
}

// podWithUID has a name and a UID of the usual lengths.
func podWithUID(n int, containers ...string) *v1.Pod {
	pod := testpod.New(fmt.Sprintf("%08d-0000-4000-8000-000000000000", n), containers...)
	pod.Name = fmt.Sprintf("workload-7d9c6b5f4-%05d", n)
	return pod
}

func (r rivals) withResidents() rivals {
	for _, pod := range residents() {
		r.kubeletAdmits(pod)
		must(r.node.Admit(ctx, pod))
	}
	return r
}

func (r rivals) kubeletAdmits(pod *v1.Pod) {
	if result := r.kubelet.Admit(ctx, pod); !result.Admit {
		check(errors.New(result.Message))
	}
}

// startPlugin gives the node, and the kubelet if there is one, a GPU on each NUMA node.
func (r rivals) startPlugin(socket string, nodes int, behaviour berthtest.PluginBehavior) {
	var devices []*api.Device
	for node := range nodes {
		devices = append(devices, berthtest.Device(fmt.Sprint("gpu", node), node))
	}
	p := must(berthtest.StartPlugin(ctx, berthtest.PluginConfig{Resource: gpu, Socket: socket, Devices: devices, Behavior: behaviour}))
	check(r.node.RegisterDevicePlugin(ctx, plugin.Endpoint{Resource: gpu, Socket: socket, Versions: []string{api.Version}}))
	if r.kubelet != nil {
		check(p.Register(ctx))
	}
	check(wait.PollUntilContextTimeout(ctx, time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		pool, _ := r.node.Snapshot().Usage().Pool(gpu)
		return pool.Connected() && (r.kubelet == nil || r.kubelet.HealthyDevices(gpu) > 0), nil
	}))
}

func cycle(node *berth.Node, pod *v1.Pod) {
	must(node.Admit(ctx, pod))
	check(node.Release(ctx, pod.UID))
}
