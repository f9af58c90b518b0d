package plugin_test

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/containerd/nri/pkg/api"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

// A runtime is what the rig plays.
type runtime struct {
	name, version string
	// deadlocks is set if an update outside a reply could hang it. The rig takes one for a failure.
	deadlocks bool
	noCRI     bool
	// wrongCRI has the agent dial a socket that is not there.
	wrongCRI bool
	// foreignCRI, if set, is the version of another runtime, which has the socket and none of the containers.
	foreignCRI string
}

var (
	newContainerd = runtime{name: "containerd", version: "v2.4.2"}
	crio          = runtime{name: "cri-o", version: "1.36.1", deadlocks: true}
)

// criService takes the locks in CRI-O's order: the container's, and then NRI's for the event.
type criService struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	*rig
}

// withoutCRI is the version of a containerd whose CRI plugin is off, as Docker's is.
const withoutCRI = "without CRI"

var errNoContainer = status.Error(codes.NotFound, "no such container")

func (s criService) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	s.change(func() { s.criProbes++ })
	if s.played.foreignCRI == withoutCRI {
		return nil, status.Error(codes.Unimplemented, "unknown service")
	}
	return &runtimeapi.VersionResponse{RuntimeName: s.played.name, RuntimeVersion: cmp.Or(s.played.foreignCRI, s.played.version)}, nil
}

func (s criService) ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	reply := &runtimeapi.ListContainersResponse{}
	s.change(func() {
		for id, c := range s.containers {
			reply.Containers = append(reply.Containers, &runtimeapi.Container{
				Id:       id,
				Metadata: &runtimeapi.ContainerMetadata{Name: c.GetName()},
				State:    runtimeapi.ContainerState_CONTAINER_RUNNING,
				Labels:   map[string]string{"io.kubernetes.pod.uid": s.sandboxes[c.GetPodSandboxId()].GetUid()},
			})
		}
	})
	return reply, nil
}

func (s criService) ContainerStatus(_ context.Context, request *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	if s.played.foreignCRI != "" {
		return nil, errNoContainer
	}
	linux := &runtimeapi.LinuxContainerResources{CpuPeriod: 100_000}
	s.change(func() {
		linux.CpuQuota = s.containers[request.GetContainerId()].GetLinux().GetResources().GetCpu().GetQuota().GetValue()
	})
	return &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{
		State:     runtimeapi.ContainerState_CONTAINER_RUNNING,
		Resources: &runtimeapi.ContainerResources{Linux: linux},
	}}, nil
}

func (s criService) UpdateContainerResources(ctx context.Context, request *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	if s.played.foreignCRI != "" {
		return nil, errNoContainer
	}
	id, linux := request.GetContainerId(), request.GetLinux()
	s.awaitStop(id)
	s.gate.RLock()
	defer s.gate.RUnlock()
	s.events.Lock()
	_, err := s.nri.UpdateContainer(ctx, &api.UpdateContainerRequest{
		Pod: &api.PodSandbox{Uid: id}, Container: &api.Container{Id: id, Name: "c0"}, LinuxResources: &api.LinuxResources{},
	})
	s.events.Unlock()
	update := &api.ContainerUpdate{ContainerId: id}
	update.SetLinuxCPUSetCPUs(linux.GetCpusetCpus())
	update.SetLinuxCPUSetMems(linux.GetCpusetMems())
	if linux.GetCpuQuota() != 0 {
		update.SetLinuxCPUQuota(linux.GetCpuQuota())
	}
	if err == nil {
		s.update([]*api.ContainerUpdate{update})
	}
	return &runtimeapi.UpdateContainerResourcesResponse{}, err
}

// beginStop holds a container's lock until the test ends, as CRI-O does throughout a graceful stop.
func (r *rig) beginStop(id string) {
	r.change(func() { r.stopping[id] = true })
}

func (r *rig) awaitStop(id string) {
	var stopping bool
	r.change(func() { stopping = r.stopping[id] })
	if stopping {
		<-r.t.Context().Done()
	}
}

// runAsKubelet tries the creation again while the agent holds it back.
func (r *rig) runAsKubelet(name, description string) (place string) {
	r.t.Helper()
	pod := r.sandbox(testpod.New(name, description), "api")
	expect.Eventually(r.t, "the creation", func() bool {
		place = r.create(pod)
		return !strings.Contains(place, "still leaving")
	})
	return place
}

func TestNothingIsSentUnaskedToARuntimeThatIsNotKnownToBeSafe(t *testing.T) {
	for _, played := range []runtime{
		newContainerd,
		{name: "containerd", version: "v2.4.0-rc.1", deadlocks: true},
		{name: "containerd", version: "2.3.4+unknown", deadlocks: true},
		{name: "containerd", version: "a fork", deadlocks: true},
		{name: "containerd", version: "v1.7.32", deadlocks: true, noCRI: true},
		crio,
		{name: "cri-o", version: "1.36.1", deadlocks: true, wrongCRI: true},
		{name: "cri-o", version: "1.36.1", deadlocks: true, noCRI: true},
		{name: "novel", version: "9.0.0", deadlocks: true},
	} {
		t.Run(fmt.Sprint(played), func(t *testing.T) {
			r := newRigOn(t, played)
			expectNeighbours := func(place string) {
				for i := range 10 {
					expect.Equal(t, r.where(fmt.Sprint("n", i)), place)
				}
			}
			for i := range 10 {
				r.runAsKubelet(fmt.Sprint("n", i), burstable)
			}
			expect.Equal(t, r.Healthy() != nil, played.wrongCRI)
			for range 3 {
				expect.Equal(t, r.runAsKubelet("a", wholeNode), "4-7/1/-1")
				expectNeighbours("0-3//1")
				r.end("a")
				expect.Eventually(t, "the moves", func() bool {
					return r.Node().Snapshot().Pod("a") == nil && len(r.Node().PendingMoves()) == 0
				})
				expectNeighbours("0-7//1")
			}
		})
	}
}

func TestAContainerInItsGracefulStopHoldsNobodyUp(t *testing.T) {
	for name, deleted := range map[string]bool{"its pod is deleted": true, "it has failed a probe": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRigOn(t, crio)
			r.runAsKubelet("healthy", burstable)
			r.runAsKubelet("slow", burstable)
			if deleted {
				r.change(func() { r.manifests["slow"].DeletionTimestamp = new(metav1.Now()) })
			}
			r.beginStop("slow")
			expect.Equal(t, r.runAsKubelet("a", wholeNode), "4-7/1/-1")
			expect.Equal(t, r.where("healthy"), "0-3//1")
			expect.Equal(t, r.runAsKubelet("later", burstable), "0-3//1")
		})
	}
}

func TestAReplyThatTheRuntimeDropsIsSentAgain(t *testing.T) {
	r := newRigOn(t, runtime{name: "containerd", version: "v2.2.10", deadlocks: true, noCRI: true})
	r.runAsKubelet("neighbour", burstable)
	pod := r.sandbox(testpod.New("a", wholeNode), "api")
	rejected := &api.Container{Id: "rejected", PodSandboxId: pod.GetId(), Name: "c0"}
	_, err := r.nri.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: pod, Container: rejected})
	expect.NoError(t, err)
	expect.NoError(t, r.nri.RemoveContainer(t.Context(), &api.RemoveContainerRequest{Pod: pod, Container: rejected}))
	expect.Eventually(t, "the agent's trust in its reply", func() bool { return len(r.Node().PendingMoves()) == 0 })
	expect.Equal(t, r.create(pod), "4-7/1/-1")
	expect.Equal(t, r.where("neighbour"), "0-3//1")
}

func TestAMoveThatComesLateIsCorrected(t *testing.T) {
	r := newRigOn(t, runtime{name: "containerd", version: "v2.2.10", deadlocks: true})
	r.runAsKubelet("neighbour", burstable)
	r.runAsKubelet("a", wholeNode)
	reply, err := r.nri.UpdateContainer(t.Context(), &api.UpdateContainerRequest{
		Pod: &api.PodSandbox{Uid: "neighbour"}, Container: &api.Container{Id: "neighbour", Name: "c0"},
		LinuxResources: &api.LinuxResources{Cpu: &api.LinuxCPU{Cpus: "0-7"}},
	})
	expect.NoError(t, err)
	expect.Equal(t, reply.GetUpdate()[0].GetLinux().GetResources().GetCpu().GetCpus(), "0-3")
}

// The runtime makes these updates under its lock for events, and cannot be told to drop one.
func TestUnaskedUpdatesDoNotPileUpInASlowRuntime(t *testing.T) {
	const neighbours = 30
	r := newRig(t)
	r.runAsKubelet("a", wholeNode)
	for i := range neighbours {
		r.runAsKubelet(fmt.Sprint("n", i), burstable)
	}
	r.gate.Lock()
	r.end("a")
	expect.Eventually(t, "an update", func() bool { return r.unaskedForAllCPUs() > 0 })
	place := r.runAsKubelet("b", wholeNode)
	r.gate.Unlock()
	expect.Equal(t, place, "4-7/1/-1")
	expect.Eventually(t, "the moves", func() bool { return len(r.Node().PendingMoves()) == 0 })
	// Those that were still waiting are out of date, and would put neighbours on the CPUs of b.
	expect.Equal(t, r.unaskedForAllCPUs(), 1)
	for i := range neighbours {
		expect.Equal(t, r.where(fmt.Sprint("n", i)), "0-3//1")
	}
}

func TestTheAgentStopsWhileTheRuntimeSitsOnAnUpdate(t *testing.T) {
	r := newRig(t)
	r.runAsKubelet("a", wholeNode)
	r.runAsKubelet("neighbour", burstable)
	r.gate.Lock()
	r.end("a")
	expect.Eventually(t, "an update", func() bool { return r.unaskedForAllCPUs() > 0 })
	r.stop()
	expect.Equal(t, r.where("neighbour"), "0-3//1")
	r.gate.Unlock()
	r.start()
	r.await("neighbour", "0-7//1")
}

func TestAnotherRuntimesSocketIsNotTakenForTheRightOne(t *testing.T) {
	for version, fault := range map[string]string{
		withoutCRI: "no CRI service answers",
		"v1.7.32":  "belongs to containerd v1.7.32",
		"v2.2.10":  "does not show the container",
	} {
		t.Run(version, func(t *testing.T) {
			r := newRigOn(t, runtime{name: "containerd", version: "v2.2.10", deadlocks: true, foreignCRI: version})
			r.runAsKubelet("neighbour", burstable)
			r.awaitFinding(fault)
			expectIn(t, fmt.Sprint(r.Healthy()), fault)
			r.runAsKubelet("a", wholeNode)
			r.end("a")
			r.await("neighbour", "0-7//1")
		})
	}
}

func TestTheCRISocketIsProbedOnlyIfMovesNeedIt(t *testing.T) {
	for played, isNeeded := range map[runtime]bool{newContainerd: false, crio: true} {
		r := newRigOn(t, played)
		r.runAsKubelet("a", two)
		r.writeCgroup(sliceOf("a")+"/cpu.max", "200000")
		r.awaitPodQuota("a", lifted) // the last step of a reconciliation
		r.change(func() { expect.Equal(t, r.criProbes > 0, isNeeded) })
	}
}

func TestDoctorHearsOfARuntimeThatCannotRequireThePlugin(t *testing.T) {
	for version, lacksValidator := range map[string]bool{"1.7.32+unknown": true, "v2.1.9": true, "v2.2.0": false} {
		r := newRigOn(t, runtime{name: "containerd", version: version, deadlocks: true})
		expect.Equal(t, strings.Contains(r.findings(), "ignores default_validator"), lacksValidator)
	}
}

// With crun, an update takes away the devices that a hook has added.
func TestARestartOfTheAgentUpdatesOnlyTheContainersThatAreOutOfPlace(t *testing.T) {
	for _, played := range []runtime{newContainerd, crio} {
		r := newRigOn(t, played)
		r.runAsKubelet("pinned", two)
		r.runAsKubelet("tampered", "cpu=1 memory=1Gi")
		r.runAsKubelet("shared", burstable)
		r.stop()
		r.change(func() { clear(r.updates) })
		r.writeCgroup("containers/tampered/cpuset.cpus", "0-7")
		r.start()
		expect.Eventually(t, "the moves", func() bool { return len(r.Node().PendingMoves()) == 0 })
		r.change(func() { expect.Equal(t, fmt.Sprint(slices.Collect(maps.Keys(r.updates))), "[tampered]") })
	}
}

func TestASweepDuringACreationLeavesNoTrace(t *testing.T) {
	r := newRig(t)
	ctx, stopSweeping := context.WithCancel(t.Context())
	var sweeper sync.WaitGroup
	defer sweeper.Wait()
	defer stopSweeping()
	sweeper.Go(func() {
		for ctx.Err() == nil {
			_ = r.Node().Sweep(ctx) // it fails only at the end
		}
	})
	for i := range 50 {
		name := fmt.Sprint("n", i)
		r.run(testpod.New(name, burstable), "api")
		expect.Equal(t, len(r.Node().Snapshot().Pod(types.UID(name)).Runs()), 1)
	}
	expect.Eventually(t, "the moves", func() bool { return len(r.Node().PendingMoves()) == 0 })
	r.change(func() { expect.Equal(t, len(r.updates), 0) })
}
