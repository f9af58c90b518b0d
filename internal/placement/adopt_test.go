package placement_test

import (
	"context"
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// A lostNode has pods whose records and classes are lost when adopt is called.
type lostNode struct {
	*sim

	config  berth.Config
	running []berth.RunningPod
}

func newLostNode(t *testing.T, config berth.Config, classes string) *lostNode {
	t.Helper()
	config.PodLevelResourceManagers = true
	config.Classes = testclass.Parse(t, classes)
	return &lostNode{sim: simulate(t, config), config: config}
}

func (n *lostNode) run(className, name string, containers ...string) planner.Grant {
	grant := n.admitAs(className, name, containers...)
	pod := testpod.InClass(className, name, containers...)
	n.running = append(n.running, berth.RunningPod{Pod: pod, Containers: append(grant.Containers(), grant.PodLevel())})
	return grant
}

func (n *lostNode) adopt(t *testing.T, todaysClasses string) *testnode.Rig {
	t.Helper()
	n.config.Classes = testclass.Parse(t, todaysClasses)
	n.config.AdoptAtFirstStart = true
	n.config.RunningPods = func(context.Context) ([]berth.RunningPod, error) { return n.running, nil }
	return testnode.Open(t, n.config)
}

func TestAdoptionKeepsTheCPUsOfAPodThatHadAnotherScope(t *testing.T) {
	n := newLostNode(t, testnode.SmallConfig(t), "{name: whole, topologyScope: pod}")
	had := n.run("whole", "a", "pod cpu=4 memory=4Gi", "").PodLevel()
	r := n.adopt(t, "")
	r.ExpectCPUs("a", had.CPUs.String())
	expect.Equal(t, r.Snapshot().Pod("a").PodLevel.Mems.String(), had.Mems.String())

	config := testnode.SmallConfig(t)
	config.Alignment.Scope = topology.ScopePod
	n = newLostNode(t, config, "{name: each, topologyScope: container}")
	had = n.run("each", "a", "pod cpu=2500m memory=4Gi", twoCPUs, "").Container("c0")
	n.adopt(t, "").ExpectCPUs("a", had.CPUs.String())
}

func TestAdoptionKeepsSplitMemoryBesideItsNeighbour(t *testing.T) {
	config := testnode.Config(t, topology.Synthetic{Sockets: 3, CoresPerCache: 4, MemoryPerNode: 32 << 30})
	n := newLostNode(t, config, "{name: wide, topologyPolicy: fewest-numa-nodes, memory: split}")
	expect.Equal(t, n.run("wide", "a", gibibytes(40)).Container("c0").Mems.String(), "0-1")
	expect.Equal(t, n.run("", "b", gibibytes(1)).Container("c0").Mems.String(), "0")
	r := n.adopt(t, "")
	expect.Equal(t, memoryOf(r, "a"), "0:20 1:20")
	expect.Equal(t, memoryOf(r, "b"), "0:1")
}

func TestAdoptionKeepsAnAllocationThatSeveralContainersShare(t *testing.T) {
	n := newLostNode(t, testnode.SmallConfig(t), "{name: whole, topologyScope: pod}")
	had := n.run("whole", "a", "pod cpu=4 memory=4Gi", "", "").PodLevel().CPUs
	n.running[0].Containers[0].CPUs = had
	n.running[0].Containers[1].CPUs = had
	n.adopt(t, "{name: whole, cpus: shared}").ExpectCPUs("a", had.String())
}

func TestAdoptionTellsAMixedContainersOwnCPUsFromTheSharedOnes(t *testing.T) {
	const classes = "{name: mixed, cpus: exclusive-and-shared}"
	n := newLostNode(t, testnode.SmallConfig(t), classes)
	n.admit("not running", twoCPUs)
	had := n.run("mixed", "a", "cpu=2500m memory=1Gi").Container("c0").CPUs
	n.run("", "web", "burstable cpu=1")
	shared := n.Snapshot().SharedCPUs().CPUSet()
	n.running[0].Containers[0].CPUs = had.Union(shared.Intersection(n.config.Machine.Nodes[0].CPUs))
	n.running[1].Containers[0].CPUs = shared
	n.adopt(t, classes).ExpectCPUs("a", had.String())
}

func TestAdoptionGivesAOnePerCoreContainerItsIdleThreadsToo(t *testing.T) {
	const classes = "{name: poll, threads: one-per-core}"
	n := newLostNode(t, testnode.SmallConfig(t), classes)
	n.admit("not running", twoCPUs)
	expect.Equal(t, n.run("poll", "a", "cpu=4 memory=1Gi").Container("c0").CPUs.String(), "2-3,10-11")
	n.running[0].Containers[0].CPUs = cpuset.New(2, 3)
	r := n.adopt(t, classes)
	r.ExpectCPUs("a", "2-3,10-11")
	expect.Equal(t, r.MustStart("a", "id").CPUs.String(), "2-3")

	// On both threads, it is older than its class, and keeps them.
	n = newLostNode(t, testnode.SmallConfig(t), "{name: poll}")
	n.run("poll", "a", twoCPUs)
	expect.Equal(t, n.adopt(t, classes).MustStart("a", "id").CPUs.String(), "1,9")
}
