package placement_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

func TestPinGivesWhatAPodLacksBesideWhatItHolds(t *testing.T) {
	static := testnode.SmallConfig(t)
	config := static
	config.CPU = cpumanager.Config{}
	r := testnode.Open(t, config)
	r.MustAdmit("filler", "cpu=100m memory=30Gi")
	r.MustAdmit("a", "cpu=2 memory=4Gi")
	r.MustAdmit("wide", "cpu=9 memory=100Mi")
	expect.NoError(t, r.Release(t.Context(), "filler"))
	place := func(uid types.UID) string {
		_, err := r.Pin(t.Context(), uid)
		expect.NoError(t, err)
		c := r.Snapshot().Pod(uid).Containers[0]
		return fmt.Sprintf("CPUs {%v}, nodes {%v}", c.CPUs, c.Mems)
	}
	expect.Equal(t, place("a"), "CPUs {}, nodes {1}")

	_, err := r.Reconfigure(t.Context(), static)
	expect.NoError(t, err)
	expect.Equal(t, place("a"), "CPUs {4,12}, nodes {1}")
	expect.Equal(t, place("a"), "CPUs {4,12}, nodes {1}")
	expect.Equal(t, place("wide"), "CPUs {}, nodes {0}") // no node has room
}

func TestPinLeavesTheSharedPoolACPU(t *testing.T) {
	strict := testnode.SmallConfig(t)
	strict.CPU.Options.StrictCPUReservation = true
	strict.Alignment = topology.Alignment{}
	config := strict
	config.CPU = cpumanager.Config{}
	r := testnode.Open(t, config)
	all := strict.Machine.CPUs.Difference(strict.CPU.Reserved).Size()
	r.MustAdmit("all", fmt.Sprintf("cpu=%d memory=1Gi", all))
	r.MustAdmit("most", fmt.Sprintf("cpu=%d memory=1Gi", all-1))
	r.MustStart("all", "1")
	r.MustStart("most", "2")
	_, err := r.Reconfigure(t.Context(), strict)
	expect.NoError(t, err)

	for _, uid := range []types.UID{"all", "most"} {
		_, err = r.Pin(t.Context(), uid)
		expect.NoError(t, err)
	}
	expect.Equal(t, r.Snapshot().SharedCPUs().Len(), 1)
}
