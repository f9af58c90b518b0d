package plugin_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	resourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func besideDefaultKubelet(r *rig) { r.kubelet = kubelet.Settings{TopologyPolicy: topology.PolicyNone} }

func withoutOwnPolicies(r *rig) { r.policies = "" }

// giveDevices has the kubelet choose one device on each of the NUMA nodes for the next pods.
func (r *rig) giveDevices(nodes ...int) {
	var devices []*resourcesapi.ContainerDevices
	for i, node := range nodes {
		devices = append(devices, &resourcesapi.ContainerDevices{
			ResourceName: "example.com/vf",
			DeviceIds:    []string{fmt.Sprint("vf", i)},
			Topology:     &resourcesapi.TopologyInfo{Nodes: []*resourcesapi.NUMANode{{ID: int64(node)}}},
		})
	}
	r.change(func() { r.devices = devices })
}

func TestAStricterPolicyThanTheKubeletsIsAFaultThatTheRefusalNames(t *testing.T) {
	r := newRig(t, besideDefaultKubelet)
	expectIn(t, r.findings(), "kubelet-policies fault=true")
	const advice = "the kubelet has chosen the devices under its topologyManagerPolicy none"
	r.giveDevices(0, 1)
	expectIn(t, r.run(testpod.New("split", two+" example.com/vf=2"), "api"), advice)

	r.giveDevices(0)
	refusal := r.run(testpod.New("wide", wide+" example.com/vf=1"), "api")
	expectIn(t, refusal, "TopologyAffinityError")
	expect.Equal(t, strings.Contains(refusal, advice), false)

	r.change(func() { r.kubelet.TopologyPolicy = topology.PolicySingleNUMANode })
	expect.Equal(t, strings.Contains(r.findings(), "fault=true"), false)
}

func TestWithoutOwnPoliciesTheAgentFollowsTheKubelets(t *testing.T) {
	r := newRig(t, withoutOwnPolicies, besideDefaultKubelet)
	expect.Equal(t, r.run(testpod.New("a", two), "api"), "1-2//-1")
	r.change(func() {
		r.kubelet = kubelet.Settings{ReservedCPUs: topology.SetOf(cpuset.New(0, 1)), TopologyPolicy: topology.PolicySingleNUMANode}
	})
	r.await("a", "2-3/0-1/-1")
	r.end("a")
	expect.Equal(t, r.findings(), "")
	expectIn(t, r.run(testpod.New("wide", wide), "api"), "TopologyAffinityError")
}

func TestHintsAreStillFollowedAfterTheKubeletsSettingsChange(t *testing.T) {
	r := newRig(t, withoutOwnPolicies, besideDefaultKubelet, func(r *rig) { r.followHints = true })
	r.run(testpod.New("a", two), "api")
	r.change(func() { r.kubelet.ReservedCPUs = topology.SetOf(cpuset.New(0, 1)) })
	r.await("a", "2-3/0-1/-1")

	published, err := r.Node().View().ForScheduling()
	expect.NoError(t, err)
	pod := testpod.New("hinted", two)
	verdict, err := published.Fit(t.Context(), pod, planner.FitQuery{})
	expect.NoError(t, err)
	pod.Annotations = map[string]string{planner.HintAnnotation: published.Hint(verdict.Grant)}
	r.end("a") // without the hint, the pod would now take these CPUs
	expect.Equal(t, r.run(pod, "api"), "4-5//-1")
}

func TestTheDefaultsLetAMachineWithOneCPURunItsPods(t *testing.T) {
	r := newRig(t, withoutOwnPolicies, besideDefaultKubelet, func(r *rig) {
		r.machine = topology.Synthetic{Sockets: 1, CoresPerCache: 1, MemoryPerNode: 1 << 30}
	})
	expect.Equal(t, r.run(testpod.New("a", "cpu=500m memory=100Mi"), "api"), "0//1")
}

func TestTheDefaultsPinEveryPodThatFitsTheTotals(t *testing.T) {
	const totalCPUs = 15 // the agent's own pod requests a part of the sixteenth
	r := newRig(t, withoutOwnPolicies, besideDefaultKubelet, func(r *rig) {
		r.machine = topology.Synthetic{Sockets: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}
	})
	r.run(testpod.New("agent", "burstable cpu=50m"), "api")
	random := rand.New(rand.NewPCG(1, 2))
	places := map[string]cpuset.CPUSet{}
	var running []string
	var taken cpuset.CPUSet
	for i := range 200 {
		cpus := 1 + random.IntN(1+random.IntN(totalCPUs))
		for taken.Size()+cpus > totalCPUs {
			at := random.IntN(len(running))
			r.end(running[at])
			taken = taken.Difference(places[running[at]])
			running = slices.Delete(running, at, at+1)
		}
		nodes := []int{random.IntN(2), random.IntN(2), random.IntN(2)}[:random.IntN(4)]
		r.giveDevices(nodes...)
		name := fmt.Sprint("pod-", i)
		place := r.run(testpod.New(name, fmt.Sprintf("cpu=%d memory=2Gi example.com/vf=%d", cpus, len(nodes))), "api")
		own, err := cpuset.Parse(strings.TrimSuffix(place, "//-1"))
		if err != nil || own.Size() != cpus || !own.Intersection(taken).IsEmpty() {
			t.Fatalf("%s of %d CPUs, with devices on %v and beside %v: %s", name, cpus, nodes, taken, place)
		}
		places[name] = own
		running = append(running, name)
		taken = taken.Union(own)
	}
}
