package berth_test

import (
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

// flatConfig has one NUMA node with the CPUs 0-9, of which 0 is reserved.
func flatConfig(t failer, offline ...int) berth.Config {
	t.Helper()
	shape := topology.Synthetic{CoresPerCache: 10, MemoryPerNode: 32 << 30, Offline: cpuset.New(offline...)}
	return staticConfig(t, shape)
}

// strictConfig is flatConfig with a shared pool that can run out.
func strictConfig(t failer, offline ...int) berth.Config {
	t.Helper()
	config := flatConfig(t, offline...)
	config.CPU.Options.StrictCPUReservation = true
	return config
}

func (r *rig) reconfigure(config berth.Config) berth.Report {
	r.t.Helper()
	report, err := r.Reconfigure(r.t.Context(), config)
	must(r.t, err)
	must(r.t, r.Snapshot().Check())
	return report
}

func (r *rig) restart(config berth.Config) *rig {
	r.t.Helper()
	r.close()
	config.FS = r.config.FS
	return open(r.t, config)
}

func TestARepairUnpinsNoPodThatStillFits(t *testing.T) {
	r := open(t, flatConfig(t))
	r.admit("a", cpus("3"))
	r.admit("b", cpus("6"))

	r.reconfigure(flatConfig(t, 1, 6, 7, 8, 9))
	r.expectCPUs("a", "2-4")
	r.expectCPUs("b", "")

	r = r.restart(flatConfig(t))
	r.expectCPUs("a", "2-4")
	r.expectCPUs("b", "1,5-9")
}

func TestAResizeTakesNoNodeFromMemory(t *testing.T) {
	config := smallConfig(t)
	config.Alignment.Policy = topology.PolicyBestEffort
	r := open(t, config)
	r.admit("a", "cpu=2 memory=20Gi")
	crowded := smallConfig(t)
	crowded.Alignment = config.Alignment
	crowded.Memory.Reserved = []memorymanager.Reservation{reservation(0, "20Gi")}
	r.reconfigure(crowded)
	r.reconfigure(config)
	r.admit("b", "cpu=8 memory=12Gi")
	same(t, r.start("a", "1").Mems.String(), "1")

	same(t, r.refuseResize("cpu=2 memory=21Gi").Retryable, true)
}

func TestOneThreadCoresAreKeptForOddCounts(t *testing.T) {
	config := staticConfig(t, topology.Synthetic{
		CoresPerCache: 5, ThreadsPerCore: 2, MemoryPerNode: 32 << 30, Offline: cpuset.New(6, 7),
	})
	config.CPU.Options.FullPCPUsOnly = true
	r := open(t, config)
	r.admit("even", cpus("2"))
	r.admit("odd", cpus("1"))
	r.admit("odder", cpus("3"))
}

func TestTheLastSharedCPUStaysWhileAContainerRunsThere(t *testing.T) {
	r := open(t, strictConfig(t))
	r.admit("web", "burstable cpu=1")
	r.admit("a", cpus("8"))
	r.start("web", "1")

	mentions(t, r.refuse("b", cpus("1")), "shared pool", "default/web")
	mentions(t, r.refuseResize(cpus("9")), "shared pool")

	must(t, r.ContainerStopped(t.Context(), "1"))
	r.admit("b", cpus("1"))
}

func TestASharedPoolThatGoesOfflineGetsTheLatestPodsCPUs(t *testing.T) {
	changes := map[string]func(r *rig) *rig{
		"while the node runs": func(r *rig) *rig {
			r.reconfigure(strictConfig(t, 9))
			return r
		},
		"while it is down": func(r *rig) *rig {
			r = r.restart(strictConfig(t, 9))
			r.sweep(listing("a", "b", "web").runs("web", "1"))
			return r
		},
	}
	for name, change := range changes {
		t.Run(name, func(t *testing.T) {
			r := open(t, strictConfig(t))
			r.admit("a", cpus("6"))
			r.admit("b", cpus("2"))
			r.admit("web", "burstable cpu=1")
			r.start("web", "1")

			r = change(r)
			same(t, r.SharedCPUs().String(), "7-8")
			r.expectCPUs("a", "1-6")

			r.reconfigure(strictConfig(t))
			r.expectCPUs("b", "7-8")
		})
	}
}

func TestAnEmptySharedPoolInWhichNothingRunsCostsNoPod(t *testing.T) {
	r := open(t, strictConfig(t))
	r.admit("a", cpus("9"))
	r.admit("web", "burstable cpu=1")
	r = r.restart(strictConfig(t))
	r.sweep(listing("a", "web").runs("a", "1"))
	r.expectCPUs("a", "1-9")
}
