package adapter

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"testing/fstest"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/config"
	"k8s.io/kubernetes/pkg/kubelet/status"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
)

const gpu = "example.com/gpu"

// plugIn offers the GPUs g0 and g1, both on node 1.
func (r *rig) plugIn() {
	r.t.Helper()
	socket := filepath.Join(r.dir, "gpu.sock")
	devices := []*deviceapi.Device{berthtest.Device("g0", 1), berthtest.Device("g1", 1)}
	plugin, err := berthtest.StartPlugin(r.t.Context(), berthtest.PluginConfig{Resource: gpu, Socket: socket, Devices: devices})
	expect.NoError(r.t, err)
	r.t.Cleanup(plugin.Stop)
	handler := devicePlugins{r.core}
	expect.NoError(r.t, handler.RegisterPlugin(r.t.Context(), gpu, socket, []string{deviceapi.Version}, nil))
	expect.Eventually(r.t, "the GPUs", func() bool { return len(r.GetAllocatableDevices(klog.Background())) == 2 })
}

// deleteStateFiles is what runbooks do.
func (r *rig) deleteStateFiles() {
	r.t.Helper()
	for _, name := range []string{"cpu_manager_state", "memory_manager_state"} {
		expect.NoError(r.t, os.Remove(filepath.Join(r.dir, name)))
	}
}

func (r *rig) awaitPlace(id, cpus string, quota int64) {
	r.t.Helper()
	r.awaitCPUs(id, cpus)
	expect.Eventually(r.t, fmt.Sprint("the quota ", quota), func() (has bool) {
		r.change(func() { has = r.containers[id].quota == quota })
		return has
	})
}

func TestDeletingTheStateFilesMovesNoPod(t *testing.T) {
	r := newRig(t)
	r.add(testpod.New("gone", "cpu=2 memory=1Gi"))
	r.run(r.add(testpod.New("a", smaller)))
	r.remove("gone")
	before := r.held()
	r.restart(r.deleteStateFiles)
	expect.Equal(t, r.held(), before)
	expect.Equal(t, r.node.Snapshot().Pod("gone"), nil)
}

func TestDeletingTheStateFolderTooPlacesPodsAnew(t *testing.T) {
	r := newRig(t)
	r.plugIn()
	r.add(testpod.New("gone", "cpu=2 memory=1Gi "+gpu+"=1"))
	id := r.run(r.add(testpod.New("a", "cpu=2 memory=1Gi "+gpu+"=1")))
	r.remove("gone")
	expect.Equal(t, r.held(), "6-7 1")
	r.restart(func() {
		r.deleteStateFiles()
		expect.NoError(t, os.RemoveAll(filepath.Join(r.dir, "berth")))
	})
	r.awaitCPUs(id, "4-5")
	expect.Equal(t, r.GetDevices("a", "c0")[0].GetDeviceIds()[0], "g1")
}

func TestANewPolicyAppliesToRunningPods(t *testing.T) {
	r := newRig(t, func(r *rig) { r.nodeConfig.CPUManagerPolicy, r.nodeConfig.MemoryManagerPolicy = "none", "None" })
	r.plugIn()
	id := r.run(r.add(testpod.New("a", "cpu=2 memory=1Gi "+gpu+"=1")))
	r.change(func() { r.containers[id].quota = 200_000 })
	r.run(r.add(testpod.New("too-wide", "cpu=5 memory=1Gi"))) // which a kubelet would kill

	r.restart(func() {
		r.deleteStateFiles()
		r.nodeConfig.CPUManagerPolicy, r.nodeConfig.MemoryManagerPolicy = "static", "Static"
	})
	expect.Equal(t, r.held(), "4-5 1") // beside its GPU
	r.awaitPlace(id, "4-5", -1)

	r.restart(func() {
		r.deleteStateFiles()
		r.nodeConfig.CPUManagerPolicy = "none"
	})
	r.awaitPlace(id, "0-7", 200_000)
}

// idleDevices does with the device file what the kubelet's device manager does.
type idleDevices struct {
	cm.ContainerManager
	path string
	read []byte
}

func (d *idleDevices) Start(context.Context, *v1.Node, cm.ActivePodsFunc, cm.GetNodeFunc, config.SourcesReady,
	status.PodStatusProvider, internalapi.RuntimeService, bool,
) error {
	d.read, _ = os.ReadFile(d.path) // it can be absent
	return nil
}

func TestAnOldDeviceFileDoesNotReplaceTheLedger(t *testing.T) {
	for _, source := range []string{"the idle device manager", "a backup"} {
		t.Run(source, func(t *testing.T) {
			r := newRig(t)
			idle := &idleDevices{ContainerManager: r.cgroups, path: filepath.Join(r.dir, "device-plugins", "kubelet_internal_checkpoint")}
			r.cgroups = idle
			r.restart(func() {})
			r.plugIn()
			finished := r.add(testpod.New("finished", gpu+"=1"))
			var old []byte
			r.restart(func() { old, _ = os.ReadFile(idle.path) })

			// A pod keeps its folder until it is deleted.
			expect.NoError(t, os.MkdirAll(filepath.Join(r.dir, "pods", "running"), 0o700))
			if source == "the idle device manager" {
				expect.NoError(t, os.MkdirAll(filepath.Join(r.dir, "pods", "finished"), 0o700))
				old = idle.read
			}
			r.remove("finished")
			expect.NoError(t, r.UnprepareDynamicResources(t.Context(), finished))
			expect.NoError(t, os.Remove(filepath.Join(r.dir, "gpu.sock")))
			r.plugIn()
			r.add(testpod.New("running", gpu+"=2"))

			expect.NoError(t, errors.Join(r.Close(), os.WriteFile(idle.path, bytes.TrimSpace(old), 0o600)))
			r.boot()
			expect.Equal(t, fmt.Sprint(len(r.GetDevices("running", "c0")), " GPUs"), "2 GPUs")
		})
	}
}

func TestAPodWhoseDeviceIsGoneForGoodFails(t *testing.T) {
	r := newRig(t)
	r.plugIn()
	pod := r.add(testpod.New("a", gpu+"=2"))
	_, err := r.api.CoreV1().Pods(pod.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	expect.NoError(t, err)
	rebooted := sysfs()
	rebooted["proc/sys/kernel/random/boot_id"] = &fstest.MapFile{Data: []byte("the next\n")}
	r.restart(func() { r.machine = rebooted })

	socket := filepath.Join(r.dir, "one-gpu.sock")
	plugin, err := berthtest.StartPlugin(t.Context(), berthtest.PluginConfig{Resource: gpu, Socket: socket, Devices: []*deviceapi.Device{berthtest.Device("g0", 1)}})
	expect.NoError(t, err)
	defer plugin.Stop()
	expect.NoError(t, devicePlugins{r.core}.RegisterPlugin(t.Context(), gpu, socket, []string{deviceapi.Version}, nil))
	expect.Eventually(t, "the pod's failure", func() bool {
		_, refusal := r.GetResources(t.Context(), pod, &pod.Spec.Containers[0])
		stored, err := r.api.CoreV1().Pods(pod.Namespace).Get(t.Context(), pod.Name, metav1.GetOptions{})
		return refusal != nil && err == nil && stored.Status.Phase == v1.PodFailed
	})
}

func TestAStaticPodThatOnlyASweepHasFoundCanStartAgain(t *testing.T) {
	r := newRig(t)
	pod := r.add(testpod.New("static", wholeNode))
	id := r.run(pod)
	expect.NoError(t, r.Close())
	r.deleteStateFiles()
	expect.NoError(t, os.RemoveAll(filepath.Join(r.dir, "berth")))
	r.boot()
	expect.Equal(t, r.node.Snapshot().Pod(pod.UID).IsStranger(), true)

	r.set(id, runtimeapi.ContainerState_CONTAINER_EXITED)
	r.awaitCPUs(r.run(pod), "4-7")
}

func TestAnInstanceThatNeverStartsEndsWithTheNext(t *testing.T) {
	r := newRig(t)
	pod := r.add(testpod.New("a", smaller))
	id := r.create(pod, &pod.Spec.Containers[0])
	r.restart(func() {
		r.containers["next"] = &container{Container: &runtimeapi.Container{
			Id:       "next",
			Metadata: &runtimeapi.ContainerMetadata{Name: "c0", Attempt: 1},
			Labels:   r.containers[id].Labels,
			State:    runtimeapi.ContainerState_CONTAINER_RUNNING,
		}}
	})
	r.sweep(t.Context())
	runs := r.node.Snapshot().Pod("a").Runs()
	expect.Equal(t, len(runs), 1)
	expect.Equal(t, runs[0].ID, "next")
}
