package placement_test

import (
	"errors"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

func TestAContainerThatJoinsAnEmptySharedPoolBringsItsCPUs(t *testing.T) {
	r := testnode.Open(t, strictConfig(t))
	r.MustAdmit("a", cpus("2"))
	r.MustAdmit("b", cpus("7"))
	r.MustStart("a", "1")
	resize(r, cpus("1500m"))
	r.MustSweep(testnode.Listing("a", "b").Runs("a", "1"))
	expect.Equal(t, r.SharedCPUs().String(), "1-2")
	r.ExpectCPUs("b", "3-9")
}

func TestAContainerCannotJoinASharedPoolThatStaysEmpty(t *testing.T) {
	r := testnode.Open(t, strictConfig(t))
	r.MustAdmit("a", "init "+cpus("2"), cpus("2"))
	r.MustAdmit("b", cpus("7"))
	_, err := r.PrepareContainer(t.Context(), "a", "c1")
	expect.NoError(t, errors.Join(err, r.ContainerStarted(t.Context(), "a", "c1", "1")))
	refusal := refuseResize(r, "init "+cpus("2"), cpus("1500m"))
	expect.Mentions(t, refusal, "shared pool")
	expect.Equal(t, refusal.Retryable, true)
}

func TestAnEphemeralContainerKeepsTheLastSharedCPU(t *testing.T) {
	config := strictConfig(t)
	config.Alignment.Scope = topology.ScopePod
	config.PodLevelResourceManagers = true
	r := testnode.Open(t, config)
	r.MustAdmit("a", "pod cpu=4 memory=1Gi", "")
	_, err := r.PrepareUndeclared(t.Context(), "a", "debug")
	expect.NoError(t, err)
	expect.Mentions(t, r.MustRefuse("b", cpus("5")), "shared pool", "default/a")
}
