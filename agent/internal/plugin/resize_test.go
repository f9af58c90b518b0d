package plugin_test

import (
	"fmt"
	"testing"

	"github.com/containerd/nri/pkg/api"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

// allocate has the API server show a resize that the kubelet has accepted.
func (r *rig) allocate(name, description string) {
	r.change(func() { r.manifests[types.UID(name)].Spec = testpod.New(name, description).Spec })
}

// actuate sets the pod's quota and updates its container, as the kubelet does next.
func (r *rig) actuate(name, description string) error {
	request := &api.UpdateContainerRequest{LinuxResources: resourcesOf(testpod.New(name, description))}
	request.Pod, request.Container = r.describe(name)
	r.writeCgroup(sliceOf(name)+"/cpu.max", fmt.Sprint(request.LinuxResources.Cpu.Quota.Value))
	r.events.Lock()
	defer r.events.Unlock()
	reply, err := r.nri.UpdateContainer(r.t.Context(), request)
	if err != nil {
		return err
	}
	r.update([]*api.ContainerUpdate{{ContainerId: name, Linux: &api.LinuxContainerUpdate{Resources: request.LinuxResources}}})
	r.update(reply.GetUpdate())
	return nil
}

func (r *rig) resize(name, description string) error {
	r.allocate(name, description)
	return r.actuate(name, description)
}

func (r *rig) pinnedGiB(name string) (sum int64) {
	for _, block := range r.Node().Snapshot().Pod(types.UID(name)).Memory() {
		sum += block.Amounts.Of(v1.ResourceMemory) >> 30
	}
	return sum
}

func TestAResizeByTheKubeletIsFollowed(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("a", two), "api")
	expect.NoError(t, r.resize("a", "cpu=3 memory=2Gi"))
	expect.Equal(t, r.pinnedGiB("a"), 2)
	r.await("a", "1-3/0/-1")
	expect.NoError(t, r.resize("a", "cpu=1 memory=1Gi"))
	r.await("a", "1/0/-1")
	expect.Eventually(t, "the confirmation", func() bool {
		r.Changed()
		return !r.Node().Snapshot().Pod("a").IsResizing()
	})
}

func TestAResizeBeyondThePodsPlaceFails(t *testing.T) {
	for _, grown := range []string{"cpu=2 memory=50Gi", "cpu=6 memory=20Gi"} {
		r := newRig(t)
		r.run(testpod.New("a", "cpu=2 memory=20Gi"), "api")
		expectIn(t, fmt.Sprint(r.resize("a", grown)), "even without other pods")
		r.awaitFinding("resize fault=false default/a: it keeps its old size")
		expect.Equal(t, r.pinnedGiB("a"), 20)
		expect.Equal(t, r.where("a"), "1-2/0/-1")
		expect.NoError(t, r.resize("a", "cpu=2 memory=20Gi"))
	}
}

func TestAResizeToWholeCPUsWithoutRoomIsPinnedLater(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("a", "cpu=1500m memory=1Gi"), "api")
	r.run(testpod.New("neighbour", two), "api")
	expect.NoError(t, r.resize("a", "cpu=3 memory=1Gi"))
	expect.Eventually(t, "the new size in the ledger", func() bool {
		r.Changed()
		return r.Node().Snapshot().Pod("a").Unpinned
	})
	r.end("neighbour")
	r.await("a", "1-3/0/-1")
}

func TestAResizeFailsUntilTheLedgerCanCountIt(t *testing.T) {
	const grown = "cpu=2 memory=20Gi"
	r := newRig(t)
	r.run(testpod.New("a", two), "api")
	r.run(testpod.New("neighbour", "cpu=1 memory=20Gi"), "api")
	expectIn(t, fmt.Sprint(r.actuate("a", grown)), "has not shown the pod's new size")
	expectIn(t, fmt.Sprint(r.resize("a", grown)), "it would fit without its neighbours")
	r.end("neighbour")
	expect.Eventually(t, "the resize", func() bool { return r.actuate("a", grown) == nil })
	expect.Equal(t, r.pinnedGiB("a"), 20)
}

func TestAPodThatRestartsAtASizeThatDoesNotFitIsUnpinned(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("a", "cpu=2 memory=20Gi"), "api")
	r.allocate("a", "cpu=2 memory=50Gi")
	expect.Equal(t, r.create(r.exit("a")), "1-2//-1")
	expect.Equal(t, r.pinnedGiB("a"), 0)
}

func TestAPodThatHasOutgrownItsPlaceWhileTheAgentWasAwayIsUnpinnedUntilThereIsRoom(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("a", two), "api")
	r.run(testpod.New("neighbour", "cpu=1 memory=20Gi"), "api")
	r.stop()
	expect.NoError(t, r.resize("a", "cpu=2 memory=20Gi"))
	r.start()
	r.await("a", "1-2/0-1/-1")
	r.end("neighbour")
	r.await("a", "1-2/0/-1")
	expect.Equal(t, r.pinnedGiB("a"), 20)
}
