package ledger_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

const largeInit = "init cpu=1 memory=20Gi"

var oneNode = topology.Synthetic{CoresPerCache: 10, MemoryPerNode: 32 << 30}

// run starts a container under an id that is its pod's name and its own.
func run(r *testnode.Rig, pod types.UID, container string) berth.ContainerOptions {
	r.T.Helper()
	options, err := r.PrepareContainer(r.T.Context(), pod, container)
	expect.NoError(r.T, err)
	expect.NoError(r.T, r.ContainerStarted(r.T.Context(), pod, container, string(pod)+container))
	return options
}

func stop(r *testnode.Rig, pod types.UID, container string) {
	r.T.Helper()
	expect.NoError(r.T, r.ContainerStopped(r.T.Context(), string(pod)+container))
}

func TestInitMemoryComesBackOnceALaterContainerRuns(t *testing.T) {
	r := testnode.Open(t, testnode.Config(t, oneNode))
	for i := range 4 {
		name := fmt.Sprint("p", i)
		r.MustAdmit(name, largeInit, "cpu=1 memory=1Gi")
		run(r, types.UID(name), "c0")
		stop(r, types.UID(name), "c0")
		_ = r.MustRefuse("early", largeInit, "cpu=1 memory=1Gi") // the init container may yet run again
		run(r, types.UID(name), "c1")
	}
}

func TestInitMemoryIsHeldWhileItsContainerMayRun(t *testing.T) {
	r := testnode.Open(t, testnode.Config(t, oneNode))
	r.MustAdmit("a", largeInit, "cpu=1 memory=1Gi")
	run(r, "a", "c0")
	run(r, "a", "c1")
	_ = r.MustRefuse("b", "cpu=1 memory=20Gi")
	stop(r, "a", "c0")
	r.MustAdmit("b", "cpu=1 memory=20Gi")
}

func TestAnInitContainerThatRunsAgainGetsMemoryIfThereIsRoom(t *testing.T) {
	r := testnode.Open(t, testnode.Config(t, oneNode))
	r.MustAdmit("a", largeInit, "cpu=1 memory=1Gi")
	run(r, "a", "c1")
	stop(r, "a", "c1")

	expect.Equal(t, run(r, "a", "c0").Mems.String(), "0")
	_ = r.MustRefuse("b", "cpu=1 memory=20Gi")
	stop(r, "a", "c0")
	run(r, "a", "c1")
	stop(r, "a", "c1")

	r.MustAdmit("b", "cpu=1 memory=20Gi")
	expect.Equal(t, run(r, "a", "c0").Mems.String(), "")
	expect.NoError(t, r.Snapshot().Check())
}
