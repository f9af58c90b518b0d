package planner_test

import (
	"bytes"
	"compress/gzip"
	"io"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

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

	pod := testpod.New("a", twoCPUs)
	pod.Annotations = map[string]string{
		planner.HintAnnotation: `{"uid":"a","places":[{"container":"c0","nodes":"1","cpus":"6,14","mems":"1"}]}`,
	}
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
