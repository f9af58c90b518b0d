//go:build vm

package guest

import (
	"errors"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

const releasedAgent = "/root/released-agent/berth-agent"

// TestMigration starts from the last release's agent and manifest.
func TestMigration(t *testing.T) {
	defer savePodLogs()
	var pinned census
	startOld := func(t *testing.T) {
		startClusterWithPods(t)
		loadImage(t, "localhost/berth-agent:dev", `["/berth-agent"]`, fileOf(t, "berth-agent", releasedAgent))
		mustShell(t, "kubectl apply -f "+releasedAgent+".yaml; kubectl -n kube-system rollout status daemonset berth-agent")
		runProbePod(t, "large", "cpu=6 memory=64Mi")
		eventually(t, func() error {
			pinned = takeCensus(t, "early.c0", "large.c0")
			return errors.Join(pinned["early.c0"].pinned(2), pinned["large.c0"].pinned(6))
		})
		awaitNeighbour(t, pinned.names()...)
	}
	migrate := func(t *testing.T) {
		(&installation{early: pinned["early.c0"].cpus}).guardEarly(t)
		t.Log(mustShell(t, "REGISTRY="+exampleRegistry+"\n"+readPage("CHANGELOG.md")["From the manifests to the chart"]))
		awaitDaemon(t, "berth-agent")
		awaitMetric(t, "kubelet_cpu_manager_exclusive_cpu_allocation_count 8")
		pinned.verify(t)

		runProbePod(t, "later", small)
		pinned["later.c0"] = atStart(t, "later.c0")
		expect.NoError(t, pinned["later.c0"].pinned(2))
		pinned.verify(t)
		awaitNeighbour(t, pinned.names()...)
	}
	inOrder(t, step{"the released agent pins pods", startOld}, step{"the changelog's steps", migrate})
}
