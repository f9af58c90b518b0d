package berth_test

import (
	"testing"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/topology"
)

func TestAContainerThatJoinsAnEmptySharedPoolBringsItsCPUs(t *testing.T) {
	r := open(t, strictConfig(t))
	r.admit("a", cpus("2"))
	r.admit("b", cpus("7"))
	r.start("a", "1")
	r.resize(cpus("1500m"))
	r.sweep(listing("a", "b").runs("a", "1"))
	same(t, r.SharedCPUs().String(), "1-2")
	r.expectCPUs("b", "3-9")
}

func TestAContainerCannotJoinASharedPoolThatStaysEmpty(t *testing.T) {
	r := open(t, strictConfig(t))
	r.admit("a", "init "+cpus("2"), cpus("2"))
	r.admit("b", cpus("7"))
	r.run("a", "c1")
	refusal := r.refuseResize("init "+cpus("2"), cpus("1500m"))
	mentions(t, refusal, "shared pool")
	same(t, refusal.Retryable, true)
}

func TestAnEphemeralContainerKeepsTheLastSharedCPU(t *testing.T) {
	config := strictConfig(t)
	config.Alignment.Scope = topology.ScopePod
	config.PodLevelResourceManagers = true
	r := open(t, config)
	r.admit("a", "pod cpu=4 memory=1Gi", "")
	_, err := r.PrepareUndeclared(t.Context(), "a", "debug")
	must(t, err)
	mentions(t, r.refuse("b", cpus("5")), "shared pool", "default/a")
}

func TestAReservationGivesWayToTheSharedPoolBeforeAnOlderPodDoes(t *testing.T) {
	r := openWithPlugins(t, strictConfig(t))
	allocation := newGate()
	r.plug(
		berthtest.PluginConfig{
			Devices:  onNode0("gpu0"),
			Behavior: berthtest.PluginBehavior{Allocate: allocation.allocate},
		},
	)
	r.admit("old", cpus("4"))
	r.admit("web", "burstable cpu=1")
	admitted := r.admitLater(t.Context(), "new", cpus("5")+" "+gpu+"=1")
	<-allocation.reached
	r.sweep(listing("old", "web").runs("web", "1"))
	allocation.open()
	r.expectCPUs("old", "1-4")
	mentions(t, refusalIn(t, <-admitted), "shared pool")
}

func TestASlowPlanThatTakesNoCPUHoldsBesideAnEmptySharedPool(t *testing.T) {
	r := open(t, strictConfig(t))
	r.admit("a", cpus("9"))
	r.admit("web", "burstable cpu=1")
	r = r.restart(strictConfig(t))
	view := placement.View(*r.View())
	same(t, view.StillHolds(r.Snapshot().Pod("a").Clone())(view), true)
}
