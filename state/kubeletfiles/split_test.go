package kubeletfiles_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/state/kubeletfiles"
	"github.com/berth/berth/topology"
)

func randomPod(random *rand.Rand, name string) *v1.Pod {
	var containers []string
	if random.IntN(4) == 0 {
		containers = append(containers, fmt.Sprintf("pod cpu=8 memory=%dGi", 30+random.IntN(40)))
	}
	for range random.IntN(3) {
		kind := []string{"init", "sidecar"}[random.IntN(2)]
		containers = append(containers, fmt.Sprintf("%s cpu=1 memory=%dGi", kind, 1+random.IntN(60)))
	}
	for range 1 + random.IntN(2) {
		containers = append(containers, fmt.Sprintf("cpu=1 memory=%dGi", 1+random.IntN(50)))
	}
	return testpod.New(name, containers...)
}

// pinning has the memory nodes of the containers that keep running, and how much the pod holds in all. Of several
// init containers, the kubelet's file does not say which one needs the most.
func pinning(pod *ledger.Pod) string {
	text := fmt.Sprint("CPUs ", pod.CPUs())
	inits := 0
	for _, c := range pod.Containers {
		if c.Kind == ledger.Init {
			inits++
		} else {
			text += fmt.Sprintf("; %s on %v", c.Name, c.Mems)
		}
	}
	if inits > 1 {
		return text
	}
	var total int64
	for _, block := range pod.Memory() {
		total += block.Amounts.Of(v1.ResourceMemory)
	}
	return fmt.Sprint(text, "; bytes ", total)
}

func TestSplitMemoryStaysPinnedThroughAnExportAndAnImport(t *testing.T) {
	for seed := range uint64(60) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			ctx, random := t.Context(), rand.New(rand.NewPCG(seed, 0))
			config := testnode.Config(t, topology.Synthetic{Sockets: 3, CoresPerCache: 8, MemoryPerNode: 32 << 30})
			config.Alignment.Policy = topology.PolicyBestEffort
			config.Alignment.Scope = []topology.Scope{topology.ScopePod, topology.ScopeContainer}[seed%2]
			config.PodLevelResourceManagers = true
			config.Classes = class.Config{Default: "wide", Classes: []class.Class{{Name: "wide", Memory: class.Split}}}
			before := testnode.Run(t, config)
			var pods []*v1.Pod
			for i := range 4 {
				pod := randomPod(random, fmt.Sprint("p", i))
				if _, err := before.Admit(ctx, pod); err == nil {
					pods = append(pods, pod)
				}
			}
			dirs := kubeletfiles.Dirs{Root: t.TempDir()}
			expect.NoError(t, kubeletfiles.Export(before.Snapshot(), dirs))

			config.StateDir = "imported"
			config.FS = testnode.Config(t, testnode.Small).FS
			config.KubeletFiles = berth.KubeletFiles{Dirs: dirs, Import: true}
			after := testnode.Run(t, config)
			for _, pod := range pods {
				_, err := after.Admit(ctx, pod)
				expect.NoError(t, err)
			}
			for _, pod := range pods {
				expect.Equal(t, pinning(after.Snapshot().Pod(pod.UID)), pinning(before.Snapshot().Pod(pod.UID)))
			}
			expect.NoError(t, after.Snapshot().Check())
		})
	}
}
