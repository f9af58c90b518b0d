// Command gpudriver stands in for NVIDIA's DRA driver in a guest. It has two made-up GPUs on each of two NUMA nodes.
// A container that has one finds its name in the variable GPU.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"

	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	"k8s.io/dynamic-resource-allocation/resourceslice"

	"github.com/berth/berth/internal/testing/testslice"
	"github.com/berth/berth/kubelet/internal/testdriver"
)

func main() {
	kubeconfig := flag.String("kubeconfig", "", "an administrator's")
	node := flag.String("node", "", "the node's name")
	flag.Parse()
	if err := start(context.Background(), *kubeconfig, *node); err != nil {
		log.Fatal(err)
	}
	select {}
}

func start(ctx context.Context, kubeconfig, node string) error {
	config, err := clientcmd.BuildConfigFromFlags("", kubeconfig)
	if err != nil {
		return err
	}
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	gpus := testslice.Board{NUMANodes: 2, Slots: 4, SaysNUMANode: true}.GPUs(node).Spec.Devices
	if err := writeCDISpec(gpus); err != nil {
		return err
	}
	for _, class := range testslice.DeviceClasses() {
		if _, err := client.ResourceV1().DeviceClasses().Create(ctx, class, metav1.CreateOptions{}); err != nil {
			return err
		}
	}
	driver := testdriver.New(testslice.GPUDriver)
	helper, err := driver.Serve(ctx, client, kubeletplugin.KubeletRegistryDir, kubeletplugin.NodeName(node))
	if err != nil {
		return err
	}
	pool := resourceslice.Pool{Slices: []resourceslice.Slice{{Devices: gpus}}}
	return helper.PublishResources(ctx, resourceslice.DriverResources{Pools: map[string]resourceslice.Pool{node: pool}})
}

func writeCDISpec(gpus []resourceapi.Device) error {
	spec := fmt.Appendf(nil, "cdiVersion: 0.5.0\nkind: %s/device\ndevices:\n", testslice.GPUDriver)
	for _, gpu := range gpus {
		spec = fmt.Appendf(spec, "- {name: %s, containerEdits: {env: [GPU=%[1]s]}}\n", gpu.Name)
	}
	return errors.Join(os.MkdirAll("/etc/cdi", 0o750), os.WriteFile("/etc/cdi/gpus.yaml", spec, 0o600))
}
