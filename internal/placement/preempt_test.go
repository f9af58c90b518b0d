package placement_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func (s *sim) preempt(ctx context.Context, pod *v1.Pod, budgets ...planner.DisruptionBudget) (planner.Eviction, error) {
	return s.Preempt(ctx, pod, planner.PreemptQuery{Budgets: budgets})
}

func ranked(name string, priority int32, containers ...string) *v1.Pod {
	pod := testpod.New(name, containers...)
	pod.Spec.Priority = &priority
	return pod
}

// A crowd is a full node, and a pod that wants in.
type crowd struct {
	node     *sim
	pod      *v1.Pod
	budgets  []planner.DisruptionBudget
	going    []types.UID
	eligible []*ledger.Pod
}

func drawCrowd(t *rapid.T, most int, containers func(*rapid.T) []string) (c crowd) {
	c.node = simulate(t, drawConfig(t, drawShape(t)))
	c.pod, c.budgets = ranked("new", 3, drawContainers(t)...), []planner.DisruptionBudget{{}, {Allowed: 1}}
	for i := 0; i < 3*most && c.node.Snapshot().Len() < most; i++ {
		pod := ranked(fmt.Sprint("p", i), rapid.SampledFrom([]int32{1, 1, 2, -5, 2, 3}).Draw(t, "priority"), containers(t)...)
		if _, err := c.node.try(pod); err != nil {
			continue
		}
		switch fate := rapid.IntRange(0, 9).Draw(t, "fate"); fate {
		case 9:
			c.node.terminate(pod.UID)
			c.going = append(c.going, pod.UID)
			continue
		case 5, 6, 7, 8:
			c.budgets[fate%2].Pods = append(c.budgets[fate%2].Pods, pod.UID)
		}
		if *pod.Spec.Priority < 3 {
			c.eligible = append(c.eligible, c.node.Snapshot().Pod(pod.UID))
		}
	}
	return c
}

func (c crowd) fitsWithout(t *rapid.T, victims []types.UID) bool {
	verdict, err := c.node.Fit(context.Background(), c.pod, planner.FitQuery{Without: slices.Concat(c.going, victims)})
	expect.NoError(t, err)
	return verdict.Refusal == nil
}

// cheapest tries every set of victims. A cost is compared from its start.
func (c crowd) cheapest(t *rapid.T) (best []types.UID, least []int) {
	for mask := range 1 << len(c.eligible) {
		var victims []types.UID
		cost := []int{0, math.MinInt, 0}
		for i, pod := range c.eligible {
			if mask>>i&1 == 1 {
				victims, cost[1], cost[2] = append(victims, pod.UID), max(cost[1], int(pod.Priority)), cost[2]+1
				cost = append(cost, -i)
			}
		}
		for _, budget := range c.budgets {
			spared := slices.DeleteFunc(slices.Clone(budget.Pods), func(uid types.UID) bool { return slices.Contains(victims, uid) })
			cost[0] += max(len(budget.Pods)-len(spared)-budget.Allowed, 0)
		}
		if (least == nil || slices.Compare(cost, least) < 0) && c.fitsWithout(t, victims) {
			best, least = victims, cost
		}
	}
	return best, least
}

func TestPreemptMatchesBruteForceOnSmallNodes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCrowd(t, 10, drawContainers)
		got, err := c.node.preempt(context.Background(), c.pod, c.budgets...)
		if now, _ := c.node.Fit(context.Background(), c.pod, planner.FitQuery{}); now.Refusal == nil && err == nil && got.Victims == nil {
			return
		}
		want, cost := c.cheapest(t)
		if (err == nil) != (cost != nil) || !slices.Equal(got.Victims, want) || err == nil && got.Violations != cost[0] {
			t.Fatalf("got %+v and %v, want %v at the cost %v", got, err, want, cost)
		}
	})
}

func TestAmongManyTheVictimsSufficeAndNoneIsNeedless(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := drawCrowd(t, 40, func(t *rapid.T) []string {
			return []string{fmt.Sprintf("cpu=%s memory=%dMi", rapid.SampledFrom([]string{"1", "500m", "2"}).Draw(t, "cpu"), rapid.IntRange(200, 2000).Draw(t, "memory"))}
		})
		got, err := c.node.preempt(context.Background(), c.pod, c.budgets...)
		var all []types.UID
		for _, pod := range c.eligible {
			all = append(all, pod.UID)
		}
		if err != nil {
			if expect.ErrorAs[*berth.Refusal](t, err).Reason == "" || c.fitsWithout(t, all) {
				t.Fatalf("%v, but evicting all would do", err)
			}
			return
		}
		if got.Victims != nil && !c.fitsWithout(t, got.Victims) {
			t.Fatalf("%v do not make room", got.Victims)
		}
		for i, victim := range got.Victims {
			if !slices.Contains(all, victim) || c.fitsWithout(t, slices.Delete(slices.Clone(got.Victims), i, i+1)) {
				t.Fatalf("of %v, %s is protected or needless", got.Victims, victim)
			}
		}
	})
}

func TestAmongManyOneLargeVictimBeatsSeveralSmall(t *testing.T) {
	s := simulate(t, testnode.SmallConfig(t))
	s.admit("large", "cpu=100m memory=16Gi")
	for i := range 47 {
		s.admit(fmt.Sprint("small", i), "cpu=100m memory=1Gi")
	}
	got, err := s.preempt(t.Context(), ranked("new", 1, "cpu=100m memory=10Gi"))
	if expect.NoError(t, err); fmt.Sprint(got.Victims, got.Nodes) != "[large] 0" {
		t.Errorf("got %+v", got)
	}
}

func TestWhenPreemptNamesNobody(t *testing.T) {
	s := simulate(t, testnode.SmallConfig(t))
	s.offer(gpu, testnode.GPUs(4))
	s.admit("a", "cpu=8 memory=1Gi")
	polite := ranked("new", 1, "cpu=8 memory=1Gi")
	polite.Spec.PreemptionPolicy = new(v1.PreemptNever)
	s.disconnect(gpu)
	for want, pod := range map[string]*v1.Pod{"is Never": polite, "not connected": ranked("new", 1, "cpu=8 memory=1Gi "+gpu+"=1"), "would not make room": ranked("new", 0, "cpu=8 memory=1Gi")} {
		if _, err := s.preempt(t.Context(), pod); !strings.Contains(expect.ErrorAs[*berth.Refusal](t, err).Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Without the search's budget, this takes minutes.
func TestAPodThatIsHardToPlanStillGetsItsAnswer(t *testing.T) {
	s := simulate(t, testnode.Config(t, topology.Synthetic{Sockets: 8, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}))
	for i := range 12 {
		s.admit(fmt.Sprint("p", i), cpus("1"))
	}
	pod := ranked("new", 5, slices.Repeat([]string{cpus("9")}, 9)...)
	_, err := s.preempt(t.Context(), pod)
	expect.Equal(t, expect.ErrorAs[*berth.Refusal](t, err).Reason, ledger.TopologyAffinityError)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = s.preempt(ctx, pod)
	expect.Equal(t, err, context.Canceled)
}
