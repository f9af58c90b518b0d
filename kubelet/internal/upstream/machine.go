package upstream

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"
	"k8s.io/kubelet/config/v1beta1"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

// machineInfo is the JSON of cAdvisor's MachineInfo. That type is in another module in each version of Kubernetes,
// and naming either would add that module to every fork that imports the adapter.
type machineInfo struct {
	CPUs    int        `json:"num_cores"`
	Cores   int        `json:"num_physical_cores"`
	Sockets int        `json:"num_sockets"`
	Nodes   []nodeInfo `json:"topology"`
	// These are the sums over the nodes.
	Memory    int64           `json:"memory_capacity"`
	HugePages []hugePagesInfo `json:"hugepages"`
}

type nodeInfo struct {
	ID        int             `json:"node_id"`
	Memory    int64           `json:"memory"`
	HugePages []hugePagesInfo `json:"hugepages"`
	Cores     []coreInfo      `json:"cores"`
	Distances []int           `json:"distances"`
}

type hugePagesInfo struct {
	KiB   int64 `json:"page_size"`
	Count int64 `json:"num_pages"`
}

type coreInfo struct {
	ID      int         `json:"core_id"`
	Threads []int       `json:"thread_ids"`
	Socket  int         `json:"socket_id"`
	Caches  []cacheInfo `json:"uncore_caches"`
}

type cacheInfo struct {
	ID    int    `json:"id"`
	Type  string `json:"type"`
	Level int    `json:"level"`
}

// machineFor describes a machine in the type that a function of the kubelet's takes.
func machineFor[Info, Result any](_ func(klog.Logger, *Info) (Result, error), m *topology.Machine) (*Info, error) {
	text, err := json.Marshal(describeMachine(m))
	if err != nil {
		return nil, err
	}
	info := new(Info)
	return info, json.Unmarshal(text, info)
}

func describeMachine(m *topology.Machine) machineInfo {
	info := machineInfo{CPUs: m.CPUs.Size(), Cores: len(m.Cores), Sockets: len(m.Sockets)}
	for _, node := range m.Nodes {
		out := nodeInfo{ID: node.ID, Memory: node.Memory, Distances: node.Distances}
		for _, pages := range node.HugePages {
			out.HugePages = append(out.HugePages, hugePagesInfo{KiB: pages.Size >> 10, Count: pages.Count})
			info.addHugePages(pages)
		}
		info.Memory += node.Memory
		for id, core := range m.Cores {
			if core.IsSubsetOf(node.CPUs) {
				out.Cores = append(out.Cores, coreInfo{
					ID:      id,
					Threads: core.List(),
					Socket:  slices.IndexFunc(m.Sockets, core.IsSubsetOf),
					Caches:  []cacheInfo{{ID: slices.IndexFunc(m.Caches, core.IsSubsetOf), Type: "Unified", Level: 3}},
				})
			}
		}
		info.Nodes = append(info.Nodes, out)
	}
	return info
}

func (info *machineInfo) addHugePages(pages topology.HugePages) {
	for i := range info.HugePages {
		if info.HugePages[i].KiB == pages.Size>>10 {
			info.HugePages[i].Count += pages.Count
			return
		}
	}
	info.HugePages = append(info.HugePages, hugePagesInfo{KiB: pages.Size >> 10, Count: pages.Count})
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
