package testnode

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
)

// Rig is a running node. Its own methods end the test if a call fails, or breaks an invariant of the ledger.
type Rig struct {
	*berth.Node

	T testing.TB
	// Setup is the configuration that the node was opened with.
	Setup berth.Config
	ran   chan error
}

// Open opens a node, and runs it until Stop is called or the test ends.
func Open(t testing.TB, config berth.Config) *Rig {
	t.Helper()
	ctx := klog.NewContext(context.Background(), klog.Logger{})
	node, err := berth.Open(ctx, config)
	expect.NoError(t, err)
	r := &Rig{Node: node, T: t, Setup: config, ran: make(chan error, 1)}
	go func() {
		r.ran <- node.Run(ctx)
		close(r.ran)
	}()
	t.Cleanup(r.Stop)
	return r
}

// Stop closes the node, and waits for Run to return.
func (r *Rig) Stop() {
	r.T.Helper()
	expect.NoError(r.T, errors.Join(r.Close(), <-r.ran, r.Snapshot().Check()))
}

// Disk returns nil if the state is on a real disk.
func (r *Rig) Disk() *faultfs.FS {
	disk, _ := r.Setup.FS.(*faultfs.FS)
	return disk
}

// MustAdmit admits a pod that is described as for berthtest.Pod.
func (r *Rig) MustAdmit(name string, containers ...string) berth.Grant {
	r.T.Helper()
	return r.MustAdmitAs("", name, containers...)
}

// MustAdmitAs admits a pod that names a class.
func (r *Rig) MustAdmitAs(className, name string, containers ...string) berth.Grant {
	r.T.Helper()
	grant, err := r.Admit(r.T.Context(), testpod.InClass(className, name, containers...))
	expect.NoError(r.T, errors.Join(err, r.Snapshot().Check()))
	return grant
}

// MustRefuse returns the refusal of a pod.
func (r *Rig) MustRefuse(name string, containers ...string) *berth.Refusal {
	r.T.Helper()
	_, err := r.Admit(r.T.Context(), testpod.New(name, containers...))
	return expect.ErrorAs[*berth.Refusal](r.T, err)
}

// MustStart starts a pod's container c0 under an id.
func (r *Rig) MustStart(pod types.UID, id string) berth.ContainerOptions {
	r.T.Helper()
	options, err := r.PrepareContainer(r.T.Context(), pod, "c0")
	expect.NoError(r.T, err)
	expect.NoError(r.T, r.ContainerStarted(r.T.Context(), pod, "c0", id))
	return options
}

// MustSweep compares the ledger with a host's lists.
func (r *Rig) MustSweep(host Host) {
	r.T.Helper()
	expect.NoError(r.T, errors.Join(r.RemoveStaleState(r.T.Context(), host), r.Snapshot().Check()))
}

// ExpectPhases compares the pods with a text such as "a:active b:terminating".
func (r *Rig) ExpectPhases(want string) {
	r.T.Helper()
	var phases []string
	for _, pod := range r.Snapshot().Pods() {
		phases = append(phases, fmt.Sprintf("%s:%v", pod.Name, pod.Phase()))
	}
	expect.Equal(r.T, strings.Join(phases, " "), want)
	expect.NoError(r.T, r.Snapshot().Check())
}

// ExpectCPUs compares all of a pod's exclusive CPUs.
func (r *Rig) ExpectCPUs(pod types.UID, want string) {
	r.T.Helper()
	expect.Equal(r.T, r.Snapshot().Pod(pod).CPUs().String(), want)
}

// Host answers with fixed lists.
type Host struct {
	Pods    []types.UID
	Running []berth.RunningContainer
	// Err comes with the pods.
	Err error
	// Answering, if set, runs before the containers are returned.
	Answering func()
}

// Listing returns a host with these pods, and no running container.
func Listing(pods ...types.UID) Host { return Host{Pods: pods} }

// Runs adds a pod's container c0.
func (h Host) Runs(pod types.UID, id string) Host {
	h.Running = append(h.Running, berth.RunningContainer{Pod: pod, Name: "c0", ID: id})
	return h
}

// ActivePods implements berth.Host.
func (h Host) ActivePods(context.Context) ([]types.UID, error) { return h.Pods, h.Err }

// RunningContainers implements berth.Host.
func (h Host) RunningContainers(context.Context) ([]berth.RunningContainer, error) {
	if h.Answering != nil {
		h.Answering()
	}
	return h.Running, nil
}
