package scheduler

// The plugin has no allocator of its own. To learn which devices a pod would get, it runs a second copy of the stock
// DynamicResources plugin, which sees one node's devices and reserves nothing. To steer the choice, it tells that copy
// that the unwanted devices are taken. The copy leaves its result where the stock plugin keeps its own, so the stock
// plugin then reserves and binds the steered devices as if it had chosen them.

import (
	"context"
	"fmt"
	goruntime "runtime"

	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/informers"
	"k8s.io/dynamic-resource-allocation/structured"
	fwk "k8s.io/kube-scheduler/framework"
)

// maxDryRunners is the scheduler's default parallelism.
const maxDryRunners = 16

// dryRunners has those that are idle. Each has its own copy of the stock plugin, since Filter runs for many nodes at once.
type dryRunners chan *dryRunner

type dryRunner struct {
	plugin allocatingPlugin
	world  *dryWorld
}

type allocatingPlugin interface {
	fwk.PreFilterPlugin
	fwk.FilterPlugin
	fwk.ReservePlugin
}

func newDryRunners(ctx context.Context, handle fwk.Handle, newPlugin NewDynamicResources) (dryRunners, error) {
	runners := make(dryRunners, min(goruntime.GOMAXPROCS(0), maxDryRunners))
	for range cap(runners) {
		manager := handle.SharedDRAManager()
		world := &dryWorld{SharedDRAManager: manager, ResourceClaimTracker: manager.ResourceClaims()}
		made, err := newPlugin(ctx, dryHandle{handle, world})
		if err != nil {
			return nil, fmt.Errorf("make a copy of the plugin DynamicResources: %w", err)
		}
		plugin, ok := made.(allocatingPlugin)
		if !ok {
			return nil, fmt.Errorf("the plugin %s does not allocate devices", made.Name())
		}
		runners <- &dryRunner{plugin, world}
	}
	return runners, nil
}

// A dryRun is the stock allocator's answer for one node.
type dryRun struct {
	// claims are those that it has allocated.
	claims []*resourceapi.ResourceClaim
	// state is what the stock plugin needs in order to reserve them.
	state scratchState
}

// allocate returns nil unless the claims can be allocated from the slices, beside the devices that are taken.
func (runner *dryRunner) allocate(
	ctx context.Context,
	pod *v1.Pod,
	info fwk.NodeInfo,
	published []*resourceapi.ResourceSlice,
	taken structured.AllocatedState,
) *dryRun {
	run := &dryRun{state: scratchState{data: map[fwk.StateKey]fwk.StateData{}}}
	runner.world.published = published
	runner.world.taken = taken
	runner.world.run = run

	_, status := runner.plugin.PreFilter(ctx, run.state, pod, nil)
	if status.IsSuccess() {
		status = runner.plugin.Filter(ctx, run.state, pod, info)
	}
	if status.IsSuccess() {
		status = runner.plugin.Reserve(ctx, run.state, pod, info.Node().Name)
	}
	if !status.IsSuccess() {
		return nil
	}
	return run
}

// A dryHandle is the scheduler as a copy of the stock plugin sees it.
type dryHandle struct {
	fwk.Handle

	world *dryWorld
}

func (h dryHandle) SharedDRAManager() fwk.SharedDRAManager { return h.world }

// SharedInformerFactory returns one that is never started. The stock plugin wants it for an index of pods that only
// its queueing hints use.
func (h dryHandle) SharedInformerFactory() informers.SharedInformerFactory {
	return informers.NewSharedInformerFactory(h.ClientSet(), 0)
}

// A dryWorld is the cluster's claims and classes, with the slices and the taken devices of one dry run.
type dryWorld struct {
	fwk.SharedDRAManager
	fwk.ResourceClaimTracker

	published []*resourceapi.ResourceSlice
	taken     structured.AllocatedState
	run       *dryRun
}

func (w *dryWorld) ResourceClaims() fwk.ResourceClaimTracker { return w }

func (w *dryWorld) ResourceSlices() fwk.ResourceSliceLister { return w }

func (w *dryWorld) ListWithDeviceTaintRules() ([]*resourceapi.ResourceSlice, error) {
	return w.published, nil
}

func (w *dryWorld) GatherAllocatedState() (*structured.AllocatedState, error) { return &w.taken, nil }

func (w *dryWorld) ListAllAllocatedDevices() (sets.Set[structured.DeviceID], error) {
	return w.taken.AllocatedDevices, nil
}

// List is only asked for a claim that a failed bind has left behind. The stock plugin refuses all nodes until that is gone.
func (*dryWorld) List() ([]*resourceapi.ResourceClaim, error) { return nil, nil }

func (w *dryWorld) SignalClaimPendingAllocation(_ types.UID, claim *resourceapi.ResourceClaim) error {
	w.run.claims = append(w.run.claims, claim)
	return nil
}

// A scratchState is a cycle state of which the scheduler knows nothing. It has only the methods that a dry run needs.
type scratchState struct {
	fwk.CycleState

	data map[fwk.StateKey]fwk.StateData
}

func (s scratchState) Read(key fwk.StateKey) (fwk.StateData, error) {
	if data, found := s.data[key]; found {
		return data, nil
	}
	return nil, fwk.ErrNotFound
}

func (s scratchState) Write(key fwk.StateKey, data fwk.StateData) { s.data[key] = data }

func (scratchState) GetPodGroupSchedulingCycle() fwk.PodGroupCycleState { return nil }

// replace puts the scratch state in the place of the stock plugin's.
func (s scratchState) replace(state fwk.CycleState) {
	for key, data := range s.data {
		state.Write(key, data)
	}
}
