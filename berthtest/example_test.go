package berthtest_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/topology"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

// awaitDevices looks after each change, since a plugin registers first and lists its devices later.
func awaitDevices(node *berth.Node, resource v1.ResourceName) {
	for {
		changed := node.DevicesChanged()
		if count := node.DeviceStatus().Allocatable[resource]; !count.IsZero() {
			return
		}
		<-changed
	}
}

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "berth")
	check(err)
	defer os.RemoveAll(dir)
	node, err := berth.Open(ctx, berth.Config{
		Machine:   berthtest.Machine(),
		StateDir:  filepath.Join(dir, "state"),
		CPU:       cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 2},
		Alignment: topology.Alignment{Policy: topology.PolicySingleNUMANode},
		Devices:   plugin.Config{WatchDir: dir},
	})
	check(err)
	defer node.Close()
	go func() { check(node.Run(ctx)) }()

	gpus, err := berthtest.StartPlugin(ctx, berthtest.PluginConfig{
		Resource: "example.com/gpu",
		Socket:   filepath.Join(dir, "gpu.sock"),
		Devices:  []*api.Device{berthtest.Device("gpu0", 1)},
	})
	check(err)
	defer gpus.Stop()
	awaitDevices(node, "example.com/gpu")

	pod, err := berthtest.Pod("trainer", "cpu=2 memory=1Gi example.com/gpu=1")
	check(err)
	grant, err := node.Admit(ctx, pod)
	check(err)
	fmt.Println(grant.Container("c0").CPUs, grant.Container("c0").Devices)
	// Output: 4,12 map[example.com/gpu:[gpu0]]
}

func ExamplePod() {
	_, err := berthtest.Pod("web", "sidcar cpu=1")
	fmt.Println(err != nil)
	pod, _ := berthtest.Pod("web", "sidecar cpu=1", "burstable cpu=2")
	fmt.Println(*pod.Spec.InitContainers[0].RestartPolicy, pod.Spec.Containers[0].Resources.Limits)
	// Output:
	// true
	// Always map[]
}
