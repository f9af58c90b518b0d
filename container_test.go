package berth_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

func TestPrepareContainerOptions(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.PodLevelResourceManagers, config.Alignment.Scope = true, topology.ScopePod
	r := testnode.Open(t, config)
	r.MustAdmit("pinned", twoCPUs)
	r.MustAdmit("pooled", "pod cpu=4 memory=4Gi", "", twoCPUs)
	r.MustAdmit("shared", "burstable cpu=1")
	for pod, want := range map[string]string{"pinned": "1,9 true 0", "pooled": "3,11 false 0", "shared": "0,4-8,12-15 false "} {
		if got := r.MustStart(testpod.New(pod).UID, pod); fmt.Sprint(got.CPUs, got.Exclusive, got.Mems) != want {
			t.Errorf("%s: got %+v, want %s", pod, got, want)
		}
	}
	if _, err := r.PrepareContainer(t.Context(), "pinned", "other"); !errors.Is(err, berth.ErrNotFound) {
		t.Errorf("an unknown container gave %v", err)
	}
}

func TestNoContainerStartsInAnEmptySharedPool(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.CPU.Options = cpumanager.Options{StrictCPUReservation: true}
	r := testnode.Open(t, config)
	r.MustAdmit("a", "cpu=6 memory=1Gi", "cpu=8 memory=1Gi")
	r.MustAdmit("b", "burstable cpu=1")
	if _, err := r.PrepareContainer(t.Context(), "b", "c0"); expect.ErrorAs[*berth.Refusal](t, err).Reason != ledger.EmptySharedPool {
		t.Errorf("got %v", err)
	}
	expect.NoError(t, r.Release(t.Context(), "b"))
	r.ExpectPhases("a:admitted")
}
