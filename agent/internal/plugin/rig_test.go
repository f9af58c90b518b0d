package plugin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	resourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/internal/plugin"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/unixsock"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	logrus.SetOutput(io.Discard)
	adaptation.SetPluginRequestTimeout(4 * time.Second) // the plugin leaves a quarter of it, which must outlast a busy machine
	os.Exit(m.Run())
}

// rig is the plugin between the runtime's side of NRI and a kubelet's socket.
// CPUs 0-3 are on node 0, of which 0 is reserved, and 4-7 on node 1.
type rig struct {
	resourcesapi.UnimplementedPodResourcesListerServer
	*plugin.Plugin
	t    *testing.T
	dir  string
	nri  *adaptation.Adaptation
	disk *faultfs.FS
	stop func()
	// socket is the one that the plugin dials.
	socket string
	played runtime
	// events is the runtime's lock around each event, and around the updates in its reply.
	events sync.Mutex
	// While gate is held, the plugin's own updates queue up, as they do behind a runtime's lock.
	gate sync.RWMutex

	mu         sync.Mutex
	apiDown    bool
	manifests  map[types.UID]*v1.Pod
	sandboxes  map[string]*api.PodSandbox // the runtime's, and the kubelet's pods too
	containers map[string]*api.Container
	stopping   map[string]bool
	devices    []*resourcesapi.ContainerDevices
	// classes are the items of a YAML list.
	classes string
	// unasked has the CPUs of each update that has come outside a reply.
	unasked []string
}

func newRig(t *testing.T) *rig {
	t.Helper()
	return newRigOn(t, newContainerd)
}

func newRigOn(t *testing.T, played runtime) *rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "nri") //nolint:usetesting // a socket's path must be short
	expect.NoError(t, err)
	r := &rig{t: t, dir: dir, disk: &faultfs.FS{}, manifests: map[types.UID]*v1.Pod{}, sandboxes: map[string]*api.PodSandbox{}, containers: map[string]*api.Container{}}
	r.played, r.stopping = played, map[string]bool{}
	r.socket = filepath.Join(dir, "nri.sock")
	listener, err := podresources.Listen(t.Context(), filepath.Join(dir, "kubelet.sock"))
	expect.NoError(t, err)
	server := grpc.NewServer()
	resourcesapi.RegisterPodResourcesListerServer(server, r)
	runtimeapi.RegisterRuntimeServiceServer(server, criService{rig: r})
	go func() { _ = server.Serve(listener) }()
	r.nri, err = adaptation.New(played.name, played.version, r.synchronize, r.updateUnasked,
		adaptation.WithSocketPath(r.socket), adaptation.WithPluginPath(dir+"/none"), adaptation.WithPluginConfigPath(dir+"/none"))
	expect.NoError(t, errors.Join(err, r.nri.Start()))
	t.Cleanup(func() { r.stop(); r.nri.Stop(); server.Stop(); expect.NoError(t, os.RemoveAll(dir)) })
	r.start()
	return r
}

func (r *rig) start() {
	r.t.Helper()
	config, err := kubeletconfig.Parse([]byte(`{cpuManagerPolicy: static, reservedSystemCPUs: "0", topologyManagerPolicy: single-numa-node,
memoryManagerPolicy: Static, reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]}`))
	expect.NoError(r.t, err)
	config.StateDir, config.FS = "state", r.disk
	config.ReloadClasses = r.reloadClasses
	config.Machine, err = topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30}.Build()
	expect.NoError(r.t, err)
	client, err := podresources.Dial(filepath.Join(r.dir, "kubelet.sock"))
	expect.NoError(r.t, err)
	ctx, cancel := context.WithCancel(r.t.Context())
	criSocket := filepath.Join(r.dir, "kubelet.sock") // one server plays both
	if r.played.wrongCRI {
		criSocket += ".not"
	}
	cri, err := unixsock.Dial(criSocket)
	expect.NoError(r.t, err)
	setup := plugin.Config{Node: config, Socket: r.socket, Specs: specs{r}, Kubelet: kubelet.Client{API: client}}
	if !r.played.noCRI {
		setup.CRI = runtimeapi.NewRuntimeServiceClient(cri)
	}
	p, err := plugin.Open(ctx, setup)
	expect.NoError(r.t, err)
	ran := make(chan error)
	go func() { ran <- p.Run(ctx) }()
	r.Plugin, r.stop = p, func() {
		cancel()
		expect.NoError(r.t, errors.Join(<-ran, p.Node().Close(), p.Node().Snapshot().Check(), client.Close(), cri.Close()))
	}
	expect.Eventually(r.t, "the connection", func() bool { return !strings.Contains(fmt.Sprint(p.Healthy()), "not connected") })
	r.nri.BlockPluginSync().Unblock() // waits for the runtime to take the plugin on
}

func (r *rig) change(do func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do()
}

type specs struct{ *rig }

func (s specs) Complete() (complete bool) {
	s.change(func() { complete = !s.apiDown })
	return complete
}

func (s specs) Get(uid types.UID) (pod *v1.Pod) {
	s.change(func() {
		if !s.apiDown {
			pod = s.manifests[uid].DeepCopy()
		}
	})
	return pod
}

// Await is an API server that is as late as it can be.
func (s specs) Await(ctx context.Context, _ types.UID) *v1.Pod {
	<-ctx.Done()
	return nil
}

func (r *rig) List(context.Context, *resourcesapi.ListPodResourcesRequest) (*resourcesapi.ListPodResourcesResponse, error) {
	reply := &resourcesapi.ListPodResourcesResponse{}
	r.change(func() {
		for _, pod := range r.sandboxes {
			reply.PodResources = append(reply.PodResources, &resourcesapi.PodResources{Namespace: pod.GetNamespace(), Name: pod.GetName()})
		}
	})
	return reply, nil
}

func (r *rig) Get(context.Context, *resourcesapi.GetPodResourcesRequest) (reply *resourcesapi.GetPodResourcesResponse, _ error) {
	r.change(func() {
		reply = &resourcesapi.GetPodResourcesResponse{PodResources: &resourcesapi.PodResources{Containers: []*resourcesapi.ContainerResources{{Name: "c0", Devices: r.devices}}}}
	})
	return reply, nil
}

func (r *rig) synchronize(ctx context.Context, plugin adaptation.SyncCB) error {
	r.events.Lock()
	defer r.events.Unlock()
	var (
		pods       []*api.PodSandbox
		containers []*api.Container
	)
	r.change(func() {
		for _, pod := range r.sandboxes {
			pods = append(pods, pod)
		}
		for _, c := range r.containers {
			containers = append(containers, proto.CloneOf(c))
		}
	})
	updates, err := plugin(ctx, pods, containers)
	r.update(updates)
	return err
}

func (r *rig) updateUnasked(_ context.Context, updates []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) {
	if r.played.deadlocks {
		r.t.Errorf("an update outside a reply, which can deadlock %s %s", r.played.name, r.played.version)
	}
	r.change(func() {
		for _, update := range updates {
			r.unasked = append(r.unasked, update.GetLinux().GetResources().GetCpu().GetCpus())
		}
	})
	r.gate.RLock()
	defer r.gate.RUnlock()
	r.events.Lock()
	defer r.events.Unlock()
	r.update(updates)
	return nil, nil
}

// unaskedForAllCPUs counts the updates to all CPUs that have come outside a reply, made or not.
func (r *rig) unaskedForAllCPUs() (count int) {
	r.change(func() {
		for _, sent := range r.unasked {
			if sent == "0-7" {
				count++
			}
		}
	})
	return count
}

func (r *rig) update(updates []*api.ContainerUpdate) {
	for _, update := range updates {
		r.awaitStop(update.GetContainerId())
	}
	r.change(func() {
		for _, update := range updates {
			if c := r.containers[update.GetContainerId()]; c != nil {
				proto.Merge(c.Linux.Resources, update.GetLinux().GetResources())
			}
		}
	})
}

// sandbox makes a pod's sandbox, as the kubelet and the runtime would. Its id is the pod's name.
func (r *rig) sandbox(manifest *v1.Pod, source string) (*api.PodSandbox, error) {
	pod := &api.PodSandbox{
		Id: manifest.Name, Uid: string(manifest.UID), Namespace: manifest.Namespace, Name: manifest.Name,
		Annotations: map[string]string{"kubernetes.io/config.source": source}, Linux: &api.LinuxPodSandbox{CgroupParent: "/kubepods/pod"},
	}
	if manifest.Status.QOSClass = v1.PodQOSGuaranteed; manifest.Spec.Containers[0].Resources.Limits.Cpu().IsZero() {
		manifest.Status.QOSClass, pod.Linux.CgroupParent = v1.PodQOSBurstable, "/kubepods/burstable/pod"
	}
	if source != "api" {
		metav1.SetMetaDataAnnotation(&manifest.ObjectMeta, v1.MirrorPodAnnotationKey, string(manifest.UID))
	}
	r.change(func() { r.manifests[manifest.UID], r.sandboxes[pod.Id] = manifest, pod })
	return pod, r.nri.RunPodSandbox(r.t.Context(), &api.RunPodSandboxRequest{Pod: pod})
}

// run starts a pod with its container c0, whose id is the pod's name too. It returns where that started.
func (r *rig) run(manifest *v1.Pod, source string) string {
	r.t.Helper()
	pod, err := r.sandbox(manifest, source)
	expect.NoError(r.t, err)
	return r.create(pod)
}

// create is the second half of run. It returns the error's text if the creation fails.
func (r *rig) create(pod *api.PodSandbox) string {
	r.t.Helper()
	c := &api.Container{Id: pod.Id, PodSandboxId: pod.Id, Name: "c0", State: api.ContainerState_CONTAINER_RUNNING,
		Linux: &api.LinuxContainer{Resources: &api.LinuxResources{Cpu: &api.LinuxCPU{Quota: api.Int64(1)}}}}
	r.events.Lock()
	defer r.events.Unlock()
	reply, err := r.nri.CreateContainer(r.t.Context(), &api.CreateContainerRequest{Pod: pod, Container: proto.CloneOf(c)})
	if err != nil {
		return err.Error()
	}
	proto.Merge(c.Linux.Resources, reply.GetAdjust().GetLinux().GetResources())
	r.update(reply.GetUpdate())
	started, place := proto.CloneOf(c), placeOf(c)
	r.change(func() { r.containers[c.Id] = c })
	expect.NoError(r.t, r.nri.PostStartContainer(r.t.Context(), &api.PostStartContainerRequest{Pod: pod, Container: started}))
	return place
}

// end has the container exit, and the kubelet and the API server forget the pod. The sandbox goes without an event.
func (r *rig) end(name string) {
	r.t.Helper()
	var request api.StopContainerRequest
	r.change(func() {
		request.Pod, request.Container = r.sandboxes[name], r.containers[name]
		delete(r.sandboxes, name)
		delete(r.containers, name)
		delete(r.manifests, types.UID(name))
	})
	r.events.Lock()
	defer r.events.Unlock()
	reply, err := r.nri.StopContainer(r.t.Context(), &request)
	expect.NoError(r.t, err)
	r.update(reply.GetUpdate())
}

// placeOf returns CPUs/memory nodes/quota.
func placeOf(c *api.Container) string {
	cpu := c.GetLinux().GetResources().GetCpu()
	return fmt.Sprintf("%s/%s/%d", cpu.GetCpus(), cpu.GetMems(), cpu.GetQuota().GetValue())
}

func (r *rig) where(id string) (place string) {
	r.change(func() { place = placeOf(r.containers[id]) })
	return place
}

func (r *rig) await(id, place string) {
	r.t.Helper()
	r.Changed()
	expect.Eventually(r.t, id+" at "+place, func() bool { return r.where(id) == place })
}
