package placement_test

import (
	"context"
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

var kubeletPolicies = []topology.Policy{"none", "best-effort", "restricted", "single-numa-node"}

// claimed returns a device of container c0 on each of the nodes.
func claimed(nodes ...int) (devices []topology.OutsideDevice) {
	for i, node := range nodes {
		devices = append(devices, topology.OutsideDevice{
			Container: "c0",
			Name:      "claim gpus",
			ID:        fmt.Sprint("gpu-", i),
			Nodes:     cpuset.New(node),
			Claim:     "gpus",
			Driver:    "gpu.example.com",
		})
	}
	return devices
}

func TestAContainerGoesToItsClaimsIfThereIsRoom(t *testing.T) {
	for _, policy := range kubeletPolicies {
		t.Run(string(policy), func(t *testing.T) {
			config := testnode.SmallConfig(t)
			config.Alignment.Policy = policy
			s := simulate(t, config)
			admit := func(name, count string, nodes ...int) string {
				grant, err := s.try(testpod.New(name, cpus(count)), planner.NearClaims(claimed(nodes...)...))
				expect.NoError(t, err)
				return fmt.Sprint(grant.Containers()[0].Mems, " ", grant.Alignments()[0].NUMA)
			}
			expect.Equal(t, admit("a", "4", 1), "1 aligned")
			expect.Equal(t, admit("most", "2", 0, 1, 1), "1 misaligned")
			expect.Equal(t, admit("no room", "4", 1), "0 misaligned")
		})
	}
}

func TestAPodIsRefusedForItsClaimsOnlyIfTheOperatorAsks(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.Classes = testclass.Parse(t, `{name: inherits, memory: pinned}, {name: strict, topologyPolicy: single-numa-node},
		{name: paired, devicePairing: required}`)
	fits := func(className string, devices []topology.OutsideDevice) bool {
		s := simulate(t, config)
		s.offer(gpu, testnode.GPUs(2))
		s.admit("full", cpus("8"))
		_, err := s.try(testpod.InClass(className, "a", withGPU), planner.NearClaims(devices...))
		return err == nil
	}
	uncertain := claimed(1)
	uncertain[0].Uncertain = true
	expect.Equal(t, fits("", claimed(1)), true)
	expect.Equal(t, fits("inherits", claimed(1)), true)
	expect.Equal(t, fits("paired", claimed(1)), true)
	expect.Equal(t, fits("strict", claimed(1)), false)
	expect.Equal(t, fits("strict", uncertain), true)
	config.AlignClaims = true
	expect.Equal(t, fits("", claimed(1)), false)
	expect.Equal(t, fits("inherits", claimed(1)), false)
}

func TestAPodThatIsFarFromItsClaimsCanStillGrow(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("full", cpus("8"))
	_, err := r.Admit(t.Context(), testpod.New("a", cpus("2")), berth.NearClaims(claimed(1)...))
	expect.NoError(t, err)
	r = restart(r, testnode.SmallConfig(t))
	expect.Equal(t, resize(r, cpus("4")), "1-2,9-10/0")
	listed := messages.Pod(r.Snapshot(), r.Snapshot().Pod("a")).GetContainers()[0].GetDynamicResources()
	expect.Equal(t, listed[0].GetClaimName()+" "+listed[0].GetClaimResources()[0].GetDeviceName(), "gpus gpu-0")
}

// localRig has 16 CPUs on each of two nodes, of which two on node 0 are reserved.
func localRig(t *testing.T, policy topology.Policy) *testnode.Rig {
	t.Helper()
	config := twoNodeConfig(t)
	config.Alignment.Policy = policy
	config.Classes = testclass.Parse(t, "{name: local, cpus: shared-local}")
	return testnode.Open(t, config)
}

func admitLocal(r *testnode.Rig, name, count string, node int) {
	r.T.Helper()
	pod := testpod.InClass("local", name, "burstable cpu="+count)
	_, err := r.Admit(r.T.Context(), pod, berth.NearClaims(claimed(node)...))
	expect.NoError(r.T, err)
}

func sharedCPUsOf(r *testnode.Rig, name string) int {
	return r.CurrentOptions(testpod.New(name).UID, "c0").CPUs.Size()
}

func TestSharedLocalContainersKeepWhatTheyRequestTogether(t *testing.T) {
	for _, policy := range kubeletPolicies {
		t.Run(string(policy), func(t *testing.T) {
			r := localRig(t, policy)
			admitLocal(r, "one", "5500m", 0)
			admitLocal(r, "two", "6", 0)
			r = restart(r, r.Setup)
			nodeOf := func(name, count string) string { return r.MustAdmit(name, cpus(count)).Containers()[0].Mems.String() }
			expect.Equal(t, nodeOf("too large", "5"), "1")
			expect.Equal(t, nodeOf("just fits", "4"), "0")
			expect.Equal(t, nodeOf("fills the other", "10"), "1")
			expect.Equal(t, sharedCPUsOf(r, "one"), 12)

			r.MustAdmit("has no choice", cpus("2"))
			expect.Equal(t, sharedCPUsOf(r, "one"), 11) // the whole shared pool
			_, err := r.Resize(t.Context(), testpod.InClass("local", "two", "burstable cpu=1"))
			expect.NoError(t, err)
			expect.Equal(t, sharedCPUsOf(r, "one"), 10)
			expect.NoError(t, r.Snapshot().Check())
		})
	}
}

func TestASharedLocalContainerGetsADeviceWhereItsRequestHasRoom(t *testing.T) {
	s := simulate(t, localRig(t, topology.PolicySingleNUMANode).Setup)
	s.offer(gpu, testnode.GPUs(4))
	for i, want := range []string{"gpu0", "gpu2", "gpu1"} {
		grant := s.admitAs("local", fmt.Sprint("p", i), "burstable cpu=10 "+gpu+"=1")
		expect.Equal(t, grant.Containers()[0].Devices[gpu][0], want)
	}
}

func TestASchedulersViewHasTheSharedLocalRequests(t *testing.T) {
	r := localRig(t, topology.PolicySingleNUMANode)
	admitLocal(r, "one", "12", 0)
	view, err := r.View().ForScheduling()
	expect.NoError(t, err)
	encoded, err := view.Encode()
	expect.NoError(t, err)
	view, err = planner.Decode(encoded)
	expect.NoError(t, err)
	expect.Equal(t, (&sim{view, t}).fit(planner.FitQuery{}, cpus("6")).Nodes.String(), "1")
}

func TestWishesNeverChangeWhetherAPodFits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := drawConfig(t, drawShape(t))
		if config.CPU.Policy != "" {
			config.Classes = testclass.Parse(t, "{name: local, cpus: shared-local}")
		}
		someNodes := rapid.SliceOfN(rapid.IntRange(0, len(config.Machine.Nodes)-1), 0, 3)
		s := simulate(t, config)
		for i := range 10 {
			local := testpod.InClass("local", "local", fmt.Sprint("burstable cpu=", rapid.IntRange(1, 8).Draw(t, "request")))
			withLocal, err := s.With(context.Background(), local, planner.NearClaims(claimed(someNodes.Draw(t, "local")...)...))
			expect.NoError(t, err)

			pod := testpod.New(fmt.Sprint("p", i), drawContainers(t)...)
			near := claimed(someNodes.Draw(t, "claims")...)
			wished, err := withLocal.Fit(context.Background(), pod, planner.FitQuery{}, planner.NearClaims(usedBy(pod, near)...))
			expect.NoError(t, err)
			plain, err := s.Fit(context.Background(), pod, planner.FitQuery{})
			expect.NoError(t, err)
			expect.Equal(t, fmt.Sprint(wished.Refusal), fmt.Sprint(plain.Refusal))
			s.View, err = s.WithGrant(wished.Grant)
			expect.NoError(t, err)
			expect.NoError(t, s.Snapshot().Check())
		}
	})
}

// usedBy gives the devices to a pod's first app container.
func usedBy(pod *v1.Pod, devices []topology.OutsideDevice) []topology.OutsideDevice {
	for i := range devices {
		devices[i].Container = pod.Spec.Containers[0].Name
	}
	return devices
}
