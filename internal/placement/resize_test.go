package placement_test

import (
	"errors"
	"fmt"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

func TestAForcedResizeGivesUpOnlyWhatNoLongerFits(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", "cpu=2 memory=20Gi")
	force := func(container string) string {
		_, err := r.ForceResize(t.Context(), testpod.New("a", container))
		expect.NoError(t, err)
		grant, err := r.Pin(t.Context(), "a")
		expect.NoError(t, errors.Join(err, r.Snapshot().Check()))
		place := grant.Containers()[0]
		return fmt.Sprintf("CPUs {%v}, nodes {%v}", place.CPUs, place.Mems)
	}
	expect.Equal(t, force("cpu=4 memory=20Gi"), "CPUs {1-2,9-10}, nodes {0}")
	expect.Equal(t, force("cpu=4 memory=50Gi"), "CPUs {1-2,9-10}, nodes {}")
	expect.Equal(t, force("cpu=4 memory=20Gi"), "CPUs {1-2,9-10}, nodes {0}")
	expect.Equal(t, force("cpu=10 memory=20Gi"), "CPUs {}, nodes {0}")
}

func TestShrinkingGivesUpTheLatestAdditionsAlsoAfterAPowerCut(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("first", twoCPUs)
	r.MustAdmit("second", twoCPUs)
	r.MustAdmit("a", twoCPUs)
	expect.NoError(t, r.Release(t.Context(), "second"))
	expect.Equal(t, resize(r, cpus("4")), "2-3,10-11/0")
	expect.NoError(t, r.Release(t.Context(), "first"))
	expect.Equal(t, resize(r, cpus("6")), "1-3,9-11/0")

	r.Setup.FS = r.Disk().PowerCut(nil)
	r = testnode.Open(t, r.Setup)
	r.MustSweep(testnode.Listing("a"))
	expect.Equal(t, resize(r, cpus("3")), "2-3,11/0")
	expect.Equal(t, resize(r, cpus("2")), "3,11/0")
	expect.Equal(t, resize(r, cpus("1500m")), "/0")
	expect.Equal(t, resize(r, cpus("1")), "1/0")
}

func TestWhatIsGivenUpIsHandedOnOnlyOnceItIsLeft(t *testing.T) {
	const large, middling, small = "cpu=8 memory=30Gi", "cpu=4 memory=20Gi", "cpu=2 memory=10Gi"
	for name, leave := range map[string]func(*testnode.Rig) error{
		"confirmed": func(r *testnode.Rig) error { return r.ConfirmResize(t.Context(), testpod.New("a", small), "c0") },
		"stopped":   func(r *testnode.Rig) error { return r.ContainerStopped(t.Context(), "1") },
		"not found": func(r *testnode.Rig) error { return r.RemoveStaleState(t.Context(), testnode.Listing("a", "filler")) },
	} {
		t.Run(name, func(t *testing.T) {
			r := testnode.Open(t, testnode.SmallConfig(t))
			r.MustAdmit("a", large)
			r.MustAdmit("filler", "cpu=6 memory=31Gi")
			r.MustStart("a", "1")
			resize(r, middling)
			resize(r, small)
			expect.NoError(t, r.ConfirmResize(t.Context(), testpod.New("a", middling))) // late, and says nothing of the second resize

			r.Setup.FS = r.Disk().PowerCut(nil)
			r = testnode.Open(t, r.Setup)
			r.MustSweep(testnode.Listing("a", "filler").Runs("a", "1"))
			expect.Equal(t, r.SharedCPUs().String(), "0,8")
			expect.Equal(t, r.MustRefuse("b", twoCPUs).Resource, v1.ResourceCPU)
			expect.Equal(t, r.MustRefuse("b", "cpu=100m memory=3Gi").Resource, v1.ResourceMemory)
			expect.NoError(t, leave(r))
			r.MustAdmit("b", "cpu=6 memory=22Gi")
		})
	}
}

func TestASiblingWaitsForItsTurnToo(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", cpus("4"), cpus("2"))
	r.MustStart("a", "1")
	expect.Equal(t, refuseResize(r, cpus("2"), cpus("4")).Container, "c1")
	expect.Equal(t, resize(r, cpus("2"), cpus("2")), "1,9/0 3,11/0")
	expect.Equal(t, refuseResize(r, cpus("2"), cpus("4")).Retryable, true)
	expect.Equal(t, resize(r, cpus("4"), cpus("2")), "1-2,9-10/0 3,11/0") // it can take its own back
	expect.NoError(t, r.ContainerStopped(t.Context(), "1"))
	expect.Equal(t, resize(r, cpus("2"), cpus("4")), "1,9/0 2-3,10-11/0")
}

func TestNotNowIsNotNever(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.CPU.Options.FullPCPUsOnly = true
	r := testnode.OpenWithPlugins(t, config)
	r.Plug(berthtest.PluginConfig{})
	r.MustAdmit("a", withGPU)
	r.MustAdmit("b", "cpu=2 memory=20Gi")
	before := r.Snapshot()
	for container, want := range map[string]string{
		"cpu=6 memory=1Gi " + gpu + "=1":  "SMTAlignmentError true",
		"cpu=4 memory=20Gi " + gpu + "=1": "TopologyAffinityError true",
		"cpu=2 memory=32Gi " + gpu + "=1": "TopologyAffinityError false",
		"cpu=3 memory=1Gi " + gpu + "=1":  "SMTAlignmentError false",
		"cpu=1 memory=1Gi " + gpu + "=1":  "SMTAlignmentError false",
		"cpu=2 memory=1Gi " + gpu + "=2":  "Infeasible false",
		"burstable cpu=2 " + gpu + "=1":   "Infeasible false",
	} {
		if refusal := refuseResize(r, container); fmt.Sprint(refusal.Reason, " ", refusal.Retryable) != want || r.Snapshot() != before {
			t.Errorf("%s: got %v (retryable: %v), want %s", container, refusal, refusal.Retryable, want)
		}
	}
	expect.Equal(t, refuseResize(r, withGPU, twoCPUs).Reason, ledger.Infeasible)
	_, err := r.Resize(t.Context(), testpod.New("unknown", twoCPUs))
	expect.Equal(t, errors.Is(err, berth.ErrNotFound), true)

	r.Disk().SetHook(func(faultfs.Op) error { return syscall.EIO })
	_, err = r.Resize(t.Context(), testpod.New("b", twoCPUs))
	r.Disk().SetHook(nil)
	expect.Equal(t, errors.Is(err, syscall.EIO) && r.Snapshot() == before, true)
}

func TestGrowthBeyondTheNodeGoesByThePolicy(t *testing.T) {
	for _, c := range []struct {
		policy        topology.Policy
		pinsMemory    bool
		resized, want string
	}{
		{"restricted", true, "cpu=10 memory=40Gi", "1,4-7,9,12-15/0-1"},
		{"restricted", true, cpus("10"), "refused"},
		{"restricted", false, cpus("10"), "1,4-7,9,12-15/"},
		{"restricted", false, cpus("8"), "refused"},
		{"best-effort", true, cpus("8"), "1-4,9-12/0-1"},
		{"none", true, cpus("8"), "1-4,9-12/0"},
		{"none", true, "cpu=4 memory=40Gi", "1-2,9-10/0-1"},
	} {
		config := testnode.SmallConfig(t)
		if config.Alignment.Policy = c.policy; !c.pinsMemory {
			config.Memory = memorymanager.Config{}
		}
		r := testnode.Open(t, config)
		r.MustAdmit("a", twoCPUs)
		if c.want == "refused" {
			expect.Equal(t, refuseResize(r, c.resized).Retryable, false)
		} else if got := resize(r, c.resized); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestAPodLevelAllocationIsResizedWithItsSlices(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.PodLevelResourceManagers, config.Alignment.Scope = true, topology.ScopePod
	r := testnode.Open(t, config)
	whole := func(uid types.UID) cpuset.CPUSet { return r.Snapshot().Pod(uid).CPUs().CPUSet() }
	r.MustAdmit("a", "pod cpu=4 memory=4Gi", "", twoCPUs)
	r.MustStart("a", "1")
	expect.Equal(t, resize(r, "pod cpu=6 memory=4Gi", "", cpus("4")), "/ 1-2,9-10/0")
	expect.Equal(t, refuseResize(r, "pod cpu=4 memory=4Gi", "", cpus("4")).Reason, ledger.EmptyPodSharedPoolError)
	resize(r, "pod cpu=3 memory=2Gi", "", twoCPUs)
	expect.Equal(t, whole("a").String(), "1-3,9,11")
	expect.NoError(t, r.ContainerStopped(t.Context(), "1"))
	expect.Equal(t, whole("a").String(), "1-2,9")
}

func TestAContainerThatComesToBePinnedKeepsToItsOptions(t *testing.T) {
	for selected, want := range []string{"refused", "4,12/"} {
		config := testnode.SmallConfig(t)
		config.Memory = memorymanager.Config{}
		r := testnode.Open(t, config)
		_, err := r.Admit(t.Context(), testpod.New("a", cpus("500m")), berth.OnNode(selected), berth.Near(topology.OutsideDevice{Container: "c0", Name: "nic", Nodes: cpuset.New(1)}))
		if expect.NoError(t, err); want == "refused" {
			expect.Equal(t, refuseResize(r, twoCPUs).Retryable, false)
		} else {
			expect.Equal(t, resize(r, twoCPUs), want)
		}
	}
}
