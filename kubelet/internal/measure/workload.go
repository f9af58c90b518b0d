package measure

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

// Container is the usual one.
const Container = "cpu=2 memory=1Gi"

// Machine has two sockets, two threads in each core, and 256 GiB on each node.
func Machine(nodes, cpus int) topology.Synthetic {
	return topology.Synthetic{
		Sockets:        2,
		NodesPerSocket: nodes / 2,
		CoresPerCache:  cpus / nodes / 2,
		ThreadsPerCore: 2,
		MemoryPerNode:  256 << 30,
	}
}

// StaticPolicies reserves 2 CPUs and 1 GiB.
func StaticPolicies(policy topology.Policy) *v1beta1.KubeletConfiguration {
	reserved := v1beta1.MemoryReservation{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}}
	return &v1beta1.KubeletConfiguration{
		CPUManagerPolicy:             "static",
		KubeReserved:                 map[string]string{"cpu": "2"},
		MemoryManagerPolicy:          "Static",
		ReservedMemory:               []v1beta1.MemoryReservation{reserved},
		TopologyManagerPolicy:        string(policy),
		TopologyManagerScope:         "container",
		TopologyManagerPolicyOptions: map[string]string{"max-allowable-numa-nodes": "64"},
	}
}

// Residents are 110 pods with pinned memory, of which the first 20 have exclusive CPUs.
func Residents() (pods []*v1.Pod) {
	for i := range 110 {
		description := "cpu=100m memory=1Gi"
		if i < 20 {
			description = Container
		}
		pods = append(pods, Pod(i, description))
	}
	return pods
}

// Pod has a name and a UID of the usual lengths.
func Pod(n int, containers ...string) *v1.Pod {
	pod := testpod.New(fmt.Sprintf("%08d-0000-4000-8000-000000000000", n), containers...)
	pod.Name = fmt.Sprintf("workload-7d9c6b5f4-%05d", n)
	return pod
}
