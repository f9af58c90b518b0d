package placement_test

import (
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

func TestARepairUnpinsNoPodThatStillFits(t *testing.T) {
	r := testnode.Open(t, flatConfig(t))
	r.MustAdmit("a", cpus("3"))
	r.MustAdmit("b", cpus("6"))

	reconfigure(r, flatConfig(t, 1, 6, 7, 8, 9))
	r.ExpectCPUs("a", "2-4")
	r.ExpectCPUs("b", "")

	r = restart(r, flatConfig(t))
	r.ExpectCPUs("a", "2-4")
	r.ExpectCPUs("b", "1,5-9")
}

func TestAResizeTakesNoNodeFromMemory(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Alignment.Policy = topology.PolicyBestEffort
	r := testnode.Open(t, config)
	r.MustAdmit("a", "cpu=2 memory=20Gi")
	crowded := testnode.SmallConfig(t)
	crowded.Alignment = config.Alignment
	crowded.Memory.Reserved = []memorymanager.Reservation{reservation(0, "20Gi")}
	reconfigure(r, crowded)
	reconfigure(r, config)
	r.MustAdmit("b", "cpu=8 memory=12Gi")
	expect.Equal(t, r.MustStart("a", "1").Mems.String(), "1")

	expect.Equal(t, refuseResize(r, "cpu=2 memory=21Gi").Retryable, true)
}

func TestOneThreadCoresAreKeptForOddCounts(t *testing.T) {
	config := testnode.Config(t, topology.Synthetic{
		CoresPerCache: 5, ThreadsPerCore: 2, MemoryPerNode: 32 << 30, Offline: cpuset.New(6, 7),
	})
	config.CPU.Options.FullPCPUsOnly = true
	s := simulate(t, config)
	s.admit("even", cpus("2"))
	s.admit("odd", cpus("1"))
	s.admit("odder", cpus("3"))
}

func TestTheLastSharedCPUStaysWhileAContainerRunsThere(t *testing.T) {
	r := testnode.Open(t, strictConfig(t))
	r.MustAdmit("web", "burstable cpu=1")
	r.MustAdmit("a", cpus("8"))
	r.MustStart("web", "1")

	expect.Mentions(t, r.MustRefuse("b", cpus("1")), "shared pool", "default/web")
	expect.Mentions(t, refuseResize(r, cpus("9")), "shared pool")

	expect.NoError(t, r.ContainerStopped(t.Context(), "1"))
	r.MustAdmit("b", cpus("1"))
}

func TestASharedPoolThatGoesOfflineGetsTheLatestPodsCPUs(t *testing.T) {
	changes := map[string]func(r *testnode.Rig) *testnode.Rig{
		"while the node runs": func(r *testnode.Rig) *testnode.Rig {
			reconfigure(r, strictConfig(t, 9))
			return r
		},
		"while it is down": func(r *testnode.Rig) *testnode.Rig {
			r = restart(r, strictConfig(t, 9))
			r.MustSweep(testnode.Listing("a", "b", "web").Runs("web", "1"))
			return r
		},
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			r := testnode.Open(t, strictConfig(t))
			r.MustAdmit("a", cpus("6"))
			r.MustAdmit("b", cpus("2"))
			r.MustAdmit("web", "burstable cpu=1")
			r.MustStart("web", "1")

			r = change(r)
			expect.Equal(t, r.SharedCPUs().String(), "7-8")
			r.ExpectCPUs("a", "1-6")

			reconfigure(r, strictConfig(t))
			r.ExpectCPUs("b", "7-8")
		})
	}
}

func TestAnEmptySharedPoolInWhichNothingRunsCostsNoPod(t *testing.T) {
	r := testnode.Open(t, strictConfig(t))
	r.MustAdmit("a", cpus("9"))
	r.MustAdmit("web", "burstable cpu=1")
	r = restart(r, strictConfig(t))
	r.MustSweep(testnode.Listing("a", "web").Runs("a", "1"))
	r.ExpectCPUs("a", "1-9")
}
