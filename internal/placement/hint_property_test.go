package placement_test

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"pgregory.net/rapid"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

// drawNodeAndPods returns an empty node, with classes and devices, and a source of pods for it.
func drawNodeAndPods(t *rapid.T) (*planner.View, func(name string) *v1.Pod) {
	below := func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "choice") }
	config := drawConfig(t, drawShape(t))
	config.Classes = testclass.Draw(below, config)
	config.FollowHints = true
	nodes := len(config.Machine.Nodes)
	view, err := viewOf(t, config).Assemble(ledger.Parts{
		Inventories: []*ledger.Inventory{drawInventory(t, gpu, nodes), drawInventory(t, nic, nodes)},
	})
	expect.NoError(t, err)
	return view, func(name string) *v1.Pod {
		containers := drawContainers(t)
		devices := []string{"", "", " " + gpu + "=1", " " + gpu + "=2 " + nic + "=1"}
		containers[below(len(containers))] += devices[below(len(devices))]
		return testpod.InClass(testclass.Name(below), name, containers...)
	}
}

func TestHintedPodsGetTheirPlacesInAnyOrderAndAfterAnyReleases(t *testing.T) {
	ctx := context.Background()
	var plans, hints int
	rapid.Check(t, func(t *rapid.T) {
		node, drawPod := drawNodeAndPods(t)
		var running []types.UID
		for i := range rapid.IntRange(0, 6).Draw(t, "running pods") {
			pod := drawPod(fmt.Sprint("running", i))
			if with, err := node.With(ctx, pod); err == nil {
				node = with
				running = append(running, pod.UID)
			}
		}

		assumed := node
		var bound []*v1.Pod
		grants := map[types.UID][]planner.Place{}
		for i := range 6 {
			pod := drawPod(fmt.Sprint("bound", i))
			verdict, err := assumed.Fit(ctx, pod, planner.FitQuery{})
			expect.NoError(t, err)
			if verdict.Refusal != nil || verdict.Nodes.IsEmpty() {
				continue
			}
			plans++
			pod.Annotations[planner.HintAnnotation] = assumed.Hint(verdict.Grant)
			if pod.Annotations[planner.HintAnnotation] == "" {
				continue
			}
			hints++
			assumed, err = assumed.With(ctx, pod)
			expect.NoError(t, err)
			bound = append(bound, pod)
			grants[pod.UID] = append(verdict.Grant.Containers(), verdict.Grant.PodLevel())
		}

		for _, pod := range rapid.Permutation(bound).Draw(t, "order") {
			if len(running) > 0 && rapid.Bool().Draw(t, "release") {
				node = node.Without(rapid.SampledFrom(running).Draw(t, "released"))
			}
			var err error
			node, err = node.With(ctx, pod)
			expect.NoError(t, err)
			grant := planner.GrantOf(node.Snapshot(), node.Snapshot().Pod(pod.UID))
			places := append(grant.Containers(), grant.PodLevel())
			if !grant.FollowsHint() || !reflect.DeepEqual(places, grants[pod.UID]) {
				t.Fatalf("%s has %v, and was planned for %v", pod.Name, places, grants[pod.UID])
			}
		}
	})
	t.Logf("%d of %d plans have a hint", hints, plans)
	if 2*hints < plans {
		t.Error("too few plans have a hint")
	}
}

// Each pod here carries the hint of another, that was planned on another node of the same kind.
func TestAForgedHintIsIgnoredOrAsGoodAsThePolicyWants(t *testing.T) {
	ctx := context.Background()
	rapid.Check(t, func(t *rapid.T) {
		node, drawPod := drawNodeAndPods(t)
		other := node
		for i := range 8 {
			pod := drawPod(fmt.Sprint("p", i))
			fresh, err := node.Fit(ctx, pod, planner.FitQuery{})
			expect.NoError(t, err)

			model := drawPod("model")
			if rapid.Bool().Draw(t, "same containers") {
				model.Spec = pod.Spec
			}
			planned, err := other.Fit(ctx, model, planner.FitQuery{})
			expect.NoError(t, err)
			pod.Annotations[planner.HintAnnotation] = other.Hint(planned.Grant)
			hinted, err := node.Fit(ctx, pod, planner.FitQuery{})
			expect.NoError(t, err)

			isMisaligned := func(a planner.Alignment) bool { return a.NUMA == planner.NUMAMisaligned }
			switch {
			case hinted.Refusal != nil && fresh.Refusal == nil:
				t.Fatalf("the hint has the pod refused: %v", hinted.Refusal)
			case hinted.Refusal != nil:
				continue
			case fresh.Refusal != nil && !fresh.EverFits:
				t.Fatalf("the hint admits a pod that can never fit: %v", fresh.Refusal)
			case reflect.DeepEqual(hinted.Grant.Containers(), fresh.Grant.Containers()):
			case len(pod.Spec.InitContainers) == 0 && !hinted.Grant.Containers()[0].Nodes.IsEmpty() &&
				slices.ContainsFunc(hinted.Grant.Alignments(), isMisaligned) &&
				!slices.ContainsFunc(fresh.Grant.Alignments(), isMisaligned):
				t.Fatalf("the hint misaligns the pod: %v", hinted.Grant.Containers())
			}
			node, err = node.With(ctx, pod)
			expect.NoError(t, err)
			expect.NoError(t, node.Snapshot().Check())
			if with, err := other.With(ctx, drawPod(fmt.Sprint("other", i))); err == nil {
				other = with
			}
		}
	})
}

func TestAViewForSchedulingPlansAsTheNodesOwn(t *testing.T) {
	ctx := context.Background()
	var decoder planner.Decoder
	rapid.Check(t, func(t *rapid.T) {
		node, drawPod := drawNodeAndPods(t)
		for i := range 8 {
			published, err := node.ForScheduling()
			expect.NoError(t, err)
			encoded, err := published.Encode()
			expect.NoError(t, err)
			published, err = decoder.Decode(encoded)
			expect.NoError(t, err)

			pod := drawPod(fmt.Sprint("p", i))
			victim := types.UID(fmt.Sprint("p", rapid.IntRange(0, 8).Draw(t, "victim")))
			query := planner.FitQuery{Without: []types.UID{victim}}
			want, err := node.Fit(ctx, pod, query)
			expect.NoError(t, err)
			got, err := published.Fit(ctx, pod, query)
			expect.NoError(t, err)
			if !reflect.DeepEqual(got.Grant.Containers(), want.Grant.Containers()) || got.EverFits != want.EverFits {
				t.Fatalf("%v, and on the node %v", got.Grant.Containers(), want.Grant.Containers())
			}
			if with, err := node.With(ctx, pod); err == nil {
				node = with
			}
		}
	})
}
