package berth_test

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
)

const largeInit = "init cpu=1 memory=20Gi"

// run starts a container under an id that is its pod's name and its own.
func (r *rig) run(pod types.UID, container string) berth.ContainerOptions {
	r.t.Helper()
	options, err := r.PrepareContainer(r.t.Context(), pod, container)
	must(r.t, err)
	must(r.t, r.ContainerStarted(r.t.Context(), pod, container, string(pod)+container))
	return options
}

func (r *rig) stop(pod types.UID, container string) {
	r.t.Helper()
	must(r.t, r.ContainerStopped(r.t.Context(), string(pod)+container))
}

func TestInitMemoryComesBackOnceALaterContainerRuns(t *testing.T) {
	r := open(t, flatConfig(t))
	for i := range 4 {
		name := fmt.Sprint("p", i)
		r.admit(name, largeInit, cpus("1"))
		r.run(types.UID(name), "c0")
		r.stop(types.UID(name), "c0")
		_ = r.refuse("early", largeInit, cpus("1")) // the init container may yet run again
		r.run(types.UID(name), "c1")
	}
}

func TestInitMemoryIsHeldWhileItsContainerMayRun(t *testing.T) {
	r := open(t, flatConfig(t))
	r.admit("a", largeInit, cpus("1"))
	r.run("a", "c0")
	r.run("a", "c1")
	_ = r.refuse("b", "cpu=1 memory=20Gi")
	r.stop("a", "c0")
	r.admit("b", "cpu=1 memory=20Gi")
}

func TestAnInitContainerThatRunsAgainGetsMemoryIfThereIsRoom(t *testing.T) {
	r := open(t, flatConfig(t))
	r.admit("a", largeInit, cpus("1"))
	r.run("a", "c1")
	r.stop("a", "c1")

	same(t, r.run("a", "c0").Mems.String(), "0")
	_ = r.refuse("b", "cpu=1 memory=20Gi")
	r.stop("a", "c0")
	r.run("a", "c1")
	r.stop("a", "c1")

	r.admit("b", "cpu=1 memory=20Gi")
	same(t, r.run("a", "c0").Mems.String(), "")
	must(t, r.Snapshot().Check())
}
