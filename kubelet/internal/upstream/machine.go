package upstream

import (
	"slices"

	cadvisor "github.com/google/cadvisor/lib/model"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kubelet/config/v1beta1"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

// machineInfo describes the machine as cAdvisor would.
func machineInfo(m *topology.Machine) *cadvisor.MachineInfo {
	info := &cadvisor.MachineInfo{NumCores: m.CPUs.Size(), NumPhysicalCores: len(m.Cores), NumSockets: len(m.Sockets)}
	for _, node := range m.Nodes {
		out := cadvisor.Node{Id: node.ID, Memory: uint64(node.Memory)}
		for _, pages := range node.HugePages {
			out.HugePages = append(out.HugePages, cadvisor.HugePagesInfo{PageSize: uint64(pages.Size >> 10), NumPages: uint64(pages.Count)})
		}
		for _, distance := range node.Distances {
			out.Distances = append(out.Distances, uint64(distance))
		}
		for id, core := range m.Cores {
			if core.IsSubsetOf(node.CPUs) {
				out.Cores = append(out.Cores, cadvisor.Core{
					Id: id, Threads: core.List(), SocketID: slices.IndexFunc(m.Sockets, core.IsSubsetOf),
					UncoreCaches: []cadvisor.Cache{{Id: slices.IndexFunc(m.Caches, core.IsSubsetOf), Level: 3, Type: "Unified"}},
				})
			}
		}
		info.Topology = append(info.Topology, out)
	}
	return info
}

type reservations struct {
	cpus   cpuset.CPUSet
	memory []kubeletconfig.MemoryReservation
	total  v1.ResourceList // the node-allocatable reservation, which the others must add up to
}

func reservationsOf(conf *v1beta1.KubeletConfiguration) (r reservations, err error) {
	if r.cpus, err = cpuset.Parse(conf.ReservedSystemCPUs); err != nil {
		return r, err
	}
	r.total = v1.ResourceList{v1.ResourceCPU: *resource.NewQuantity(int64(r.cpus.Size()), resource.DecimalSI)}
	if cpu := conf.KubeReserved["cpu"]; r.cpus.IsEmpty() && cpu != "" {
		if r.total[v1.ResourceCPU], err = resource.ParseQuantity(cpu); err != nil {
			return r, err
		}
	}
	for _, reservation := range conf.ReservedMemory {
		r.memory = append(r.memory, kubeletconfig.MemoryReservation{NumaNode: reservation.NumaNode, Limits: reservation.Limits})
		for name, quantity := range reservation.Limits {
			sum := r.total[name]
			sum.Add(quantity)
			r.total[name] = sum
		}
	}
	return r, nil
}
