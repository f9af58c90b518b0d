// Command writer admits some pods in a state folder, and prints what they hold. It is written against the first
// release, and is built with that and with today's code.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/yaml"

	"github.com/berth/berth"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/topology"
)

const policies = `
cpuManagerPolicy: static
reservedSystemCPUs: "0,8"
memoryManagerPolicy: Static
reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]
topologyManagerPolicy: best-effort
topologyManagerScope: pod
featureGates: {PodLevelResourceManagers: true}
`

var specs = []string{
	`containers: [{name: a, resources: {limits: {cpu: 2, memory: 20Gi}}}]`,
	`{initContainers: [
	  {name: a, resources: {limits: {cpu: 4, memory: 2Gi}}},
	  {name: b, restartPolicy: Always, resources: {limits: {cpu: 1, memory: 1Gi}}}],
	  containers: [{name: c, resources: {limits: {cpu: 2, memory: 1Gi}}}]}`,
	`{resources: {requests: {cpu: 4, memory: 4Gi}, limits: {cpu: 4, memory: 4Gi}},
	  containers: [{name: a, resources: {limits: {cpu: 2, memory: 1Gi}}}, {name: b}]}`,
	`containers: [{name: a, resources: {requests: {cpu: 1}}}]`,
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	ctx := context.Background()
	config := must(kubeletconfig.Parse([]byte(policies)))
	config.Machine = must(
		topology.Synthetic{Sockets: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}.Build(),
	)
	config.StateDir = os.Args[1]
	node := must(berth.Open(ctx, config))
	fmt.Println(node.Snapshot().Len(), "pods,", len(node.Report().Displaced)+len(node.Report().Damage), "faults")
	for i, spec := range specs {
		pod := &v1.Pod{}
		pod.Namespace = "default"
		pod.Name = fmt.Sprint("p", i)
		pod.UID = types.UID(pod.Name)
		must(0, yaml.Unmarshal([]byte(spec), &pod.Spec))
		grant := must(node.Admit(ctx, pod))
		for _, place := range append(grant.Containers(), grant.PodLevel()) {
			fmt.Println(i, place.Container, place.CPUs, place.Mems)
		}
	}
	must(0, node.Close())
}
