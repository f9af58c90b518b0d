package plugin_test

import (
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/internal/wholefile"
)

const memoryPool = `{"policies": {"memoryManagerPolicy": "Static", "reservedMemory": [{"numaNode": 0, "limits": {"memory": "1Gi"}}]}}`

func inPool(r *rig) {
	r.policies = ""
	r.poolFile = filepath.Join(r.dir, "pool.json")
	r.setPool("{}")
}

func (r *rig) setPool(text string) { expect.NoError(r.t, wholefile.Write(r.poolFile, []byte(text))) }

func TestRunningPodsFollowTheirPoolsPolicies(t *testing.T) {
	r := newRig(t, inPool)
	expect.Equal(t, r.run(testpod.New("a", two), "api"), "1-2//-1")
	r.setPool(memoryPool)
	r.await("a", "1-2/0/-1")
	r.setPool(`{"policies": {"reservedSystemCPUs": "0-1"}}`)
	r.await("a", "2-3/0-1/-1")
}

func TestRunningPodsFollowAChangeThatCameWhileTheAgentWasAway(t *testing.T) {
	r := newRig(t, inPool)
	r.run(testpod.New("a", two), "api")
	r.stop()
	r.setPool(memoryPool)
	r.start()
	r.await("a", "1-2/0/-1")
}

// release does what the agent does when its node has left its pool.
func (r *rig) release() error {
	r.disconnect()
	return r.Release(r.t.Context())
}

func TestANodeThatLeavesItsPoolIsAsItWasAndCanComeBack(t *testing.T) {
	for _, played := range []runtime{newContainerd, crio} {
		r := newRigOn(t, played, inPool, func(r *rig) { r.setPool(memoryPool) })
		r.runAsKubelet("pinned", two)
		r.runAsKubelet("shared", burstable)
		expect.NoError(t, r.release())
		expect.Equal(t, r.where("pinned"), "0-7/0-1/200000")
		expect.Equal(t, r.where("shared"), "0-7/0-1/1")
		expect.Equal(t, r.podQuota("pinned"), "200000 2000")

		r.stop()
		r.start()
		r.await("pinned", "1-2/0/-1")
		r.awaitPodQuota("pinned", lifted)
		expect.Eventually(t, "the neighbour's move", func() bool { return strings.HasPrefix(r.where("shared"), "0,3-7/") })
	}
}

func TestLeavingUpdatesNoContainerThatHasAllCPUs(t *testing.T) {
	r := newRig(t, inPool)
	expect.Eventually(t, "the first adoption", func() bool { return !r.Node().Snapshot().Incomplete() })
	r.runAsKubelet("shared", burstable)
	expect.NoError(t, r.release())
	r.change(func() { expect.Equal(t, fmt.Sprint(slices.Collect(maps.Keys(r.updates))), "[]") })
}

func TestASocketThatLeavingWouldNeedIsCheckedBeforehand(t *testing.T) {
	r := newRigOn(t, runtime{name: "containerd", version: "v2.4.2", foreignCRI: "v1.7.32"}, inPool)
	r.awaitFinding("containers would stay pinned if the node left its pool")
	expect.NoError(t, r.Healthy())
	expect.Mentions(t, r.release(), "belongs to containerd v1.7.32")
}

func TestARefusalIsAFindingUntilThePodStarts(t *testing.T) {
	r := newRig(t)
	r.run(testpod.New("a", wholeNode), "api")
	patient := r.sandbox(testpod.New("patient", wholeNode), "api")
	r.create(patient)
	expectIn(t, r.findings(), "refused fault=false default/patient: it cannot start: TopologyAffinityError")
	r.end("a")
	expect.Eventually(t, "its start", func() bool { return r.create(patient) == "4-7/1/-1" })
	expect.Equal(t, r.findings(), "")
}
