package adapter

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"testing/fstest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/client-go/kubernetes/fake"
	"k8s.io/client-go/tools/record"
	internalapi "k8s.io/cri-api/pkg/apis"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	kubelettypes "k8s.io/kubelet/pkg/types"
	kubeletconfig "k8s.io/kubernetes/pkg/kubelet/apis/config"
	"k8s.io/kubernetes/pkg/kubelet/cm"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

// These tests play the kubelet and the runtime, to reach the orders of events that the real ones, in
// test/vm, seldom give.

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	os.Exit(m.Run())
}

// sysfs has CPUs 0-3 on node 0, of which 0 is reserved, and 4-7 on node 1.
func sysfs() fstest.MapFS {
	machine, _ := topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30}.Build() // it is valid
	return testnode.Sysfs(machine)
}

type rig struct {
	*core

	t      testing.TB
	dir    string
	api    *fake.Clientset
	events *record.FakeRecorder
	// These take effect at the next boot.
	machine     fs.FS
	nodeConfig  cm.NodeConfig
	cgroups     cgroupManager
	berthConfig string
	followHints bool
	alignClaims bool

	mu         sync.Mutex
	active     []*v1.Pod
	unready    bool
	statuses   map[types.UID]v1.PodStatus
	containers map[string]*container
	listings   int
	onListing  func() // runs under the mutex
}

type container struct {
	*runtimeapi.Container
	cpus  string
	quota int64
}

func newRig(t testing.TB, changes ...func(*rig)) *rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "adapter") //nolint:usetesting // a socket's path must be short
	expect.NoError(t, err)
	r := &rig{
		t:          t,
		dir:        dir,
		api:        fake.NewSimpleClientset(),
		events:     record.NewFakeRecorder(10),
		statuses:   map[types.UID]v1.PodStatus{},
		containers: map[string]*container{},
	}
	r.machine = sysfs()
	r.cgroups = cm.NewStubContainerManager()
	r.nodeConfig = cm.NodeConfig{
		NodeName:              "node",
		KubeletRootDir:        r.dir,
		EnforceCPULimits:      true,
		CPUManagerPolicy:      "static",
		MemoryManagerPolicy:   "Static",
		TopologyManagerPolicy: "single-numa-node",
		NodeAllocatableConfig: cm.NodeAllocatableConfig{ReservedSystemCPUs: cpuset.New(0)},
		MemoryManagerReservedMemory: []kubeletconfig.MemoryReservation{
			{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}},
		},
	}
	for _, change := range changes {
		change(r)
	}
	r.boot()
	t.Cleanup(func() { expect.NoError(t, errors.Join(r.Close(), r.node.Snapshot().Check(), os.RemoveAll(dir))) })
	return r
}

func (r *rig) boot() {
	r.t.Helper()
	options := Options{
		NodeConfig:  r.nodeConfig,
		StateDir:    filepath.Join(r.dir, "berth"),
		Socket:      filepath.Join(r.dir, "berth.sock"),
		Recorder:    r.events,
		Client:      func() clientset.Interface { return r.api },
		AlignClaims: r.alignClaims,
	}
	options.BerthConfig = r.berthConfig
	options.FollowHints = r.followHints
	m, err := open(r.t.Context(), options, r.machine, filepath.Join(r.dir, "device-plugins"))
	expect.NoError(r.t, err)
	m.cgroupManager, r.core = r.cgroups, m
	expect.NoError(r.t, m.Start(r.t.Context(), nil, r.activePods, nil, r, r, fakeRuntime{rig: r}, false))
}

// restart stops the kubelet, and starts one that admits the same pods again.
func (r *rig) restart(meanwhile func()) {
	r.t.Helper()
	expect.NoError(r.t, r.Close())
	meanwhile()
	r.boot()
	for _, pod := range r.activePods() {
		r.add(pod)
	}
}

func (r *rig) change(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

func (r *rig) activePods() (pods []*v1.Pod) {
	r.change(func() { pods = slices.Clone(r.active) })
	return pods
}

func (*rig) AddSource(string) {}

func (r *rig) AllReady() (ready bool) {
	r.change(func() { ready = !r.unready })
	return ready
}

func (r *rig) GetPodStatus(uid types.UID) (status v1.PodStatus, ok bool) {
	r.change(func() { status, ok = r.statuses[uid] })
	return status, ok
}

// fakeRuntime has only the methods that the adapter may call.
type fakeRuntime struct {
	internalapi.RuntimeService
	rig *rig
}

func (fakeRuntime) Version(context.Context, string) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "containerd"}, nil
}

func (f fakeRuntime) ListContainers(
	context.Context,
	*runtimeapi.ContainerFilter,
) (list []*runtimeapi.Container, _ error) {
	f.rig.change(func() {
		if f.rig.listings++; f.rig.onListing != nil {
			f.rig.onListing()
		}
		for _, c := range f.rig.containers {
			list = append(
				list,
				&runtimeapi.Container{
					Id:        c.Id,
					Metadata:  c.Metadata,
					Labels:    c.Labels,
					State:     c.State,
					CreatedAt: c.CreatedAt,
				},
			)
		}
	})
	return list, nil
}

func (f fakeRuntime) ContainerStatus(
	_ context.Context,
	id string,
	_ bool,
) (reply *runtimeapi.ContainerStatusResponse, _ error) {
	f.rig.change(func() {
		c := f.rig.containers[id]
		resources := &runtimeapi.ContainerResources{
			Linux: &runtimeapi.LinuxContainerResources{CpuQuota: c.quota, CpusetCpus: c.cpus},
		}
		reply = &runtimeapi.ContainerStatusResponse{
			Status: &runtimeapi.ContainerStatus{State: c.State, Resources: resources},
		}
	})
	return reply, nil
}

// UpdateContainerResources succeeds without effect for a container in mid-start.
func (f fakeRuntime) UpdateContainerResources(
	_ context.Context,
	id string,
	resources *runtimeapi.ContainerResources,
) error {
	f.rig.change(func() {
		if c := f.rig.containers[id]; c.State == runtimeapi.ContainerState_CONTAINER_RUNNING {
			c.cpus = resources.GetLinux().GetCpusetCpus()
			c.quota = cmp.Or(resources.GetLinux().GetCpuQuota(), c.quota)
		}
	})
	return nil
}

func (r *rig) ask(operation lifecycle.Operation, pod *v1.Pod) lifecycle.PodAdmitResult {
	r.remove(pod.UID, pod)
	return admitHandler{r.core}.Admit(r.t.Context(), &lifecycle.PodAdmitAttributes{Pod: pod, Operation: operation})
}

func (r *rig) add(pod *v1.Pod) *v1.Pod {
	r.t.Helper()
	expect.Equal(r.t, r.ask(lifecycle.AddOperation, pod), lifecycle.PodAdmitResult{Admit: true})
	return pod
}

// remove takes a pod off the kubelet's list, or replaces it there.
func (r *rig) remove(uid types.UID, with ...*v1.Pod) {
	r.change(func() {
		r.active = append(slices.DeleteFunc(r.active, func(pod *v1.Pod) bool { return pod.UID == uid }), with...)
	})
}

// create takes a container as far as the kubelet's last hook. Its id is the pod's name and its own.
func (r *rig) create(pod *v1.Pod, spec *v1.Container) (id string) {
	r.t.Helper()
	hooks, config := r.InternalContainerLifecycle(
		klog.Background(),
	), &runtimeapi.ContainerConfig{
		Linux: &runtimeapi.LinuxContainerConfig{Resources: &runtimeapi.LinuxContainerResources{}},
	}
	_, err := r.GetResources(r.t.Context(), pod, spec)
	expect.NoError(r.t, errors.Join(err, hooks.PreCreateContainer(klog.Background(), pod, spec, config)))
	id = pod.Name + "." + spec.Name
	r.change(func() {
		r.containers[id] = &container{cpus: config.Linux.Resources.CpusetCpus, Container: &runtimeapi.Container{
			Id:        id,
			Metadata:  &runtimeapi.ContainerMetadata{Name: spec.Name},
			CreatedAt: time.Now().UnixNano(),
			Labels:    map[string]string{kubelettypes.KubernetesPodUIDLabel: string(pod.UID)},
		}}
	})
	expect.NoError(r.t, hooks.PreStartContainer(klog.Background(), pod, spec, id))
	return id
}

func (r *rig) set(id string, state runtimeapi.ContainerState) {
	r.change(func() { r.containers[id].State = state })
}

func (r *rig) run(pod *v1.Pod) (id string) {
	r.t.Helper()
	id = r.create(pod, &pod.Spec.Containers[0])
	r.set(id, runtimeapi.ContainerState_CONTAINER_RUNNING)
	return id
}

func (r *rig) awaitCPUs(id, want string) {
	r.t.Helper()
	expect.Eventually(r.t, id+" on "+want, func() (there bool) {
		r.change(func() { there = r.containers[id].cpus == want })
		return there
	})
}
