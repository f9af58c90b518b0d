package berth_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/state/kubeletfiles"
	"github.com/berth/berth/topology"
)

func (r *rig) expectCPUs(pod, want string) {
	r.t.Helper()
	if got := r.Snapshot().Pod(testpod.New(pod).UID); got == nil || got.CPUs().String() != want {
		r.t.Errorf("pod %s is %+v, want it on CPUs %s", pod, got, want)
	}
}

func TestOpenAndReconfigureRepairAndReport(t *testing.T) {
	for _, running := range []bool{false, true} {
		r := open(t, smallConfig(t))
		r.admit("hit", twoCPUs)
		r.admit("neighbour", twoCPUs)
		r.config.CPU.Reserved = cpuset.New(0, 8, 9, 99)
		var report berth.Report
		var err error
		if running {
			report, err = r.Reconfigure(t.Context(), r.config)
			r.config.FS = r.disk().PowerCut(nil)
		} else {
			r.close()
			r = open(t, r.config)
			report = r.Report()
			r.close()
		}
		if err != nil || len(report.Displaced) != 1 || report.Displaced[0].Name != "hit" || len(report.Ignored) != 1 || !strings.Contains(report.Ignored[0], "99") {
			t.Errorf("got %+v, %v", report, err)
		}
		if r = open(t, r.config); r.Report().Displaced != nil {
			t.Error("the repair was not stored")
		}
		r.expectCPUs("hit", "1,3")
		r.expectCPUs("neighbour", "2,10")
	}
}

func TestAnInvalidReconfigurationChangesNothing(t *testing.T) {
	r := open(t, smallConfig(t))
	before, config := r.Snapshot(), smallConfig(t)
	config.CPU.Reserved, config.Memory.Reserved = cpuset.New(1), nil
	if _, err := r.Reconfigure(t.Context(), config); !errors.Is(err, berth.ErrInvalidConfig) || r.Snapshot() != before {
		t.Errorf("got %v", err)
	}
	r.admit("a", twoCPUs)
	r.expectCPUs("a", "1,9")
}

func TestAnAdmissionInFlightIsPlannedAgainAfterHotplug(t *testing.T) {
	for _, at := range []point{inPreference, inAllocate} {
		r, p, _ := pluggedRig(t)
		must(t, interleave(r, p, at, func() error { return <-r.admitLater(t.Context(), "a", withGPU) }, func(ctx context.Context) error {
			shape := topology.Synthetic{Sockets: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30, Offline: cpuset.New(1, 9)}
			_, err := r.Reconfigure(ctx, staticConfig(t, shape))
			return err
		}))
		if r.expectCPUs("a", "2,10"); r.SharedCPUs().String() != "0,3-8,11-15" {
			t.Errorf("the shared pool is %v", r.SharedCPUs())
		}
	}
}

// damagedConfig leads to a checkpoint that has lost the grant of "lost", and the release of "stale",
// whose CPUs that was given.
func damagedConfig(t *testing.T) berth.Config {
	t.Helper()
	config := smallConfig(t)
	config.FS, config.StateDir = nil, t.TempDir()
	r := openWithPlugins(t, config)
	r.plug(berthtest.PluginConfig{})
	r.admit("stale", twoCPUs)
	r.admit("kept", twoCPUs)
	must(t, r.Release(t.Context(), "stale"))
	r.admit("lost", withGPU)
	r.close()
	path := filepath.Join(config.StateDir, "ledger.jsonl")
	text, err := os.ReadFile(path)
	text = bytes.Replace(bytes.Replace(text, []byte(`"free"`), []byte(`"flee"`), 1), []byte("lost"), []byte("last"), 1)
	must(t, errors.Join(err, os.WriteFile(path, text, 0o600)))
	return config
}

func TestDamageNeverBlocksAStart(t *testing.T) {
	r := open(t, damagedConfig(t))
	if _, err := os.Stat(r.Report().SetAside); err != nil || len(r.Report().Damage) != 1 {
		t.Errorf("got %+v, %v", r.Report(), err)
	}
	r.admit("new", twoCPUs)
	r.expect("stale:active kept:active new:admitted")
	r.close()
	if report := open(t, r.config).Report(); report.Damage != nil {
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
		open(t, config).close()
		r := openWithPlugins(t, config)
		r.plug(berthtest.PluginConfig{})
		if refusal := r.refuse("new", twoCPUs); !refusal.Retryable {
			t.Errorf("got %v", refusal)
		}
		r.admit("shared", "burstable cpu=1")

		down = nil
		r.admit("new", twoCPUs)
		for pod, cpus := range map[string]string{"stale": "", "kept": "2,10", "lost": "1,9", "unpinned": "", "new": "3,11"} {
			r.expectCPUs(pod, cpus)
		}
		if devices != nil {
			r.admit("lost", withGPU)
			if options := r.start("lost", "1"); options.Env[0].Value != "gpu0" || options.Mems.String() != "0" {
				t.Errorf("the adopted pod starts with %+v", options)
			}
		} else if refusal := r.refuse("lost", withGPU); refusal.Retryable || refusal.Resource != gpu {
			t.Errorf("a pod whose devices are unknown got %v", refusal)
		}
	}
}

func runningOn(pod *v1.Pod, cpus cpuset.CPUSet, devices map[v1.ResourceName][]string) []berth.RunningPod {
	return []berth.RunningPod{{Pod: pod, Containers: []berth.Place{{Container: "c0", CPUs: cpus, Mems: cpuset.New(0), Devices: devices}}}}
}

func TestAnImportedPodAwaitsTheAdoptionOfWhatADamagedFileLost(t *testing.T) {
	config, down := smallConfig(t), errors.New("the runtime is down")
	config.KubeletFiles = berth.KubeletFiles{Dirs: kubeletfiles.Dirs{Root: t.TempDir()}, Import: true}
	r, _, _ := pluggedRig(t)
	r.admit("a", withGPU, twoCPUs)
	must(t, kubeletfiles.Export(r.Snapshot(), config.KubeletFiles.Dirs))
	must(t, os.WriteFile(filepath.Join(config.KubeletFiles.Root, "device-plugins", "kubelet_internal_checkpoint"), []byte("{"), 0o600))
	// The second container is between two runs, so the host has nothing to say of it.
	config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		return runningOn(testpod.New("a", withGPU, twoCPUs), cpuset.New(1, 9), map[v1.ResourceName][]string{gpu: {"gpu0"}}), down
	}
	r = openWithPlugins(t, config)
	if refusal := r.refuse("a", withGPU, twoCPUs); !refusal.Retryable {
		t.Errorf("got %v", refusal)
	}
	down = nil
	r.plug(berthtest.PluginConfig{})
	if a, b := devicesOf(r.admit("a", withGPU, twoCPUs)), devicesOf(r.admit("b", withGPU)); a != "gpu0 " || b != "gpu1" {
		t.Errorf("a has %q, and b has %q", a, b)
	}
	r.expectCPUs("a", "1-2,9-10")
}

func TestAnAdoptedPodIsRepairedAndNeverStartsWithoutItsDevices(t *testing.T) {
	config := smallConfig(t)
	config.FS, config.StateDir, config.CPU.Reserved = nil, t.TempDir(), cpuset.New(0, 8, 9)
	must(t, os.WriteFile(filepath.Join(config.StateDir, "ledger.jsonl"), []byte("junk"), 0o600))
	config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		return runningOn(testpod.New("a", withGPU), cpuset.New(1, 9), nil), nil
	}
	r := openWithPlugins(t, config)
	if r.expectCPUs("a", "1-2"); len(r.Report().Displaced) != 1 {
		t.Errorf("got %+v", r.Report())
	}
	r.admit("a", withGPU) // so far, the resource could be one that has no plugin
	r.plug(berthtest.PluginConfig{})
	if _, err := r.PrepareContainer(t.Context(), "a", "c0"); refusalIn(t, err).Resource != gpu || r.refuse("a", withGPU).Retryable {
		t.Errorf("got %v", err)
	}
}

func TestARepairTakesNothingThatALostPodMayHold(t *testing.T) {
	config := damagedConfig(t)
	config.CPU.Reserved = cpuset.New(0, 8, 10)
	config.RunningPods = func(context.Context) ([]berth.RunningPod, error) { return nil, errors.New("the runtime is down") }
	open(t, config).expectCPUs("kept", "")
}

func TestSwitchingFromAKubelet(t *testing.T) {
	config := staticConfig(t, topology.Synthetic{
		Sockets: 2, CoresPerCache: 16, ThreadsPerCore: 2, MemoryPerNode: 64 << 30, HugePagesPerNode: []topology.HugePages{{Size: 1 << 30, Count: 8}},
	})
	config.KubeletFiles = berth.KubeletFiles{Dirs: kubeletfiles.Dirs{Root: "state/kubeletfiles/testdata/podlevel-podscope"}, Import: true}
	r := openWithPlugins(t, config)
	r.plug(berthtest.PluginConfig{Devices: gpus(8)})
	if place := r.admit("new", withGPU).Container("c0"); place.CPUs.String() != "15,47" || place.Devices[gpu][0] != "gpu2" {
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
		must(t, err)
		if options, err := r.PrepareContainer(t.Context(), test.pod.UID, container); err != nil || options.CPUs.String() != test.cpus {
			t.Errorf("%s starts with %+v, %v", container, options, err)
		}
	}

	// The files are read only once.
	r.sweep(listing(trainer.UID))
	r.close()
	r = open(t, config)
	if pod := r.Snapshot().Pod(trainer.UID); r.Snapshot().Len() != 3 || pod.Partial || pod.Name != trainer.Name {
		t.Errorf("after a restart there are %v", r.Snapshot().Pods())
	}
}

func TestTheMirrorFollowsTheLedger(t *testing.T) {
	config := smallConfig(t)
	config.KubeletFiles = berth.KubeletFiles{Dirs: kubeletfiles.Dirs{Root: t.TempDir()}, Import: true, Mirror: true}
	r := openWithPlugins(t, config)
	r.plug(berthtest.PluginConfig{})
	r.admit("a", "init cpu=4 memory=2Gi", withGPU)
	eventually(t, "the mirror", func() bool {
		text, _ := os.ReadFile(filepath.Join(config.KubeletFiles.Root, "cpu_manager_state"))
		return bytes.Contains(text, []byte(`"c1":"1,9"`))
	})
	r.admit("last", twoCPUs)
	r.close()

	config.FS = &faultfs.FS{}
	again := open(t, config)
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
	r := open(t, config)
	opened = true
	admitted := r.admitLater(t.Context(), "a", twoCPUs)
	<-g.reached
	must(t, r.releasingA(t.Context()))
	g.open()
	if err := <-admitted; !errors.Is(err, berth.ErrReleased) || r.Snapshot().Pod("a") != nil {
		t.Errorf("got %v", err)
	}
}

func TestTheMirrorMakesUpForDamage(t *testing.T) {
	config := smallConfig(t)
	config.FS, config.StateDir = nil, t.TempDir()
	config.KubeletFiles = berth.KubeletFiles{Dirs: kubeletfiles.Dirs{Root: t.TempDir()}, Mirror: true}
	r := open(t, config)
	r.admit("lost", twoCPUs)
	r.admit("intact", twoCPUs)
	r.close()
	path := filepath.Join(config.StateDir, "ledger.jsonl")
	text, err := os.ReadFile(path)
	must(t, errors.Join(err, os.WriteFile(path, bytes.Replace(text, []byte("lost"), []byte("l0st"), 1), 0o600)))

	r = open(t, config)
	same(t, r.Snapshot().Pod("intact").Partial || config.KubeletFiles.Supersede(r.Snapshot()), false)
	same(t, r.admit("new", twoCPUs).Container("c0").CPUs.String(), "3,11")
	same(t, r.admit("lost", twoCPUs).Container("c0").CPUs.String(), "1,9")
}
