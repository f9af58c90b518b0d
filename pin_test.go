package berth_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/topology"
)

func TestPinGivesWhatAPodLacksBesideWhatItHolds(t *testing.T) {
	static := smallConfig(t)
	config := static
	config.CPU = cpumanager.Config{}
	r := open(t, config)
	r.admit("filler", "cpu=100m memory=30Gi")
	r.admit("a", "cpu=2 memory=4Gi")
	r.admit("wide", "cpu=9 memory=100Mi")
	must(t, r.Release(t.Context(), "filler"))
	place := func(uid types.UID) string {
		_, err := r.Pin(t.Context(), uid)
		must(t, err)
		c := r.Snapshot().Pod(uid).Containers[0]
		return fmt.Sprintf("CPUs {%v}, nodes {%v}", c.CPUs, c.Mems)
	}
	same(t, place("a"), "CPUs {}, nodes {1}")

	_, err := r.Reconfigure(t.Context(), static)
	must(t, err)
	same(t, place("a"), "CPUs {4,12}, nodes {1}")
	same(t, place("a"), "CPUs {4,12}, nodes {1}")
	same(t, place("wide"), "CPUs {}, nodes {0}") // no node has room
}

func TestPinLeavesTheSharedPoolACPU(t *testing.T) {
	strict := smallConfig(t)
	strict.CPU.Options.StrictCPUReservation = true
	strict.Alignment = topology.Alignment{}
	config := strict
	config.CPU = cpumanager.Config{}
	r := open(t, config)
	all := strict.Machine.CPUs.Difference(strict.CPU.Reserved).Size()
	r.admit("all", fmt.Sprintf("cpu=%d memory=1Gi", all))
	r.admit("most", fmt.Sprintf("cpu=%d memory=1Gi", all-1))
	r.start("all", "1")
	r.start("most", "2")
	_, err := r.Reconfigure(t.Context(), strict)
	must(t, err)

	for _, uid := range []types.UID{"all", "most"} {
		_, err = r.Pin(t.Context(), uid)
		must(t, err)
	}
	same(t, r.Snapshot().SharedCPUs().Len(), 1)
}
