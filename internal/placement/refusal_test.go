package placement_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func TestARefusalNamesThePodsOwnContainers(t *testing.T) {
	refusal := simulate(t, testnode.SmallConfig(t)).refuse("a", cpus("5"), cpus("5"), cpus("5"))
	expect.Mentions(t, refusal, "container c2", "own containers (c0, c1) already take 10 of cpu")
}

func TestARefusalUnderFullPCPUsOnlyNamesItsCause(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.CPU.Options.FullPCPUsOnly = true
	expect.Mentions(t, simulate(t, config).refuse("a", cpus("3")), "3 is no whole number of cores, which have 2 threads")

	config = testnode.SmallConfig(t)
	config.CPU.Options.FullPCPUsOnly = true
	config.CPU.Reserved = cpuset.New(0, 1, 2, 3, 4, 5, 6, 7)
	expect.Mentions(t, simulate(t, config).refuse("a", twoCPUs), "CPUs 8-11 are free, but are siblings of reserved CPUs")
}

// A refusedPod has what it takes to check a refusal without asking the planner why.
type refusedPod struct {
	*berth.Refusal

	t      *rapid.T
	config berth.Config
	view   *planner.View
	pod    *v1.Pod
}

func TestRefusalsAreTrue(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		config := drawConfig(rt, drawShape(rt))
		withDevices := rapid.IntRange(0, 3).Draw(rt, "devices") == 0
		s := simulate(rt, config)
		if withDevices {
			var devices []*api.Device
			for i := range 6 {
				devices = append(devices, berthtest.Device(fmt.Sprint("gpu", i), i%len(config.Machine.Nodes)))
			}
			s.offer(gpu, devices)
		}
		pluginLeavesAt := rapid.IntRange(0, 60).Draw(rt, "plugin leaves at")
		for i := range 25 {
			if withDevices && i == pluginLeavesAt {
				s.disconnect(gpu)
			}
			containers := drawContainers(rt)
			if withDevices {
				containers[len(containers)-1] += rapid.SampledFrom([]string{"", " " + gpu + "=1", " " + gpu + "=3"}).Draw(rt, "GPUs")
			}
			pod := testpod.New(fmt.Sprint("p", i), containers...)
			_, err := s.try(pod)
			if err != nil {
				refusedPod{expect.ErrorAs[*berth.Refusal](rt, err), rt, config, s.View, pod}.verify()
			} else if rapid.IntRange(0, 3).Draw(rt, "terminating") == 0 {
				s.terminate(pod.UID)
			}
		}
	})
}

func (r refusedPod) fail(why string) {
	whenEmpty := r.fitWithout(r.view.Snapshot().Pods()).Refusal
	r.t.Fatalf("%s: %v (retryable: %v)\non the empty machine: %v", why, r.Refusal, r.Retryable, whenEmpty)
}

func (r refusedPod) fitWithout(pods []*ledger.Pod) planner.Verdict {
	var uids []types.UID
	for _, pod := range pods {
		uids = append(uids, pod.UID)
	}
	verdict, err := r.view.Without(uids...).Fit(context.Background(), r.pod, planner.FitQuery{})
	expect.NoError(r.t, err)
	return verdict
}

// hasRoom is true also for a pod that only waits for its plugin.
func hasRoom(verdict planner.Verdict) bool {
	return verdict.Refusal == nil || strings.Contains(verdict.Refusal.Detail, "plugin is not connected")
}

func (r refusedPod) verify() {
	if errors.Is(r.Refusal, planner.ErrOutOfTime) {
		return // it claims nothing about room
	}
	s := r.view.Snapshot()
	whenEmpty := r.fitWithout(s.Pods())
	fitsWhenEmpty := hasRoom(whenEmpty)
	switch {
	case !fitsWhenEmpty && errors.Is(whenEmpty.Refusal, planner.ErrOutOfTime):
		// Nobody knows whether it fits there.
	case r.Retryable != hasRoom(r.fitWithout(s.Passing())):
		r.fail("it is wrong about whether waiting helps")
	case r.Retryable && !fitsWhenEmpty:
		r.fail("it can never fit")
	case r.fitWithout(nil).EverFits != fitsWhenEmpty:
		r.fail("Fit is wrong about the empty machine")
	case strings.Contains(r.Detail, "even when empty") || strings.Contains(r.Detail, "on an empty machine"):
		if fitsWhenEmpty {
			r.fail("it fits on the empty machine")
		}
	}
	for _, shortfall := range append(r.Alongside, r.Shortfall) {
		r.verifyFree(shortfall)
	}
	r.verifyShortage()
}

// verifyFree compares the listed amounts with the ledger's. They may be less only for a cause that is named.
func (r refusedPod) verifyFree(shortfall ledger.Shortfall) {
	explained := regexp.MustCompile("own containers|whole cores|shared pool").MatchString(r.Detail)
	for _, listed := range shortfall.Free {
		if listed.Node == ledger.NoNode {
			continue
		}
		free, known := r.freeOn(listed.Node, shortfall.Resource)
		if known && (listed.Quantity > free || listed.Quantity < free && !explained) {
			r.fail(fmt.Sprintf("node %d has %d of %s free", listed.Node, free, shortfall.Resource))
		}
	}
}

// freeOn does not know a node's share of memory that several nodes serve together.
func (r refusedPod) freeOn(node int, resource v1.ResourceName) (free int64, known bool) {
	s := r.view.Snapshot()
	if resource == v1.ResourceCPU {
		cpus := s.Allocatable().CPUs.Minus(s.Usage().CPUs).CPUSet()
		return int64(cpus.Intersection(r.config.Machine.Nodes[node].CPUs).Size()), true
	}
	if pool, offered := s.Usage().Pool(resource); offered {
		for at := range pool.Free().All() {
			if pool.Devices[at].Nodes.Has(node) {
				free++
			}
		}
		return free, true
	}
	free = s.Allocatable().Memory.PerNode(resource)[node]
	for _, pod := range s.Pods() {
		for _, block := range pod.Memory() {
			if block.Nodes.Has(node) && block.Nodes.Len() > 1 {
				return 0, false
			}
			if block.Nodes.Has(node) {
				free -= block.Amounts.Of(resource)
			}
		}
	}
	return free, true
}

// verifyShortage checks that no allowed set of the listed nodes has enough of a resource that is called short.
func (r refusedPod) verifyShortage() {
	nodes := topology.MaxNodes
	switch limit := regexp.MustCompile(`no set of (\d+) NUMA nodes? has enough`).FindStringSubmatch(r.Detail); {
	case strings.Contains(r.Detail, "no normal memory"):
		return // not all that is listed counts
	case limit != nil:
		nodes, _ = strconv.Atoi(limit[1])
	case strings.Contains(r.Detail, "even on an empty machine"):
		nodes = 1
	case !regexp.MustCompile("too few|too little|shared pool").MatchString(r.Detail):
		return
	}
	var amounts []int64
	for _, listed := range r.Free {
		amounts = append(amounts, listed.Quantity)
	}
	slices.Sort(amounts)
	var most int64
	for _, amount := range amounts[max(len(amounts)-nodes, 0):] {
		most += amount
	}
	if most >= r.Requested && len(r.Alongside) == 0 {
		r.fail("the listed nodes have enough")
	}
}
