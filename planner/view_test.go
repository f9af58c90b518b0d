package planner_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

func TestWithAndWithoutLeaveTheirViewAsItIs(t *testing.T) {
	empty := emptyView(t)
	large := testpod.New("large", "cpu=8 memory=1Gi")
	with, err := empty.With(t.Context(), large)
	expect.NoError(t, err)
	without := with.Without("large")

	fits := func(view *planner.View) bool {
		verdict, err := view.Fit(t.Context(), testpod.New("other", "cpu=8 memory=1Gi"), planner.FitQuery{})
		expect.NoError(t, err)
		return verdict.Refusal == nil
	}
	expect.Equal(t, fmt.Sprint(fits(empty), fits(with), fits(without)), "true false true")

	_, err = with.With(t.Context(), testpod.New("other", "cpu=8 memory=1Gi"))
	expect.Equal(t, errors.As(err, new(*ledger.Refusal)), true)
}

func TestWithAtTakesAnyFreePlace(t *testing.T) {
	view := busyNode(t, berthtest.PluginBehavior{}).View()
	pod := testpod.New("new", twoCPUs+" "+gpu+"=1")
	free := view.Snapshot().Allocatable().CPUs.Minus(view.Snapshot().Usage().CPUs).List()
	taken := view.Snapshot().Usage().CPUs.List()
	place := func(device string, cpus ...int) planner.Place {
		devices := map[v1.ResourceName][]string{gpu: {device}}
		return planner.Place{Container: "c0", CPUs: cpuset.New(cpus...), Mems: cpuset.New(1), Devices: devices}
	}

	want := place("gpu5", free[0], free[len(free)-1])
	with, err := view.WithAt(pod, want)
	expect.NoError(t, err)
	expect.NoError(t, with.Snapshot().Check())
	got := planner.GrantOf(with.Snapshot(), with.Snapshot().Pod("new")).Container("c0")
	expect.Equal(t, fmt.Sprint(got.CPUs, got.Mems, got.Devices), fmt.Sprint(want.CPUs, want.Mems, want.Devices))

	for name, bad := range map[string]planner.Place{
		"a CPU that is taken":    place("gpu5", free[0], taken[0]),
		"a reserved CPU":         place("gpu5", free[0], 0),
		"an absent CPU":          place("gpu5", free[0], 99),
		"a negative CPU":         place("gpu5", free[0], -1),
		"too few CPUs":           place("gpu5", free[0]),
		"a device that is taken": place("gpu1", free[0], free[1]),
		"an unknown device":      place("gpu9", free[0], free[1]),
		"an unknown container":   {Container: "other"},
	} {
		if _, err := view.WithAt(pod, bad); err == nil {
			t.Errorf("%s was accepted", name)
		}
	}
}

func TestCheckResizeAndPreemptNeedNoNode(t *testing.T) {
	view, err := emptyView(t).With(t.Context(), testpod.New("a", "cpu=7 memory=1Gi"))
	expect.NoError(t, err)
	expect.NoError(t, view.CheckResize(t.Context(), testpod.New("a", "cpu=8 memory=1Gi")))
	expect.Equal(
		t,
		errors.As(view.CheckResize(t.Context(), testpod.New("a", "cpu=9 memory=1Gi")), new(*ledger.Refusal)),
		true,
	)

	urgent := testpod.New("urgent", "cpu=8 memory=1Gi")
	urgent.Spec.Priority = new(int32(10))
	eviction, err := view.Preempt(t.Context(), urgent, planner.PreemptQuery{})
	expect.NoError(t, err)
	expect.Equal(t, fmt.Sprint(eviction.Victims, eviction.Nodes), "[a] 1")
}

func TestNewNamesTheFieldAtFault(t *testing.T) {
	config := emptyView(t).Config()
	config.Alignment.Policy = "tight"
	_, err := planner.New(config)
	expect.Equal(t, strings.HasPrefix(fmt.Sprint(err), "Alignment.Policy"), true)

	_, err = planner.New(planner.Config{})
	expect.Equal(t, strings.HasPrefix(fmt.Sprint(err), "Machine"), true)
}
