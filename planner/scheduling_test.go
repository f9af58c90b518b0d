package planner_test

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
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

func TestANodeFollowsAHintOnlyToWhatThePodCouldHaveHad(t *testing.T) {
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
			node := testnode.Run(t, config)
			plug(t, node, 6, berthtest.PluginBehavior{})
			_, err := node.Admit(t.Context(), testpod.New("neighbour", twoCPUs+" "+gpu+"=1"), berth.OnNode(1))
			expect.NoError(t, err)
			describe := func(grant berth.Grant) string {
				place := grant.Container("c0")
				return fmt.Sprint(place.CPUs, " ", place.Mems, " ", place.Devices[gpu])
			}
			if test.want == "" {
				plain := test.pod.DeepCopy()
				plain.Annotations = nil
				verdict, err := node.Fit(plain, berth.FitQuery{})
				expect.NoError(t, err)
				test.want = describe(verdict.Grant)
			}
			grant, err := node.Admit(t.Context(), test.pod)
			expect.NoError(t, err)
			expect.Equal(t, describe(grant), test.want)
		})
	}
}

func TestAViewForSchedulingNamesNoPodAndChangesOnlyWithTheRoom(t *testing.T) {
	node := busyNode(t, berthtest.PluginBehavior{})
	encode := func() []byte {
		view, err := node.View().ForScheduling()
		expect.NoError(t, err)
		expect.Equal(t, view.Snapshot().SharedCPUs().String(), node.SharedCPUs().String())
		encoded, err := view.Encode()
		expect.NoError(t, err)
		return encoded
	}
	pod := testpod.New("secret", twoCPUs)
	pod.UID = "uid"
	pod.Namespace = "secret"
	pod.Spec.Containers[0].Name = "secret"
	_, err := node.Admit(t.Context(), pod)
	expect.NoError(t, err)
	before := encode()
	unpacker, err := gzip.NewReader(bytes.NewReader(before[len("BRTHVIEW")+2:]))
	expect.NoError(t, err)
	body, err := io.ReadAll(unpacker)
	expect.NoError(t, err)
	expect.Equal(t, bytes.Contains(body, []byte("uid")), true)
	expect.Equal(t, bytes.Contains(body, []byte("secret")), false)

	_, err = node.Admit(t.Context(), testpod.New("web", "burstable cpu=1"))
	expect.NoError(t, err)
	expect.NoError(t, node.ContainerStarted(t.Context(), "uid", "secret", "3"))
	expect.NoError(t, node.Release(t.Context(), "uid"))
	expect.Equal(t, bytes.Equal(encode(), before), true)
}

func TestAStockKubeletGetsNoHintAndNoSecondTry(t *testing.T) {
	own := emptyView(t)
	stock, err := own.OnStockKubelet(nil)
	expect.NoError(t, err)
	encoded, err := stock.Encode()
	expect.NoError(t, err)
	stock, err = planner.Decode(encoded)
	expect.NoError(t, err)
	fit := func(view *planner.View, pod *v1.Pod) planner.Verdict {
		verdict, err := view.Fit(t.Context(), pod, planner.FitQuery{})
		expect.NoError(t, err)
		return verdict
	}

	pod := hinted(on("1", "6,14", "1"), twoCPUs)
	expect.Equal(t, fit(stock, pod).Nodes.String(), "0")
	expect.Equal(t, stock.Hint(fit(stock, pod).Grant), "")
	for _, containers := range [][]string{
		{twoCPUs, "cpu=6 memory=1Gi", "cpu=6 memory=1Gi"},
		{"init " + twoCPUs, "cpu=8 memory=1Gi"},
	} {
		expect.Equal(t, fit(own, testpod.New("p", containers...)).Refusal == nil, true)
		expect.Equal(t, fit(stock, testpod.New("p", containers...)).Refusal == nil, false)
	}
}

func TestWhatAKubeletKeepsForAnInitContainerIsNotFree(t *testing.T) {
	place := func(container string, cpus ...int) planner.Place {
		return planner.Place{Container: container, CPUs: cpuset.New(cpus...), Mems: cpuset.New(0)}
	}
	observed, err := emptyView(t).WithAt(testpod.New("p", "init cpu=4 memory=1Gi", twoCPUs), place("c1", 1, 9))
	expect.NoError(t, err)
	stock, err := observed.OnStockKubelet(nil)
	expect.NoError(t, err)
	expect.Equal(t, stock.Snapshot().Usage().CPUs.String(), "1-2,9-10")

	// The estimate gives way to what is seen.
	observed, err = observed.WithAt(testpod.New("q", twoCPUs), place("c0", 2, 10))
	expect.NoError(t, err)
	stock, err = observed.OnStockKubelet(stock)
	expect.NoError(t, err)
	expect.Equal(t, stock.Snapshot().Usage().CPUs.String(), "1-3,9-11")
	expect.Equal(t, stock.Without("p").Snapshot().Usage().CPUs.String(), "2,10")
}
