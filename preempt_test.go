package berth_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

func ranked(name string, priority int32, containers ...string) *v1.Pod {
	pod := testpod.New(name, containers...)
	pod.Spec.Priority = &priority
	return pod
}

// A crowd is a full node, and a pod that wants in.
type crowd struct {
	node     *berth.Node
	pod      *v1.Pod
	budgets  []berth.DisruptionBudget
	going    []types.UID
	eligible []*ledger.Pod
}

func drawCrowd(t *rapid.T, most int, containers func(*rapid.T) []string) (c crowd) {
	ctx := context.Background()
	var err error
	c.node, err = berth.Open(ctx, drawConfig(t, drawShape(t)))
	must(t, err)
	c.pod, c.budgets = ranked("new", 3, drawContainers(t)...), []berth.DisruptionBudget{{}, {Allowed: 1}}
	for i := 0; i < 3*most && c.node.Snapshot().Len() < most; i++ {
		pod := ranked(fmt.Sprint("p", i), rapid.SampledFrom([]int32{1, 1, 2, -5, 2, 3}).Draw(t, "priority"), containers(t)...)
		if _, err := c.node.Admit(ctx, pod); err != nil {
			continue
		}
		switch fate := rapid.IntRange(0, 9).Draw(t, "fate"); fate {
		case 9:
			must(t, errors.Join(c.node.ContainerStarted(ctx, pod.UID, "c0", pod.Name), c.node.Release(ctx, pod.UID)))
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
	verdict, err := c.node.Fit(c.pod, berth.FitQuery{Without: slices.Concat(c.going, victims)})
	must(t, err)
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
		got, err := c.node.Preempt(context.Background(), c.pod, berth.PreemptQuery{Budgets: c.budgets})
		if now, _ := c.node.Fit(c.pod, berth.FitQuery{}); now.Refusal == nil && err == nil && got.Victims == nil {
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
		got, err := c.node.Preempt(context.Background(), c.pod, berth.PreemptQuery{Budgets: c.budgets})
		var all []types.UID
		for _, pod := range c.eligible {
			all = append(all, pod.UID)
		}
		if err != nil {
			if refusalIn(t, err).Reason == "" || c.fitsWithout(t, all) {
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
	r := open(t, smallConfig(t))
	r.admit("large", "cpu=100m memory=16Gi")
	for i := range 47 {
		r.admit(fmt.Sprint("small", i), "cpu=100m memory=1Gi")
	}
	got, err := r.Preempt(t.Context(), ranked("new", 1, "cpu=100m memory=10Gi"), berth.PreemptQuery{})
	if must(t, err); fmt.Sprint(got.Victims, got.Nodes) != "[large] 0" {
		t.Errorf("got %+v", got)
	}
}

func TestWhenPreemptNamesNobody(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	plugin := r.plug(berthtest.PluginConfig{})
	r.admit("a", "cpu=8 memory=1Gi")
	polite := ranked("new", 1, "cpu=8 memory=1Gi")
	polite.Spec.PreemptionPolicy = new(v1.PreemptNever)
	plugin.Stop()
	r.awaitPool(gpu, disconnected)
	for want, pod := range map[string]*v1.Pod{"is Never": polite, "not connected": ranked("new", 1, "cpu=8 memory=1Gi "+gpu+"=1"), "would not make room": ranked("new", 0, "cpu=8 memory=1Gi")} {
		if _, err := r.Preempt(t.Context(), pod, berth.PreemptQuery{}); !strings.Contains(refusalIn(t, err).Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// contested has four pods of 4 CPUs or less, two on each node, and one that is protected.
func contested(t *testing.T) (r *rig, preempt func(context.Context, ...berth.Extender) (berth.Eviction, error)) {
	t.Helper()
	r = open(t, smallConfig(t))
	for _, pod := range []*v1.Pod{ranked("a", 1, "cpu=4 memory=1Gi"), ranked("vip", 9, twoCPUs), ranked("b", 1, "cpu=4 memory=1Gi"), ranked("c", 2, "cpu=4 memory=1Gi"), ranked("idle", 1, "burstable")} {
		_, err := r.Admit(t.Context(), pod)
		must(t, err)
	}
	return r, func(ctx context.Context, extenders ...berth.Extender) (berth.Eviction, error) {
		return r.Preempt(ctx, ranked("new", 5, "cpu=4 memory=1Gi"), berth.PreemptQuery{Extenders: extenders})
	}
}

type review = func(context.Context, *v1.Pod, []berth.Eviction) ([]berth.Eviction, error)

func answering(victims ...[]types.UID) review {
	return func(context.Context, *v1.Pod, []berth.Eviction) (answer []berth.Eviction, _ error) {
		for _, list := range victims {
			answer = append(answer, berth.Eviction{Victims: list})
		}
		return answer, nil
	}
}

func TestExtendersFilterAndAmendInTurn(t *testing.T) {
	_, preempt := contested(t)
	var shown []string
	skipFirst := berth.Extender{Review: func(_ context.Context, _ *v1.Pod, evictions []berth.Eviction) ([]berth.Eviction, error) {
		shown = append(shown, fmt.Sprint(evictions))
		slices.Reverse(evictions)
		return evictions[:len(evictions)-1], nil
	}}
	got, err := preempt(t.Context(), skipFirst, skipFirst)
	if must(t, err); fmt.Sprint(got.Victims, shown) != "[c] [[{[b] 0 1} {[a] 0 0} {[c] 0 1}] [{[a] 0 0} {[c] 0 1}]]" {
		t.Errorf("got %v after %v", got, shown)
	}
	got, err = preempt(t.Context(), berth.Extender{Review: answering([]types.UID{"idle", "a", "a"})})
	if must(t, err); fmt.Sprint(got) != "{[a idle] 0 0}" {
		t.Errorf("got %v", got)
	}
	if _, err = preempt(t.Context(), berth.Extender{Name: "veto", Review: answering()}); !strings.Contains(refusalIn(t, err).Error(), `"veto" rejects`) {
		t.Errorf("got %v", err)
	}
}

func TestEachBadAnswerOfAnExtender(t *testing.T) {
	r, preempt := contested(t)
	before := r.Snapshot()
	for want, bad := range map[string]review{
		"eviction 1 has no victims": answering([]types.UID{"a"}, nil),
		"eviction 0 has no victims": answering([]types.UID{}),
		`"stranger" is unknown`:     answering([]types.UID{"a", "stranger"}),
		"default/vip is protected":  answering([]types.UID{"a", "vip"}),
		"do not make room":          answering([]types.UID{"idle"}),
		"beyond the limit":          answering(make([][]types.UID, 2000)...),
		"nil pointer":               nil,
		"it panicked: oops": func(_ context.Context, _ *v1.Pod, evictions []berth.Eviction) ([]berth.Eviction, error) {
			evictions[0].Victims[0] = "vip"
			panic("oops")
		},
		"ended its goroutine": func(context.Context, *v1.Pod, []berth.Eviction) ([]berth.Eviction, error) {
			runtime.Goexit()
			return nil, nil
		},
		"out of order": func(context.Context, *v1.Pod, []berth.Eviction) ([]berth.Eviction, error) {
			return nil, errors.New("out of order")
		},
		"no answer within": func(_ context.Context, _ *v1.Pod, evictions []berth.Eviction) ([]berth.Eviction, error) {
			<-t.Context().Done()
			return evictions, nil
		},
	} {
		extender := berth.Extender{Name: "shady", Review: bad, Timeout: waitBudget}
		if strings.HasPrefix(want, "no answer") {
			extender.Timeout = time.Millisecond
		}
		_, err := preempt(t.Context(), extender)
		if failure, ok := errors.AsType[*berth.ExtenderError](err); !ok || failure.Extender != "shady" || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		var log strings.Builder
		extender.Ignorable = true
		got, err := preempt(klog.NewContext(t.Context(), textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(&log)))), extender)
		if err != nil || fmt.Sprint(got.Victims) != "[b]" || !strings.Contains(log.String(), `extender="shady"`) {
			t.Errorf("%s, ignorable: got %v, %v and the log %q", want, got, err, &log)
		}
	}
	if r.Snapshot() != before {
		t.Error("Preempt changed the state")
	}
}

// Without the search's budget, this takes minutes.
func TestAPodThatIsHardToPlanStillGetsItsAnswer(t *testing.T) {
	r := open(t, staticConfig(t, topology.Synthetic{Sockets: 8, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}))
	for i := range 12 {
		r.admit(fmt.Sprint("p", i), cpus("1"))
	}
	pod := ranked("new", 5, slices.Repeat([]string{cpus("9")}, 9)...)
	_, err := r.Preempt(t.Context(), pod, berth.PreemptQuery{})
	same(t, refusalIn(t, err).Reason, ledger.TopologyAffinityError)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = r.Preempt(ctx, pod, berth.PreemptQuery{})
	same(t, err, context.Canceled)
}
