package placement_test

import (
	"context"
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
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

func resized(t *testing.T, config berth.Config, shape topology.Synthetic) berth.Config {
	t.Helper()
	config.Machine = testnode.Config(t, shape).Machine
	return config
}

func TestAPodLevelAllocationOfSplitMemoryIsRepaired(t *testing.T) {
	for memory, want := range map[int64]string{28 << 30: "0-1", 16 << 30: ""} {
		config := testnode.SmallConfig(t)
		config.Alignment = topology.Alignment{Policy: topology.PolicyBestEffort, Scope: topology.ScopePod}
		config.PodLevelResourceManagers = true
		config.Classes.Classes = []class.Class{{Name: "wide", Memory: class.Split}}
		r := testnode.Open(t, config)
		r.MustAdmitAs("wide", "a", "pod cpu=4 memory=44Gi", "cpu=2 memory=30Gi", "")
		r.MustAdmit("b", "cpu=2 memory=8Gi")

		shape := testnode.Small
		shape.MemoryPerNode = memory
		r = restart(r, resized(t, config, shape))
		a := r.Snapshot().Pod("a")
		expect.Equal(t, a.PodLevel.Mems.String(), want)
		expect.Equal(t, a.Containers[0].Mems.String(), want)
		expect.Equal(t, a.CPUs().Len(), 4)
		expect.Equal(t, r.Snapshot().Pod("b").Unpinned, false)
		expect.Equal(t, len(r.Report().Displaced) == 0, want != "")
	}
}

func TestAPodWithAllThatItsPolicyGivesIsNotUnpinned(t *testing.T) {
	for name, configure := range map[string]func(*berth.Config){
		"a class": func(c *berth.Config) {
			c.Classes = class.Config{Default: "plain", Classes: []class.Class{{Name: "plain", Memory: class.Unpinned}}}
		},
		"the node": func(c *berth.Config) { c.Memory = memorymanager.Config{} },
	} {
		t.Run(name, func(t *testing.T) {
			config := flatConfig(t)
			configure(&config)
			smaller := config
			smaller.Machine = flatConfig(t, 9).Machine
			r := testnode.Open(t, config)
			r.MustAdmit("a", cpus("9"))
			reconfigure(r, smaller)
			expect.Equal(t, r.Snapshot().Pod("a").Unpinned, true)
			reconfigure(r, config)
			expect.Equal(t, r.Snapshot().Pod("a").Unpinned, false)

			reconfigure(r, smaller)
			resize(r, cpus("8"))
			expect.Equal(t, r.Snapshot().Pod("a").Unpinned, false)
		})
	}
}

func TestSharedContainersStayOnTheIsolatedCPUsThatANewClassWithholds(t *testing.T) {
	config := strictConfig(t)
	config.Machine.Isolated = cpuset.New(8, 9)
	r := testnode.Open(t, config)
	r.MustAdmit("web", "")
	r.MustStart("web", "1")
	r.MustAdmit("db", cpus("7"))
	config.Classes.Classes = []class.Class{{Name: "dpdk", CPUKind: topology.IsolatedCPU}}
	_, err := r.SetClasses(t.Context(), config.Classes)
	expect.NoError(t, err)
	webRunsOn := func(want string) {
		t.Helper()
		limits, _ := placement.LimitsOf(r.Snapshot(), r.Snapshot().Pod("web"), "c0")
		expect.Equal(t, limits.CPUs.String(), want)
	}
	for range 2 {
		r.ExpectCPUs("db", "1-7")
		webRunsOn("8-9")
		_, err = r.Admit(t.Context(), testpod.InClass("dpdk", "router", cpus("1")))
		expect.Mentions(t, err, "shared pool", "default/web")
		r = restart(r, config)
		r.MustSweep(testnode.Listing("web", "db").Runs("web", "1"))
	}
	expect.NoError(t, r.Release(t.Context(), "db"))
	webRunsOn("1-7")
	r.MustAdmitAs("dpdk", "router", cpus("2"))
}

// The repair has given CPU 5 to pod a, and then the node gives it to pod late.
func TestARepairCatchesUpWithTheNode(t *testing.T) {
	r := testnode.Open(t, flatConfig(t))
	r.MustAdmit("a", twoCPUs)
	r.MustAdmit("b", twoCPUs)
	smaller := flatConfig(t, 1, 3)
	planner, err := placement.New(smaller.ForPlanner())
	expect.NoError(t, err)
	repair := planner.NewRepair(nil)
	cpusOf := func(pod types.UID) string { return repair.Draft().Pod(pod).CPUs().String() }
	expect.Equal(t, repair.CatchUp(r.Snapshot()), 2)
	expect.Equal(t, cpusOf("a")+" "+cpusOf("b"), "2,5 4,6")
	expect.Equal(t, repair.CatchUp(r.Snapshot()), 0)

	r.MustAdmit("late", cpus("1"))
	expect.Equal(t, repair.CatchUp(r.Snapshot()), 1)
	expect.Equal(t, cpusOf("a")+" "+cpusOf("b")+" "+cpusOf("late"), "2,7 4,6 5")

	r.MustStart("a", "1")
	expect.NoError(t, r.Release(t.Context(), "b"))
	repair.CatchUp(r.Snapshot())
	expect.Equal(t, repair.Draft().Snapshot().Len(), 2)
	expect.Equal(t, repair.Draft().Pod("a").MayRun("c0"), true)
}

func TestAdoptionKeepsThePlacesThatTodaysClassWouldNotGive(t *testing.T) {
	for name, today := range map[string]class.Class{
		"shared CPUs":     {CPUs: class.Shared},
		"another kind":    {CPUKind: topology.EfficientCPU},
		"unpinned memory": {Memory: class.Unpinned},
	} {
		t.Run(name, func(t *testing.T) {
			config := testnode.SmallConfig(t)
			config.Machine.Efficient = cpuset.New(7, 15)
			today.Name = "today"
			config.Classes = class.Config{Default: "today", Classes: []class.Class{today}}
			config.AdoptAtFirstStart = true
			config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
				place := berth.Place{Container: "c0", CPUs: cpuset.New(1, 9), Mems: cpuset.New(0)}
				return []berth.RunningPod{{Pod: testpod.New("db", twoCPUs), Containers: []berth.Place{place}}}, nil
			}
			db := testnode.Open(t, config).Snapshot().Pod("db")
			expect.Equal(t, fmt.Sprint(db.CPUs(), "/", db.Containers[0].Mems, " ", db.ClassName()), "1,9/0 ")
		})
	}
}

func TestAdoptionDoesNotMistakeSharedCPUsForExclusiveOnes(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Classes = class.Config{Default: "local", Classes: []class.Class{{Name: "local", CPUs: class.SharedLocal}}}
	config.AdoptAtFirstStart = true
	config.RunningPods = func(context.Context) (running []berth.RunningPod, _ error) {
		place := berth.Place{Container: "c0", CPUs: config.Machine.Nodes[1].CPUs, Mems: cpuset.New(1)}
		for _, name := range []string{"a", "b"} {
			running = append(running, berth.RunningPod{Pod: testpod.New(name, cpus("8")), Containers: []berth.Place{place}})
		}
		return running, nil
	}
	r := testnode.Open(t, config)
	expect.Equal(t, r.Snapshot().Usage().CPUs.String(), "")
	expect.Equal(t, r.Snapshot().Pod("b").ClassName(), "local")
}

// draftAfter repairs a node's pods for another configuration, and catches up with a change that comes meanwhile.
func draftAfter(r *testnode.Rig, config berth.Config, meanwhile func()) *ledger.Snapshot {
	r.T.Helper()
	planner, err := placement.New(config.ForPlanner())
	expect.NoError(r.T, err)
	repair := planner.NewRepair(nil)
	repair.CatchUp(r.Snapshot())
	meanwhile()
	repair.CatchUp(r.Snapshot())
	return repair.Draft().Snapshot()
}

func TestARepairGivesBackTheSharedPoolInWhichAContainerHasStarted(t *testing.T) {
	r := testnode.Open(t, strictConfig(t))
	r.MustAdmit("a", cpus("4"))
	r.MustAdmit("b", cpus("4"))
	r.MustAdmit("web", "")
	draft := draftAfter(r, strictConfig(t, 1), func() {
		_, err := r.PrepareContainer(t.Context(), "web", "c0")
		expect.NoError(t, err)
	})
	expect.Equal(t, draft.SharedCPUs().String(), "2-4,9")
	expect.Equal(t, draft.Pod("b"), r.Snapshot().Pod("b"))
}

func TestARepairGivesBackTheMemoryThatAPodHasGrownInto(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("large", "cpu=6 memory=20Gi")
	r.MustAdmit("a", twoCPUs)
	shape := testnode.Small
	shape.Offline = cpuset.New(3, 11)
	draft := draftAfter(r, testnode.Config(t, shape), func() { resize(r, "cpu=2 memory=20Gi") })
	expect.Equal(t, draft.Pod("a"), r.Snapshot().Pod("a"))
	expect.Equal(t, draft.Pod("large").Unpinned, true)
}
