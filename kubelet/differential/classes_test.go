package differential

import (
	"fmt"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubelet/internal/upstream"
	"github.com/berth/berth/state/kubeletfiles"
	"github.com/berth/berth/topology"
)

// A kubelet that starts admits every running pod again, under its own policy. docs/state.md has these outcomes.
func TestWhatAKubeletMakesOfPodsOfClasses(t *testing.T) {
	const kept = "what Berth gave it"
	for _, c := range []struct{ policy, class, container, want string }{
		{"single-numa-node", "cpuKind: isolated", "cpu=2 memory=1Gi", kept},
		{"single-numa-node", "cpus: shared", "cpu=2 memory=1Gi", "1,9/0"},
		{"single-numa-node", "cpus: shared", "cpu=10 memory=1Gi", "TopologyAffinityError"},
		{"single-numa-node", "cpus: shared-local", "cpu=500m memory=1Gi", kept},
		{"single-numa-node", "cpus: exclusive-and-shared", "cpu=2500m memory=1Gi", kept},
		{"single-numa-node", "memory: unpinned", "cpu=2 memory=1Gi", "1,9/0"},
		{"single-numa-node", "memory: unpinned", "cpu=2 memory=40Gi", "TopologyAffinityError"},
		{"single-numa-node", "topologyPolicy: fewest-numa-nodes, memory: split", "cpu=2 memory=40Gi", kept},
		{"single-numa-node", "topologyPolicy: fewest-numa-nodes", "cpu=10 memory=1Gi", "TopologyAffinityError"},
		{"best-effort", "topologyPolicy: fewest-numa-nodes", "cpu=10 memory=1Gi", kept},
		{"best-effort", "topologyPolicy: fewest-numa-nodes, memory: split", "cpu=10 memory=40Gi", kept},
	} {
		t.Run(fmt.Sprint(c), func(t *testing.T) {
			p := prepare(t, settingUnder(c.policy))
			p.berth.Machine.Isolated = cpuset.New(7, 15)
			var err error
			p.berth.Classes, err = berthconfig.Parse([]byte("classes: [{name: x, " + c.class + "}]"))
			expect.NoError(t, err)
			p.open()
			t.Cleanup(p.close)
			pod := testpod.InClass("x", "pod", c.container)
			grant, err := p.node.Admit(t.Context(), pod)
			expect.NoError(t, err)
			p.pods = []*v1.Pod{pod}

			dirs := kubeletfiles.Dirs{
				Root:          filepath.Join(p.berth.StateDir, "exported"),
				DevicePlugins: upstream.PluginDir,
			}
			expect.NoError(t, kubeletfiles.Export(p.node.Snapshot(), dirs))
			p.startKubelet(dirs.Root)
			got := p.kubelet.Admit(t.Context(), pod).Reason
			switch places, _ := p.kubelet.Places(pod); {
			case got != "":
			case describe(places...) == describe(grant.Containers()...):
				got = kept
			default:
				got = fmt.Sprintf("%v/%v", places[0].CPUs, places[0].Mems)
			}
			if got != c.want {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func settingUnder(policy string) setting {
	reserved := v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}
	return setting{
		shape: topology.Synthetic{Sockets: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30},
		config: &v1beta1.KubeletConfiguration{
			CPUManagerPolicy:      "static",
			ReservedSystemCPUs:    "0,8",
			MemoryManagerPolicy:   "Static",
			ReservedMemory:        []v1beta1.MemoryReservation{{Limits: reserved}},
			TopologyManagerPolicy: policy,
			TopologyManagerScope:  "container",
		},
	}
}
