package plugin_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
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
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/klog/v2"
	resourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/agent/internal/cgroups"
	"github.com/berth/berth/agent/internal/kubelet"
	"github.com/berth/berth/agent/internal/plugin"
	"github.com/berth/berth/agent/kubehost"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/isolation"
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
	// disconnect ends Run, and stop closes the node too.
	disconnect, stop func()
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
	// devices are those that the kubelet gives the next pods, and given those that each pod has, by its name.
	devices []*resourcesapi.ContainerDevices
	given   map[string][]*resourcesapi.ContainerDevices
	// claims are, by a pod's name, what the kubelet has prepared for its first container.
	claims map[string][]*resourcesapi.DynamicResource
	// offered are the kubelet's devices, and listSlices is the API server's answer.
	offered    []*resourcesapi.ContainerDevices
	listSlices func(context.Context) ([]resourceapi.ResourceSlice, error)
	// policies are the agent's own, if it has any.
	policies    string
	poolFile    string
	followHints bool
	machine     topology.Synthetic
	kubelet     kubelet.Settings
	// slowToStop is what the API server shows in a long graceful stop.
	slowToStop *v1.Pod
	// restarts counts the runs of each container, by id.
	restarts map[string]int
	// unitQuotas are what systemd has been told, and systemdError is what it answers.
	unitQuotas   map[string]int64
	systemdError error
	// criProbes counts the requests for the runtime's version.
	criProbes int
	// updates counts those that each container has had.
	updates map[string]int
	// classes are the items of a YAML list.
	classes string
	// onKubeletList, if set, runs under the mutex whenever the kubelet is asked for its pods.
	onKubeletList func()
	// unasked has the CPUs of each update that has come outside a reply.
	unasked []string
}

const strictPolicies = `{cpuManagerPolicy: static, reservedSystemCPUs: "0", topologyManagerPolicy: single-numa-node,
memoryManagerPolicy: Static, reservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]}`

// newRig has strict policies, in the agent and in the kubelet, unless an option changes them.
func newRig(t *testing.T, options ...func(*rig)) *rig {
	t.Helper()
	return newRigOn(t, newContainerd, options...)
}

func newRigOn(t *testing.T, played runtime, options ...func(*rig)) *rig {
	t.Helper()
	dir, err := os.MkdirTemp("", "nri") //nolint:usetesting // a socket's path must be short
	expect.NoError(t, err)
	r := &rig{
		t:          t,
		dir:        dir,
		disk:       &faultfs.FS{},
		socket:     filepath.Join(dir, "nri.sock"),
		played:     played,
		policies:   strictPolicies,
		machine:    topology.Synthetic{Sockets: 2, CoresPerCache: 4, MemoryPerNode: 32 << 30},
		kubelet:    kubelet.Settings{TopologyPolicy: topology.PolicySingleNUMANode},
		manifests:  map[types.UID]*v1.Pod{},
		sandboxes:  map[string]*api.PodSandbox{},
		containers: map[string]*api.Container{},
		stopping:   map[string]bool{},
		given:      map[string][]*resourcesapi.ContainerDevices{},
		restarts:   map[string]int{},
		unitQuotas: map[string]int64{},
		updates:    map[string]int{},
	}
	for _, option := range options {
		option(r)
	}
	r.writeCgroup("cgroup.controllers", "cpu cpuset")
	listener, err := podresources.Listen(t.Context(), filepath.Join(dir, "kubelet.sock"))
	expect.NoError(t, err)
	server := grpc.NewServer()
	resourcesapi.RegisterPodResourcesListerServer(server, r)
	runtimeapi.RegisterRuntimeServiceServer(server, criService{rig: r})
	go func() { _ = server.Serve(listener) }()
	r.nri, err = adaptation.New(played.name, played.version, r.synchronize, r.updateUnasked,
		adaptation.WithSocketPath(r.socket), adaptation.WithPluginPath(dir+"/none"), adaptation.WithPluginConfigPath(dir+"/none"))
	expect.NoError(t, errors.Join(err, r.nri.Start()))
	t.Cleanup(func() {
		r.stop()
		r.nri.Stop()
		server.Stop()
		r.change(func() { clear(r.containers) }) // so that a late update writes no cgroup
		expect.NoError(t, os.RemoveAll(dir))
	})
	r.start()
	return r
}

func (r *rig) start() {
	r.t.Helper()
	r.launch()
	r.awaitConnection()
}

func (r *rig) awaitConnection() {
	r.t.Helper()
	expect.Eventually(r.t, "the connection", func() bool { return !strings.Contains(fmt.Sprint(r.Healthy()), "not connected") })
	r.nri.BlockPluginSync().Unblock() // waits for the runtime to take the plugin on
}

func (r *rig) launch() {
	r.t.Helper()
	config, err := kubeletconfig.Parse([]byte(cmp.Or(r.policies, "{}")))
	expect.NoError(r.t, err)
	config.StateDir, config.FS = filepath.Join(r.dir, "state"), r.disk
	config.ReloadPolicies = r.reloadClasses
	config.FollowHints = r.followHints
	config.Machine, err = r.machine.Build()
	expect.NoError(r.t, err)
	client, err := podresources.Dial(filepath.Join(r.dir, "kubelet.sock"))
	expect.NoError(r.t, err)
	ctx, cancel := context.WithCancel(r.t.Context())
	criSocket := filepath.Join(r.dir, "kubelet.sock") // one server plays both
	if r.played.wrongCRI {
		criSocket += ".not"
	}
	cri, err := kubehost.DialCRI(criSocket)
	expect.NoError(r.t, err)
	setup := plugin.Config{
		Node:            config,
		HasOwnPolicies:  r.policies != "",
		PoolFile:        r.poolFile,
		KubeletSettings: r.kubeletSettings,
		Socket:          r.socket,
		Specs:           specs{r},
		Kubelet:         kubelet.Client{API: client},
		Claims:          &kubelet.ClaimLocator{ListSlices: r.listSlices},
		Cgroups:         cgroups.Tree{Root: filepath.Join(r.dir, "cgroup"), SetUnitQuota: r.setUnitQuota},
		Isolation:       isolation.Config{RunDir: r.dir, Root: r.dir, CgroupRoot: filepath.Join(r.dir, "cgroup")},
	}
	if !r.played.noCRI {
		setup.CRI = cri
	}
	p, err := plugin.Open(ctx, setup)
	expect.NoError(r.t, err)
	ran := make(chan error)
	go func() { ran <- p.Run(ctx) }()
	r.Plugin = p
	r.disconnect = sync.OnceFunc(func() {
		cancel()
		expect.NoError(r.t, <-ran)
	})
	r.stop = func() {
		r.disconnect()
		expect.NoError(r.t, errors.Join(p.Node().Close(), p.Node().Snapshot().Check(), client.Close(), cri.Close()))
	}
}

func (r *rig) kubeletSettings() (settings kubelet.Settings, _ error) {
	r.change(func() { settings = r.kubelet })
	return settings, nil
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

func (s specs) List() (pods []*v1.Pod) {
	var uids []types.UID
	s.change(func() { uids = slices.Collect(maps.Keys(s.manifests)) })
	for _, uid := range uids {
		if pod := s.Get(uid); pod != nil {
			pods = append(pods, pod)
		}
	}
	return pods
}

func (s specs) SlowToStop(context.Context) (pod *v1.Pod) {
	s.change(func() { pod = s.slowToStop })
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
		if r.onKubeletList != nil {
			r.onKubeletList()
		}
		for _, pod := range r.sandboxes {
			reply.PodResources = append(reply.PodResources, &resourcesapi.PodResources{
				Namespace: pod.GetNamespace(),
				Name:      pod.GetName(),
				Containers: []*resourcesapi.ContainerResources{
					{Name: "c0", Devices: r.given[pod.GetName()], DynamicResources: r.claims[pod.GetName()]},
				},
			})
		}
	})
	return reply, nil
}

func (r *rig) GetAllocatableResources(
	context.Context,
	*resourcesapi.AllocatableResourcesRequest,
) (*resourcesapi.AllocatableResourcesResponse, error) {
	return &resourcesapi.AllocatableResourcesResponse{Devices: r.offered}, nil
}

// Get answers as a kubelet of Kubernetes 1.33 does.
func (*rig) Get(context.Context, *resourcesapi.GetPodResourcesRequest) (*resourcesapi.GetPodResourcesResponse, error) {
	return nil, errors.New("PodResources API Get method disabled")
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
				r.updates[c.Id]++
				r.applyToCgroup(c)
			}
		}
	})
}

// sandbox makes a pod's cgroup and sandbox, as the kubelet and the runtime would. Its id is the pod's name.
// The plugin must never fail it.
func (r *rig) sandbox(manifest *v1.Pod, source string) *api.PodSandbox {
	r.t.Helper()
	manifest = manifest.DeepCopy() // the plugin reads it, and the test may use its own again
	milliCPU := resourcehelper.PodLimits(manifest, resourcehelper.PodResourcesOptions{})[v1.ResourceCPU]
	quota := &api.LinuxCPU{Quota: api.Int64(100 * milliCPU.MilliValue()), Period: api.UInt64(100_000)}
	pod := &api.PodSandbox{
		Id: manifest.Name, Uid: string(manifest.UID), Namespace: manifest.Namespace, Name: manifest.Name,
		Annotations: map[string]string{"kubernetes.io/config.source": source},
		Linux:       &api.LinuxPodSandbox{CgroupParent: sliceOf(manifest.Name), PodResources: &api.LinuxResources{Cpu: quota}},
	}
	manifest.Status.QOSClass = v1.PodQOSGuaranteed
	if milliCPU.IsZero() {
		manifest.Status.QOSClass, pod.Linux.CgroupParent = v1.PodQOSBurstable, "/kubepods/burstable/pod"
	}
	if source != "api" {
		metav1.SetMetaDataAnnotation(&manifest.ObjectMeta, v1.MirrorPodAnnotationKey, string(manifest.UID))
	}
	r.writeCgroup(pod.Linux.CgroupParent+"/cpu.max", fmt.Sprint(quota.Quota.Value))
	r.change(func() {
		r.manifests[manifest.UID] = manifest
		r.sandboxes[pod.Id] = pod
		r.given[pod.Id] = r.devices
	})
	expect.NoError(r.t, r.nri.RunPodSandbox(r.t.Context(), &api.RunPodSandboxRequest{Pod: pod}))
	return pod
}

// run starts a pod with its container c0, whose id is the pod's name too. It returns where that started,
// or the error's text if the creation fails.
func (r *rig) run(manifest *v1.Pod, source string) string {
	r.t.Helper()
	return r.create(r.sandbox(manifest, source))
}

// create is the second half of run. The container has the quota 1, which shows that the plugin has left it alone.
func (r *rig) create(pod *api.PodSandbox) string {
	r.t.Helper()
	c := &api.Container{Id: pod.Id, PodSandboxId: pod.Id, Name: "c0", State: api.ContainerState_CONTAINER_RUNNING}
	r.change(func() {
		c.Annotations = map[string]string{"io.kubernetes.container.restartCount": fmt.Sprint(r.restarts[c.Id])}
		c.Linux = &api.LinuxContainer{Resources: resourcesOf(r.manifests[types.UID(pod.Uid)]), CgroupsPath: "/containers/" + c.Id}
	})
	c.Linux.Resources.Cpu.Quota, c.Linux.Resources.Cpu.Period = api.Int64(1), nil
	r.events.Lock()
	defer r.events.Unlock()
	reply, err := r.nri.CreateContainer(r.t.Context(), &api.CreateContainerRequest{Pod: pod, Container: proto.CloneOf(c)})
	if err != nil {
		return err.Error()
	}
	proto.Merge(c.Linux.Resources, reply.GetAdjust().GetLinux().GetResources())
	r.update(reply.GetUpdate())
	started, place := proto.CloneOf(c), placeOf(c)
	r.change(func() {
		r.containers[c.Id] = c
		r.restarts[c.Id]++
		r.applyToCgroup(c)
	})
	if err := r.nri.StartContainer(r.t.Context(), &api.StartContainerRequest{Pod: pod, Container: started}); err != nil {
		return err.Error()
	}
	expect.NoError(r.t, r.nri.PostStartContainer(r.t.Context(), &api.PostStartContainerRequest{Pod: pod, Container: started}))
	return place
}

// resourcesOf returns what a kubelet asks of the runtime for a pod's first container.
func resourcesOf(manifest *v1.Pod) *api.LinuxResources {
	resources := manifest.Spec.Containers[0].Resources
	return &api.LinuxResources{
		Cpu: &api.LinuxCPU{
			Shares: api.UInt64(uint64(resources.Requests.Cpu().MilliValue() * 1024 / 1000)),
			Quota:  api.Int64(100 * resources.Limits.Cpu().MilliValue()),
			Period: api.UInt64(100_000),
		},
		Memory: &api.LinuxMemory{Limit: api.Int64(resources.Limits.Memory().Value())},
	}
}

// describe returns a pod and its container for a request. The container is a copy, since an update can come at any time.
func (r *rig) describe(name string) (pod *api.PodSandbox, c *api.Container) {
	r.change(func() { pod, c = r.sandboxes[name], proto.CloneOf(r.containers[name]) })
	return pod, c
}

// exit ends a pod's container, and returns the sandbox in which the kubelet will create the next.
func (r *rig) exit(name string) *api.PodSandbox {
	r.t.Helper()
	var request api.StopContainerRequest
	request.Pod, request.Container = r.describe(name)
	r.change(func() { delete(r.containers, name) })
	_, err := r.nri.StopContainer(r.t.Context(), &request)
	expect.NoError(r.t, err)
	return request.Pod
}

// end has the container exit, and the kubelet and the API server forget the pod. The sandbox goes without an event.
func (r *rig) end(name string) {
	r.t.Helper()
	var request api.StopContainerRequest
	request.Pod, request.Container = r.describe(name)
	r.change(func() {
		delete(r.sandboxes, name)
		delete(r.containers, name)
		delete(r.manifests, types.UID(name))
		delete(r.restarts, name)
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

// findings leaves out that the rig's kernel has no partitions.
func (r *rig) findings() string {
	report := &berthv1.Report{}
	r.CompleteReport(r.t.Context(), report)
	var text strings.Builder
	for _, f := range report.GetFindings() {
		if f.GetKind() != "isolation" || f.GetFault() {
			fmt.Fprintf(&text, "%s fault=%v %s: %s\n", f.GetKind(), f.GetFault(), f.GetSubject(), f.GetProblem())
		}
	}
	return text.String()
}

func (r *rig) awaitFinding(part string) {
	r.t.Helper()
	r.Changed()
	expect.Eventually(r.t, "the finding "+part, func() bool { return strings.Contains(r.findings(), part) })
}

func expectIn(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Fatalf("%q is not in %q", part, text)
	}
}
