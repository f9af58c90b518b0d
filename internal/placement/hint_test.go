package placement_test

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"
	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pairing"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

func hinted(hint string, containers ...string) *v1.Pod {
	pod := testpod.New("hinted", containers...)
	pod.Annotations = map[string]string{planner.HintAnnotation: `{"uid":"hinted","places":` + hint + "}"}
	return pod
}

func on(nodes, cpus, mems string) string {
	return fmt.Sprintf(`[{"container":"c0","nodes":%q,"cpus":%q,"mems":%q}]`, nodes, cpus, mems)
}

func TestAHintIsFollowedToAnyFreePlaceThatThePolicyAllows(t *testing.T) {
	const (
		initApart = `[{"container":"c0","nodes":"1","cpus":"5,13","mems":"1"},` +
			`{"container":"c1","nodes":"1","cpus":"6,14","mems":"1"}]`
		halves = `[{"container":"c0","nodes":"1","cpus":"6","mems":"1"},` +
			`{"container":"c1","nodes":"1","cpus":"7","mems":"1"}]`
		gpuFormat = `[{"container":"c0","nodes":"1","cpus":"6,14","mems":"1","devices":{"` + gpu + `":[%q]}}]`
	)
	bestEffort := func(c *berth.Config) { c.Alignment.Policy = topology.PolicyBestEffort }
	none := func(c *berth.Config) { c.Alignment.Policy = topology.PolicyNone }
	wholeCores := func(c *berth.Config) { c.CPU.Options.FullPCPUsOnly = true }
	isolated := func(c *berth.Config) { c.Machine.Isolated = cpuset.New(6, 14) }
	for _, test := range []struct {
		name      string
		configure func(*berth.Config)
		pod       *v1.Pod
		want      string // empty for the place that it gets without a hint
	}{
		{"a free place", nil, hinted(on("1", "6,14", "1"), twoCPUs), "6,14 1 []"},
		{"under best-effort", bestEffort, hinted(on("1", "6,14", "1"), twoCPUs), "6,14 1 []"},
		{"under the policy none", none, hinted(on("", "6,14", "1"), twoCPUs), "6,14 1 []"},
		{"a device", nil, hinted(fmt.Sprintf(gpuFormat, "gpu5"), twoCPUs+" "+gpu+"=1"), "6,14 1 [gpu5]"},
		{"a device that is taken", nil, hinted(fmt.Sprintf(gpuFormat, "gpu3"), twoCPUs+" "+gpu+"=1"), "6,14 1 [gpu4]"},
		{"a device of another node", nil, hinted(fmt.Sprintf(gpuFormat, "gpu1"), twoCPUs+" "+gpu+"=1"), ""},
		{"no such device", nil, hinted(fmt.Sprintf(gpuFormat, "gpu9"), twoCPUs+" "+gpu+"=1"), ""},
		{"a device that it has not asked for", nil, hinted(fmt.Sprintf(gpuFormat, "gpu5"), twoCPUs), ""},
		{"another pod's CPUs", nil, hinted(on("1", "4,12", "1"), twoCPUs), ""},
		{"reserved CPUs", nil, hinted(on("0", "0,8", "0"), twoCPUs), ""},
		{"isolated CPUs", isolated, hinted(on("1", "6,14", "1"), twoCPUs), "6,14 1 []"},
		{"more CPUs", nil, hinted(on("1", "6-7,14-15", "1"), twoCPUs), ""},
		{"CPUs for a shared container", nil, hinted(on("1", "6,14", "1"), "burstable cpu=2"), ""},
		{"CPUs of another node", nil, hinted(on("0", "6,14", "0"), twoCPUs), ""},
		{"two nodes", nil, hinted(on("0-1", "3,6", "0-1"), twoCPUs), ""},
		{"memory elsewhere", bestEffort, hinted(on("1", "6,14", "0"), twoCPUs), "6,14 0 []"},
		{"halves of cores", nil, hinted(on("1", "6-7", "1"), twoCPUs), "6-7 1 []"},
		{"halves of cores for two containers", nil, hinted(halves, "cpu=1 memory=1Gi", "cpu=1 memory=1Gi"), "6 1 []"},
		{"half a core under full-pcpus-only", wholeCores, hinted(on("1", "6-7", "1"), twoCPUs), ""},
		{"more CPUs through an init container", nil, hinted(initApart, "init "+twoCPUs, twoCPUs), "5,13 1 []"},
		{"no such node", nil, hinted(on("8000", "6,14", "8000"), twoCPUs), ""},
		{"a huge range", nil, hinted(on("1", "0-2000000000", "1"), twoCPUs), ""},
		{"too long", nil, hinted(on("1", "6,14", "1")+strings.Repeat(" ", 8<<10), twoCPUs), ""},
		{"no JSON", nil, hinted("node 1", twoCPUs), ""},
		{"null", nil, hinted("[null]", twoCPUs), ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			config := testnode.Config(t, testnode.Small)
			config.FollowHints = true
			if test.configure != nil {
				test.configure(&config)
			}
			s := simulate(t, config)
			s.offer(gpu, testnode.GPUs(6, 0))
			_, err := s.try(testpod.New("neighbour", withGPU), planner.OnNode(1))
			expect.NoError(t, err)
			describe := func(grant planner.Grant) string {
				place := grant.Container("c0")
				return fmt.Sprint(place.CPUs, " ", place.Mems, " ", place.Devices[gpu])
			}
			if test.want == "" {
				plain := test.pod.DeepCopy()
				plain.Annotations = nil
				verdict, err := s.Fit(t.Context(), plain, planner.FitQuery{})
				expect.NoError(t, err)
				test.want = describe(verdict.Grant)
			}
			grant, err := s.try(test.pod)
			expect.NoError(t, err)
			expect.Equal(t, describe(grant), test.want)
		})
	}
}

func TestAnAdmissionRecordsWhatBecameOfTheHint(t *testing.T) {
	free := hinted(on("1", "6,14", "1"), twoCPUs)
	copied := free.DeepCopy()
	copied.UID = "copy"
	withoutUID := free.DeepCopy()
	withoutUID.Annotations[planner.HintAnnotation] = on("1", "6,14", "1")
	for want, pod := range map[ledger.HintOutcome]*v1.Pod{
		"":                     testpod.New("plain", twoCPUs),
		ledger.HintFollowed:    free,
		ledger.HintsOff:        free,
		ledger.HintForOtherPod: copied,
		ledger.HintMalformed:   withoutUID,
		ledger.HintUnavailable: hinted(on("0", "0,8", "0"), twoCPUs),
	} {
		config := testnode.SmallConfig(t)
		config.FollowHints = want != ledger.HintsOff
		grant, err := simulate(t, config).try(pod)
		expect.NoError(t, err)
		expect.Equal(t, grant.Pod().HintOutcome, want)
		expect.Equal(t, grant.Container("c0").CPUs.String() == "6,14", want == ledger.HintFollowed)
	}
}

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
			pod.Annotations[planner.HintAnnotation] = assumed.Hint(verdict.Grant)
			isSplit := func(a *ledger.Assignment) bool { return a.Shares != nil }
			if slices.ContainsFunc(verdict.Grant.Pod().Assignments(), isSplit) {
				expect.Equal(t, pod.Annotations[planner.HintAnnotation], "")
				continue
			}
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
}

// Each pod here has the hint that it would have got in another class, among other pods.
func TestAHintGetsAPodNothingThatItsClassForbids(t *testing.T) {
	ctx := context.Background()
	outcomes := map[ledger.HintOutcome]int{}
	rapid.Check(t, func(t *rapid.T) {
		node, drawPod := drawNodeAndPods(t)
		elsewhere := node
		for i := range 8 {
			pod := drawPod(fmt.Sprint("p", i))
			fresh, err := node.Fit(ctx, pod, planner.FitQuery{})
			expect.NoError(t, err)
			model := drawPod(pod.Name)
			model.Spec = pod.Spec
			planned, err := elsewhere.Fit(ctx, model, planner.FitQuery{})
			expect.NoError(t, err)
			if with, err := elsewhere.With(ctx, drawPod(fmt.Sprint("other", i))); err == nil {
				elsewhere = with
			}

			pod.Annotations[planner.HintAnnotation] = elsewhere.Hint(planned.Grant)
			with, err := node.With(ctx, pod)
			if err != nil && fresh.Refusal == nil {
				t.Fatalf("the hint has the pod refused: %v", err)
			}
			if err != nil {
				continue
			}
			expect.NoError(t, with.Snapshot().Check())
			entry := with.Snapshot().Pod(pod.UID)
			outcomes[entry.HintOutcome]++
			checkAgainstClass(t, with, entry)
			node = with
		}
	})
	if outcomes[ledger.HintFollowed] < 20 || outcomes[ledger.HintUnavailable] < 20 {
		t.Errorf("too few hints were followed, or too few ignored: %v", outcomes)
	}
}

func checkAgainstClass(t *rapid.T, view *planner.View, pod *ledger.Pod) {
	own := cmp.Or(pod.Class, &class.Class{TopologyPolicy: view.Config().Alignment.Policy})
	machine := view.Config().Machine
	allocatable := view.Snapshot().Allocatable()
	for _, c := range pod.Containers {
		splitsCore := func(core cpuset.CPUSet) bool { return c.CPUs.Intersect(topology.SetOf(core)).Len()%core.Size() != 0 }
		nodes := allocatable.Layout.NodesOf(c.CPUs).Union(c.Mems)
		for rule, isBroken := range map[string]bool{
			"cpus":            (own.CPUs == class.Shared || own.CPUs == class.SharedLocal) && !c.CPUs.IsEmpty(),
			"memory":          own.Memory == class.Unpinned && !c.Mems.IsEmpty(),
			"cpuKind":         own.CPUKind != "" && !c.CPUs.Within(machine.CPUsOf(own.CPUKind)),
			"withheld CPUs":   own.CPUKind != topology.IsolatedCPU && c.CPUs.Intersects(allocatable.Withheld),
			"full-pcpus-only": own.CPUOptions != nil && own.CPUOptions.FullPCPUsOnly && slices.ContainsFunc(machine.Cores, splitsCore),
			"topologyPolicy":  own.TopologyPolicy == topology.PolicySingleNUMANode && nodes.Len() > 1,
			"devicePairing":   own.DevicePairing == class.Required && !pairing.SharesRootPorts(&c),
		} {
			if isBroken {
				t.Fatalf("container %s has %+v, against its %s", c.Name, c.Assignment, rule)
			}
		}
	}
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
