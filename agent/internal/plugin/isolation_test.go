package plugin_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/containerd/nri/pkg/api"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

func TestOnlyAContainerThatHasRunStartsWithoutItsSettings(t *testing.T) {
	r := newRig(t)
	// The node has wake latencies, but that of CPU 1 cannot be read.
	const cpu, latency = "sys/devices/system/cpu/cpu", "/power/pm_qos_resume_latency_us"
	expect.NoError(t, os.MkdirAll(filepath.Join(r.dir, cpu+"0/power"), 0o750))
	expect.NoError(t, os.WriteFile(filepath.Join(r.dir, cpu+"0"+latency), []byte("0"), 0o600))
	expect.NoError(t, os.MkdirAll(filepath.Join(r.dir, cpu+"1"+latency), 0o750))
	r.define("{name: awake, wakeLatency: 0s}")
	expectIn(t, r.run(testpod.InClass("awake", "a", two), "api"), "wakeLatency: read")

	restartAfter := func(reason string) string {
		last := v1.ContainerState{Terminated: &v1.ContainerStateTerminated{Reason: reason}}
		r.change(func() {
			r.manifests["a"].Status.ContainerStatuses = []v1.ContainerStatus{{Name: "c0", LastTerminationState: last}}
		})
		return r.create(r.exit("a"))
	}
	expectIn(t, restartAfter("StartError"), "wakeLatency: read")
	expect.Equal(t, restartAfter("OOMKilled"), "1-2/0/-1")
	r.awaitFinding("wakeLatency fault=true default/a")
}

func TestAnInstanceThatNeverStartsEndsWithTheNext(t *testing.T) {
	r := newRig(t)
	pod := r.sandbox(testpod.New("a", two), "api")
	abandoned := &api.Container{Id: "abandoned", PodSandboxId: pod.Id, Name: "c0"}
	_, err := r.nri.CreateContainer(t.Context(), &api.CreateContainerRequest{Pod: pod, Container: abandoned})
	expect.NoError(t, err)
	r.change(func() { r.restarts["a"]++ })
	expect.Equal(t, r.create(pod), "1-2/0/-1")
	expect.Eventually(t, "one instance in the ledger", func() bool {
		runs := r.Node().Snapshot().Pod("a").Runs()
		return len(runs) == 1 && runs[0].ID == "a"
	})
}
