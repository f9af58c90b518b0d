package berth_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/state/kubeletfiles"
	"github.com/berth/berth/topology"
)

func TestOpenAndReconfigureRepairAndReport(t *testing.T) {
	for _, running := range []bool{false, true} {
		r := testnode.Open(t, testnode.SmallConfig(t))
		r.MustAdmit("hit", twoCPUs)
		r.MustAdmit("neighbour", twoCPUs)
		r.Setup.CPU.Reserved = cpuset.New(0, 8, 9, 99)
		var report berth.Report
		var err error
		if running {
			report, err = r.Reconfigure(t.Context(), r.Setup)
			r.Setup.FS = r.Disk().PowerCut(nil)
		} else {
			r.Stop()
			r = testnode.Open(t, r.Setup)
			report = r.Report()
			r.Stop()
		}
		if err != nil || len(report.Displaced) != 1 || report.Displaced[0].Name != "hit" || len(report.Ignored) != 1 || !strings.Contains(report.Ignored[0], "99") {
			t.Errorf("got %+v, %v", report, err)
		}
		if r = testnode.Open(t, r.Setup); r.Report().Displaced != nil {
			t.Error("the repair was not stored")
		}
		r.ExpectCPUs("hit", "1,3")
		r.ExpectCPUs("neighbour", "2,10")
	}
}

func TestAnInvalidReconfigurationChangesNothing(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	before, config := r.Snapshot(), testnode.SmallConfig(t)
	config.CPU.Reserved, config.Memory.Reserved = cpuset.New(1), nil
	if _, err := r.Reconfigure(t.Context(), config); !errors.Is(err, berth.ErrInvalidConfig) || r.Snapshot() != before {
		t.Errorf("got %v", err)
	}
	r.MustAdmit("a", twoCPUs)
	r.ExpectCPUs("a", "1,9")
}

func TestAnAdmissionInFlightIsPlannedAgainAfterHotplug(t *testing.T) {
	for _, at := range []point{inPreference, inAllocate} {
		r, p, _ := pluggedRig(t)
		expect.NoError(t, interleave(r, p, at, func() error { return <-admitLater(t.Context(), r, "a", withGPU) }, func(ctx context.Context) error {
			shape := topology.Synthetic{Sockets: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30, Offline: cpuset.New(1, 9)}
			_, err := r.Reconfigure(ctx, testnode.Config(t, shape))
			return err
		}))
		if r.ExpectCPUs("a", "2,10"); r.SharedCPUs().String() != "0,3-8,11-15" {
			t.Errorf("the shared pool is %v", r.SharedCPUs())
		}
	}
}

// damagedConfig leads to a checkpoint that has lost the grant of "lost", and the release of "stale",
// whose CPUs that was given.
func damagedConfig(t *testing.T) berth.Config {
	t.Helper()
	config := testnode.SmallConfig(t)
	config.FS, config.StateDir = nil, t.TempDir()
	r := testnode.OpenWithPlugins(t, config)
	r.Plug(berthtest.PluginConfig{})
	r.MustAdmit("stale", twoCPUs)
	r.MustAdmit("kept", twoCPUs)
	expect.NoError(t, r.Release(t.Context(), "stale"))
	r.MustAdmit("lost", withGPU)
	r.Stop()
	path := filepath.Join(config.StateDir, "ledger.jsonl")
	text, err := os.ReadFile(path)
	text = bytes.Replace(bytes.Replace(text, []byte(`"free"`), []byte(`"flee"`), 1), []byte("lost"), []byte("last"), 1)
	expect.NoError(t, errors.Join(err, os.WriteFile(path, text, 0o600)))
	return config
}

func TestDamageNeverBlocksAStart(t *testing.T) {
	r := testnode.Open(t, damagedConfig(t))
	if _, err := os.Stat(r.Report().SetAside); err != nil || len(r.Report().Damage) != 1 {
		t.Errorf("got %+v, %v", r.Report(), err)
	}
	r.MustAdmit("new", twoCPUs)
	r.ExpectPhases("stale:active kept:active new:admitted")
	r.Stop()
	if report := testnode.Open(t, r.Setup).Report(); report.Damage != nil {
		t.Errorf("the next start has %+v", report)
	}
}

func TestRunningContainersAreAdoptedBeforeAnyNewGrant(t *testing.T) {
	for _, devices := range []map[v1.ResourceName][]string{{gpu: {"gpu0"}}, nil} {
		config, down := damagedConfig(t), errors.New("the runtime is down")
		config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
			running := func(name, description, cpus string, devices map[v1.ResourceName][]string, mems ...int) berth.RunningPod {
				set, _ := cpuset.Parse(cpus)
				return berth.RunningPod{Pod: testpod.New(name, description), Containers: []berth.Place{{Container: "c0", CPUs: set, Mems: cpuset.New(mems...), Devices: devices}}}
			}
			return []berth.RunningPod{
				running("kept", twoCPUs, "2,10", nil, 0), running("lost", withGPU, "1,9", devices, 0),
				running("unpinned", "cpu=12 memory=1Gi", "0,3-8,11-15", nil, 0, 1), {},
			}, down
		}
		// The wait for an answer outlasts a restart.
		testnode.Open(t, config).Stop()
		r := testnode.OpenWithPlugins(t, config)
		r.Plug(berthtest.PluginConfig{})
		if refusal := r.MustRefuse("new", twoCPUs); !refusal.Retryable {
			t.Errorf("got %v", refusal)
		}
		r.MustAdmit("shared", "burstable cpu=1")

		down = nil
		r.MustAdmit("new", twoCPUs)
		for pod, cpus := range map[string]string{"stale": "", "kept": "2,10", "lost": "1,9", "unpinned": "", "new": "3,11"} {
			r.ExpectCPUs(types.UID(pod), cpus)
		}
		if devices != nil {
			r.MustAdmit("lost", withGPU)
			if options := r.MustStart("lost", "1"); options.Env[0].Value != "gpu0" || options.Mems.String() != "0" {
				t.Errorf("the adopted pod starts with %+v", options)
			}
		} else if refusal := r.MustRefuse("lost", withGPU); refusal.Retryable || refusal.Resource != gpu {
			t.Errorf("a pod whose devices are unknown got %v", refusal)
		}
	}
}

func runningOn(pod *v1.Pod, cpus cpuset.CPUSet, devices map[v1.ResourceName][]string) []berth.RunningPod {
	return []berth.RunningPod{{Pod: pod, Containers: []berth.Place{{Container: "c0", CPUs: cpus, Mems: cpuset.New(0), Devices: devices}}}}
}

func TestAnImportedPodAwaitsTheAdoptionOfWhatADamagedFileLost(t *testing.T) {
	config, down := testnode.SmallConfig(t), errors.New("the runtime is down")
	config.KubeletFiles = berth.KubeletFiles{Dirs: kubeletfiles.Dirs{Root: t.TempDir()}, Import: true}
	r, _, _ := pluggedRig(t)
	r.MustAdmit("a", withGPU, twoCPUs)
	expect.NoError(t, kubeletfiles.Export(r.Snapshot(), config.KubeletFiles.Dirs))
	expect.NoError(t, os.WriteFile(filepath.Join(config.KubeletFiles.Root, "device-plugins", "kubelet_internal_checkpoint"), []byte("{"), 0o600))
	// The second container is between two runs, so the host has nothing to say of it.
	config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		return runningOn(testpod.New("a", withGPU, twoCPUs), cpuset.New(1, 9), map[v1.ResourceName][]string{gpu: {"gpu0"}}), down
	}
	r = testnode.OpenWithPlugins(t, config)
	if refusal := r.MustRefuse("a", withGPU, twoCPUs); !refusal.Retryable {
		t.Errorf("got %v", refusal)
	}
	down = nil
	r.Plug(berthtest.PluginConfig{})
	if a, b := devicesOf(r.MustAdmit("a", withGPU, twoCPUs)), devicesOf(r.MustAdmit("b", withGPU)); a != "gpu0 " || b != "gpu1" {
		t.Errorf("a has %q, and b has %q", a, b)
	}
	r.ExpectCPUs("a", "1-2,9-10")
}

func TestAnAdoptedPodIsRepairedAndNeverStartsWithoutItsDevices(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.FS, config.StateDir, config.CPU.Reserved = nil, t.TempDir(), cpuset.New(0, 8, 9)
	expect.NoError(t, os.WriteFile(filepath.Join(config.StateDir, "ledger.jsonl"), []byte("junk"), 0o600))
	config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		return runningOn(testpod.New("a", withGPU), cpuset.New(1, 9), nil), nil
	}
	r := testnode.OpenWithPlugins(t, config)
	if r.ExpectCPUs("a", "1-2"); len(r.Report().Displaced) != 1 {
		t.Errorf("got %+v", r.Report())
	}
	r.MustAdmit("a", withGPU) // so far, the resource could be one that has no plugin
	r.Plug(berthtest.PluginConfig{})
	if _, err := r.PrepareContainer(t.Context(), "a", "c0"); expect.ErrorAs[*berth.Refusal](t, err).Resource != gpu || r.MustRefuse("a", withGPU).Retryable {
		t.Errorf("got %v", err)
	}
}

func TestARepairTakesNothingThatALostPodMayHold(t *testing.T) {
	config := damagedConfig(t)
	config.CPU.Reserved = cpuset.New(0, 8, 10)
	config.RunningPods = func(context.Context) ([]berth.RunningPod, error) { return nil, errors.New("the runtime is down") }
	testnode.Open(t, config).ExpectCPUs("kept", "")
}

func TestSwitchingFromAKubelet(t *testing.T) {
	config := testnode.Config(t, topology.Synthetic{
		Sockets: 2, CoresPerCache: 16, ThreadsPerCore: 2, MemoryPerNode: 64 << 30, HugePagesPerNode: []topology.HugePages{{Size: 1 << 30, Count: 8}},
	})
	config.KubeletFiles = berth.KubeletFiles{Dirs: kubeletfiles.Dirs{Root: "state/kubeletfiles/testdata/podlevel-podscope"}, Import: true}
	r := testnode.OpenWithPlugins(t, config)
	r.Plug(berthtest.PluginConfig{Devices: testnode.GPUs(8)})
	if place := r.MustAdmit("new", withGPU).Container("c0"); place.CPUs.String() != "15,47" || place.Devices[gpu][0] != "gpu2" {
		t.Errorf("a new pod gets %+v", place)
	}

	trainer := testpod.New("00000003-0000-4000-8000-000000000003", "init "+withGPU, "sidecar cpu=1 memory=512Mi", "cpu=8 memory=16Gi "+gpu+"=2")
	trainer.Spec.InitContainers[0].Name, trainer.Spec.InitContainers[1].Name, trainer.Spec.Containers[0].Name = "fetch", "proxy", "trainer"
	pooled := testpod.New("00000005-0000-4000-8000-000000000005", "pod cpu=6 memory=6Gi", "cpu=2 memory=2Gi", "")
	pooled.Spec.Containers[0].Name, pooled.Spec.Containers[1].Name = "main", "helper"
	if _, err := r.PrepareContainer(t.Context(), pooled.UID, "helper"); !errors.Is(err, berth.ErrNotFound) {
		t.Errorf("a start before the pod's admission gave %v", err)
	}
	for container, test := range map[string]struct {
		pod  *v1.Pod
		cpus string
	}{"fetch": {trainer, "7,39"}, "trainer": {trainer, "8-11,40-43"}, "main": {pooled, "12,44"}, "helper": {pooled, "13-14,45-46"}} {
		_, err := r.Admit(t.Context(), test.pod)
		expect.NoError(t, err)
		if options, err := r.PrepareContainer(t.Context(), test.pod.UID, container); err != nil || options.CPUs.String() != test.cpus {
			t.Errorf("%s starts with %+v, %v", container, options, err)
		}
	}

	// The files are read only once.
	r.MustSweep(testnode.Listing(trainer.UID))
	r.Stop()
	r = testnode.Open(t, config)
	if pod := r.Snapshot().Pod(trainer.UID); r.Snapshot().Len() != 3 || pod.Partial || pod.Name != trainer.Name {
		t.Errorf("after a restart there are %v", r.Snapshot().Pods())
	}
}

func TestTheMirrorFollowsTheLedger(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.KubeletFiles = berth.KubeletFiles{Dirs: kubeletfiles.Dirs{Root: t.TempDir()}, Import: true, Mirror: true}
	r := testnode.OpenWithPlugins(t, config)
	r.Plug(berthtest.PluginConfig{})
	r.MustAdmit("a", "init cpu=4 memory=2Gi", withGPU)
	expect.Eventually(t, "the mirror", func() bool {
		text, _ := os.ReadFile(filepath.Join(config.KubeletFiles.Root, "cpu_manager_state"))
		return bytes.Contains(text, []byte(`"c1":"1,9"`))
	})
	r.MustAdmit("last", twoCPUs)
	r.Stop()

	config.FS = &faultfs.FS{}
	again := testnode.Open(t, config)
	for _, pod := range r.Snapshot().Pods() {
		if got := again.Snapshot().Pod(pod.UID); got == nil || got.HasDevices() != pod.HasDevices() || !got.CPUs().Equal(pod.CPUs()) || got.Memory()[0].Amounts[0] != pod.Memory()[0].Amounts[0] {
			t.Errorf("%+v came back as %+v", pod, got)
		}
	}
}

func TestAReleaseCancelsAnAdmissionThatIsAskingTheHost(t *testing.T) {
	config, g, opened := damagedConfig(t), newGate(), false
	config.RunningPods = func(ctx context.Context) ([]berth.RunningPod, error) {
		if !opened {
			return nil, errors.New("the runtime is down")
		}
		return nil, g.pass(ctx)
	}
	r := testnode.Open(t, config)
	opened = true
	admitted := admitLater(t.Context(), r, "a", twoCPUs)
	<-g.reached
	expect.NoError(t, r.Release(t.Context(), "a"))
	g.open()
	if err := <-admitted; !errors.Is(err, berth.ErrReleased) || r.Snapshot().Pod("a") != nil {
		t.Errorf("got %v", err)
	}
}

func TestTheMirrorMakesUpForDamage(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.FS, config.StateDir = nil, t.TempDir()
	config.KubeletFiles = berth.KubeletFiles{Dirs: kubeletfiles.Dirs{Root: t.TempDir()}, Mirror: true}
	r := testnode.Open(t, config)
	r.MustAdmit("lost", twoCPUs)
	r.MustAdmit("intact", twoCPUs)
	r.Stop()
	path := filepath.Join(config.StateDir, "ledger.jsonl")
	text, err := os.ReadFile(path)
	expect.NoError(t, errors.Join(err, os.WriteFile(path, bytes.Replace(text, []byte("lost"), []byte("l0st"), 1), 0o600)))

	r = testnode.Open(t, config)
	expect.Equal(t, r.Snapshot().Pod("intact").Partial || config.KubeletFiles.Supersede(r.Snapshot()), false)
	expect.Equal(t, r.MustAdmit("new", twoCPUs).Container("c0").CPUs.String(), "3,11")
	expect.Equal(t, r.MustAdmit("lost", twoCPUs).Container("c0").CPUs.String(), "1,9")
}

func TestRunFinishesAnAdoptionThatNoIdlePodWaitsFor(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.AdoptAtFirstStart = true
	var opened atomic.Bool
	g := newGate()
	config.RunningPods = func(ctx context.Context) ([]berth.RunningPod, error) {
		if !opened.Swap(true) {
			return nil, errors.New("not yet")
		}
		return nil, g.pass(ctx)
	}
	r := testnode.Open(t, config)
	expect.Eventually(t, "Run's question", func() bool { return g.passes.Load() > 0 })
	r.MustAdmit("idle", "burstable cpu=1")
	expect.Equal(t, g.passes.Load(), 1)
	g.open()
	expect.Eventually(t, "the adoption", func() bool { return !r.Snapshot().Incomplete() })
}

func TestTheHostBeatsAStaleRecord(t *testing.T) {
	r := testnode.OpenWithPlugins(t, testnode.SmallConfig(t))
	r.Plug(berthtest.PluginConfig{})
	expect.Equal(t, devicesOf(r.MustAdmit("a", withGPU)), "gpu0")
	r.Stop()
	markIncomplete(r)
	r.Setup.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		place := berth.Place{Container: "c0", CPUs: cpuset.New(4, 12), Mems: cpuset.New(1), Devices: map[v1.ResourceName][]string{gpu: {"gpu3"}}}
		return []berth.RunningPod{{Pod: testpod.New("a", withGPU), Containers: []berth.Place{place}}}, nil
	}
	grant := testnode.Open(t, r.Setup).MustAdmit("a", withGPU)
	place := grant.Container("c0")
	expect.Equal(t, place.CPUs.String()+" "+place.Mems.String()+" "+devicesOf(grant), "4,12 1 gpu3")
}

// markIncomplete leaves a closed node's ledger as damage would.
func markIncomplete(r *testnode.Rig) {
	r.T.Helper()
	store, err := ledger.Open(r.T.Context(), ledger.Config{Dir: r.Setup.StateDir, FS: r.Setup.FS})
	expect.NoError(r.T, err)
	expect.NoError(r.T, store.Update(r.T.Context(), func(tx *ledger.Tx) error {
		tx.MarkIncomplete()
		tx.Flush()
		return nil
	}))
	expect.NoError(r.T, store.Close())
}

func TestALateAdoptionKeepsAPodsStartsAndPinsAllOfIt(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", twoCPUs, twoCPUs)
	r.Stop()
	markIncomplete(r)
	var ready atomic.Bool
	r.Setup.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		if !ready.Load() {
			return nil, errors.New("not yet")
		}
		place := berth.Place{Container: "c0", CPUs: cpuset.New(3, 11)}
		return []berth.RunningPod{{Pod: testpod.New("a", twoCPUs, twoCPUs), Containers: []berth.Place{place}}}, nil
	}
	r = testnode.Open(t, r.Setup)
	_, err := r.PrepareContainer(t.Context(), "a", "c1")
	expect.NoError(t, err)
	ready.Store(true)
	expect.Equal(t, r.MustAdmit("a", twoCPUs, twoCPUs).Container("c1").CPUs.Size(), 2)
	r.MustSweep(testnode.Listing("a"))
	expect.NoError(t, r.Release(t.Context(), "a"))
	r.ExpectPhases("a:terminating")
}
