// Package upstream drives the real resource managers of Kubernetes, for comparison with Berth.
package upstream

import (
	"context"
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/util/feature"
	"k8s.io/klog/v2"
	"k8s.io/kubelet/config/v1beta1"
	"k8s.io/kubernetes/pkg/kubelet/cm/containermap"
	"k8s.io/kubernetes/pkg/kubelet/cm/cpumanager"
	cputopology "k8s.io/kubernetes/pkg/kubelet/cm/cpumanager/topology"
	"k8s.io/kubernetes/pkg/kubelet/cm/devicemanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/memorymanager"
	"k8s.io/kubernetes/pkg/kubelet/cm/topologymanager"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/berth/berth/kubelet/internal/isolate"
	"github.com/berth/berth/topology"
)

// PluginDir is where the device manager listens.
const PluginDir = "/var/lib/kubelet/device-plugins"

// quiet discards the managers' logging.
var quiet = klog.Logger{}

var errNotIsolated = errors.New("this machine's own " + PluginDir + " is out of bounds")

// ClearPluginDir removes what an earlier device manager left.
func ClearPluginDir() error {
	if !isolate.Entered() {
		return errNotIsolated
	}
	return os.RemoveAll(PluginDir)
}

// Config describes a kubelet.
type Config struct {
	Machine  *topology.Machine
	Kubelet  *v1beta1.KubeletConfiguration
	StateDir string
	// Devices starts the device manager. There can be one at a time, within isolate.Run.
	Devices bool
	// Running are the pods that the state files have.
	Running []*v1.Pod
}

// Kubelet is the four managers, wired as the container manager wires them.
type Kubelet struct {
	topology topologymanager.Manager
	cpu      cpumanager.Manager
	memory   memorymanager.Manager
	devices  *devicemanager.ManagerImpl // nil unless asked for
	stop     context.CancelFunc

	mu   sync.Mutex
	pods map[types.UID]*v1.Pod
}

// Start sets the process's feature gates, and starts the managers.
func Start(ctx context.Context, c Config) (*Kubelet, error) {
	err := feature.DefaultMutableFeatureGate.SetFromMap(map[string]bool{
		"CPUManagerPolicyAlphaOptions": true,
		"PodLevelResourceManagers":     c.Kubelet.FeatureGates["PodLevelResourceManagers"],
	})
	if err != nil {
		return nil, err
	}
	k := &Kubelet{pods: map[types.UID]*v1.Pod{}}
	for _, pod := range c.Running {
		k.pods[pod.UID] = pod
	}
	if err := k.build(c); err != nil {
		return nil, err
	}
	ctx, k.stop = context.WithCancel(klog.NewContext(ctx, quiet))
	ready := allReady{}
	if k.devices != nil {
		k.topology.AddHintProvider(quiet, k.devices)
		err = k.devices.Start(quiet, k.activePods, ready, containermap.NewContainerMap(), nil)
	}
	k.topology.AddHintProvider(quiet, k.cpu)
	k.topology.AddHintProvider(quiet, k.memory)
	return k, errors.Join(err,
		k.cpu.Start(ctx, k.activePods, ready, noStatus{}, nil, containermap.NewContainerMap()),
		k.memory.Start(ctx, k.activePods, ready, noStatus{}, nil, containermap.NewContainerMap()))
}

func (k *Kubelet) build(c Config) error {
	machine, err := machineFor(cputopology.Discover, c.Machine)
	if err != nil {
		return err
	}
	conf := c.Kubelet
	reserved, err := reservationsOf(conf)
	if err != nil {
		return err
	}
	k.topology, err = newTopologyManager(
		machine.Topology, conf.TopologyManagerPolicy, conf.TopologyManagerScope, conf.TopologyManagerPolicyOptions,
	)
	if err != nil {
		return err
	}
	k.cpu, err = cpumanager.NewManager(quiet, conf.CPUManagerPolicy, conf.CPUManagerPolicyOptions, time.Hour, machine, reserved.cpus, reserved.total, c.StateDir, k.topology)
	if err != nil {
		return err
	}
	k.memory, err = memorymanager.NewManager(quiet, conf.MemoryManagerPolicy, machine, reserved.total, reserved.memory, c.StateDir, k.topology)
	if err != nil || !c.Devices {
		return err
	}
	if !isolate.Entered() {
		return errNotIsolated
	}
	k.devices, err = newDeviceManager(machine.Topology, k.topology)
	return err
}

// Stop ends what can be ended.
func (k *Kubelet) Stop() error {
	if k.stop(); k.devices != nil {
		return k.devices.Stop(quiet)
	}
	return nil
}

// Admit admits a pod. Nothing is rolled back after a refusal, so follow that with Remove too.
func (k *Kubelet) Admit(ctx context.Context, pod *v1.Pod) lifecycle.PodAdmitResult {
	k.mu.Lock()
	k.pods[pod.UID] = pod
	k.mu.Unlock()
	return ask(klog.NewContext(ctx, quiet), k.topology, &lifecycle.PodAdmitAttributes{Pod: pod, Operation: lifecycle.AddOperation})
}

// Run starts a pod's containers in order, which ends its init containers.
func (k *Kubelet) Run(pod *v1.Pod) {
	for _, c := range containersOf(pod) {
		k.add(pod, c)
	}
}

func (k *Kubelet) add(pod *v1.Pod, c *v1.Container) (id string) {
	id = containerID(pod, c)
	k.cpu.AddContainer(quiet, pod, c, id)
	k.memory.AddContainer(quiet, pod, c, id)
	k.addToTopology(pod, c, id)
	return id
}

// Remove frees what a pod holds. The managers remove only containers that they have been told of.
func (k *Kubelet) Remove(pod *v1.Pod) (err error) {
	k.mu.Lock()
	delete(k.pods, pod.UID)
	k.mu.Unlock()
	for _, c := range containersOf(pod) {
		id := k.add(pod, c)
		err = errors.Join(err,
			k.cpu.RemoveContainer(quiet, id), k.memory.RemoveContainer(quiet, id), k.removeFromTopology(id))
	}
	if k.devices != nil {
		k.freeDevices()
	}
	return err
}

func (k *Kubelet) activePods() []*v1.Pod {
	k.mu.Lock()
	defer k.mu.Unlock()
	return slices.Collect(maps.Values(k.pods))
}

func containersOf(pod *v1.Pod) (all []*v1.Container) {
	for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

func containerID(pod *v1.Pod, c *v1.Container) string { return string(pod.UID) + "/" + c.Name }

type allReady struct{}

func (allReady) AddSource(string) {}

func (allReady) AllReady() bool { return true }

// noStatus keeps the CPU manager's reconciler away from the runtime, of which there is none.
type noStatus struct{}

func (noStatus) GetPodStatus(types.UID) (v1.PodStatus, bool) { return v1.PodStatus{}, false }
