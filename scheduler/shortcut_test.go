package scheduler

import (
	"fmt"
	"math/rand/v2"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func TestAShortcutGivesThePlannersOwnVerdict(t *testing.T) {
	var asked, answered int
	for seed := range uint64(4 * *histories) {
		random := rand.New(rand.NewPCG(seed, 0))
		r := drawNode(t, random)
		for step := range 40 {
			pod := drawAnyPod(random, fmt.Sprint("pod-", step))
			f := r.plugin.newForecast(r.plugin.node(r.node.Name).report.Load(), r.pods, nil, nil)
			request := r.plugin.newRequest(pod)
			o := request.with(drawAllocation(random, request, r.view))
			planned := f.judgeOption(&o, nil)
			asked++
			if short, known := f.shortcut(&o); known {
				answered++
				if short.outcome != planned.outcome || short.merits != planned.merits {
					t.Fatalf("seed %d, step %d: the shortcut has %+v, and the planner %+v", seed, step, short, planned)
				}
			}
			r.changeAtRandom(random, pod)
		}
	}
	t.Logf("the shortcut has answered %d of %d questions", answered, asked)
	if answered < asked/10 {
		t.Error("that is too few, so the test shows little")
	}
}

// changeAtRandom has the node run the pod, or binds it without the node's knowing, or ends another pod.
func (r *rig) changeAtRandom(random *rand.Rand, pod *v1.Pod) {
	switch action := random.IntN(10); {
	case action < 4:
		nodes := r.view.Snapshot().Allocatable().Nodes.List()
		if view, err := r.view.With(r.t.Context(), pod, planner.OnNode(nodes[random.IntN(len(nodes))])); err == nil {
			r.view = view
			r.bind(pod)
			r.publish()
		}
	case action < 5:
		if view, err := r.view.With(r.t.Context(), pod); err == nil {
			r.view = view
			r.bind(pod)
			r.publish()
		}
	case action < 6 && r.filter(pod) == "":
		r.reserve(pod)
	case action < 8 && len(r.pods) > 0:
		gone := r.pods[random.IntN(len(r.pods))]
		r.view = r.view.Without(gone.UID)
		r.remove(gone)
		r.publish()
	}
}

func drawNode(t *testing.T, random *rand.Rand) *rig {
	t.Helper()
	rarely := func() bool { return random.IntN(8) == 0 }
	shape := topology.Synthetic{
		Sockets:          1 + random.IntN(2),
		NodesPerSocket:   1 + random.IntN(2),
		CachesPerNode:    1 + random.IntN(2),
		CoresPerCache:    2 + random.IntN(4),
		ThreadsPerCore:   1 + random.IntN(2),
		MemoryPerNode:    32 << 30,
		HugePagesPerNode: []topology.HugePages{{Size: 1 << 30, Count: 4}},
		MemoryOnlyNodes:  random.IntN(8) / 7,
	}
	r := newRig(t, func(c *berth.Config) {
		*c = testnode.Config(t, shape)
		drawPolicies(random, c)
		c.FollowHints = !rarely()
		c.AlignClaims = rarely()
		c.Alignment.PreferClosest = rarely()
		c.CPU.Options.StrictCPUReservation = rarely()
		switch random.IntN(16) {
		case 0:
			c.CPU.Options.DistributeAcrossNUMA = true
		case 1:
			c.CPU.Options.PreferAlignByUncoreCache = true
		case 2:
			c.CPU.Options.DistributeAcrossCores = !c.CPU.Options.FullPCPUsOnly
		}
		c.Classes.Classes = append(c.Classes.Classes,
			class.Class{Name: "local", CPUs: class.SharedLocal},
			class.Class{Name: "plain", CPUs: class.Shared, Memory: class.Unpinned})
		if rarely() {
			c.Memory = memorymanager.Config{}
			c.Classes.Classes[1].Memory = ""
		}
	})
	config := r.view.Config()
	if rarely() {
		config.StockKubelet = true
		config.FollowHints = false
		config.Classes = class.Config{}
	} else if rarely() {
		config.KubeletDevices.Policy = topology.PolicySingleNUMANode
	}
	var gpus []int
	for range random.IntN(9) {
		gpus = append(gpus, random.IntN(shape.Sockets*shape.NodesPerSocket))
	}
	r.reset(config, gpus...)
	return r
}

func drawAnyPod(random *rand.Rand, name string) *v1.Pod {
	container := func() string {
		cpus := []string{"1", "2", "2", "3", "4", "6", "12", "1500m"}[random.IntN(8)]
		more := []string{"", "", "", "", " hugepages-1Gi=2Gi", " example.com/gpu=1", " example.com/gpu=2"}[random.IntN(7)]
		return fmt.Sprintf("cpu=%s memory=%dGi%s", cpus, 1+random.IntN(16), more)
	}
	containers := []string{container()}
	qos := v1.PodQOSGuaranteed
	switch random.IntN(8) {
	case 0:
		containers = append(containers, container(), container())
	case 1:
		containers = append([]string{"init " + container()}, containers...)
	case 2:
		containers = append([]string{"sidecar " + container(), "init " + container()}, containers...)
	case 3:
		containers[0] = "burstable " + containers[0]
		qos = v1.PodQOSBurstable
	}
	className := []string{"dpdk", "trainer", "local", "plain", "unknown", "", "", "", "", "", "", ""}[random.IntN(12)]
	pod := testpod.InClass(className, name, containers...)
	pod.Status.QOSClass = qos
	return pod
}

// drawAllocation gives one pod in three some devices from a claim.
func drawAllocation(random *rand.Rand, r *request, view *planner.View) *allocation {
	if random.IntN(3) > 0 {
		return nil
	}
	r.hasClaims = true
	a := &allocation{byContainer: make([][]ledger.OutsideDevice, len(r.entry.Containers)), mostLeft: random.Float64()}
	layout := view.Snapshot().Allocatable().Layout
	nodes := layout.Nodes().Minus(layout.NodesWithoutCPUs()).List()
	for range random.IntN(3) {
		node := topology.NewSet(nodes[random.IntN(len(nodes))])
		users := [][]int{nil, {0}, {0}, {len(a.byContainer) - 1}}[random.IntN(4)]
		a.give(ledger.OutsideDevice{Name: "claim gpu", Nodes: node, Preferred: true}, users)
		a.nodes = a.nodes.Union(node)
	}
	return a
}
