package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	"github.com/sirupsen/logrus"
	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	resourcesapi "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/podresources"
)

// An nriRuntime is the runtime's side of the real NRI library. It runs no containers.
type nriRuntime struct {
	*adaptation.Adaptation

	isConnected atomic.Bool
	// lastUpdate is when the plugin last sent one unasked.
	lastUpdate atomic.Pointer[time.Time]
}

func startNRI(b *testing.B, socket string) *nriRuntime {
	logrus.SetOutput(io.Discard)
	r := &nriRuntime{}
	r.lastUpdate.Store(&time.Time{})
	synchronize := func(ctx context.Context, plugin adaptation.SyncCB) error {
		_, err := plugin(ctx, nil, nil)
		r.isConnected.Store(true)
		return err
	}
	update := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) {
		r.lastUpdate.Store(new(time.Now()))
		return nil, nil
	}
	var err error
	r.Adaptation, err = adaptation.New("containerd", "v2.4.2", synchronize, update,
		adaptation.WithSocketPath(socket), adaptation.WithPluginPath(b.TempDir()), adaptation.WithPluginConfigPath(b.TempDir()))
	expect.NoError(b, err)
	expect.NoError(b, r.Start())
	r.isConnected.Store(false) // Start synchronizes the built-in plugins
	b.Cleanup(r.Stop)
	return r
}

func (r *nriRuntime) awaitPlugin(b *testing.B) {
	eventually(b, func() error { return want("the plugin has connected", r.isConnected.Load(), true) })
	r.BlockPluginSync().Unblock()
}

// awaitQuiet outlasts the agent's pause between two reconciliations.
func (r *nriRuntime) awaitQuiet() {
	const quiet = 200 * time.Millisecond
	for time.Sleep(quiet); time.Since(*r.lastUpdate.Load()) < quiet; {
		time.Sleep(quiet / 3)
	}
}

// create makes a pod's sandbox, makes its container and starts it. It returns the time that the three requests have taken.
func (r *nriRuntime) create(b *testing.B, pod *api.PodSandbox, c *api.Container) (*api.CreateContainerResponse, time.Duration) {
	began := time.Now()
	sandboxErr := r.RunPodSandbox(b.Context(), &api.RunPodSandboxRequest{Pod: pod})
	reply, err := r.CreateContainer(b.Context(), &api.CreateContainerRequest{Pod: pod, Container: c})
	startErr := r.StartContainer(b.Context(), &api.StartContainerRequest{Pod: pod, Container: c})
	took := time.Since(began)
	expect.NoError(b, errors.Join(sandboxErr, err, startErr))
	return reply, took
}

// describeToNRI returns what containerd tells a plugin of a pod with one container.
func describeToNRI(pod *v1.Pod, isGuaranteed bool) (*api.PodSandbox, *api.Container) {
	parent := "/kubepods/burstable/pod" + string(pod.UID)
	if isGuaranteed {
		parent = "/kubepods/pod" + string(pod.UID)
	}
	id := fmt.Sprintf("%064x", string(pod.UID[:32]))
	sandbox := &api.PodSandbox{
		Id: id, Uid: string(pod.UID), Namespace: pod.Namespace, Name: pod.Name,
		Annotations: map[string]string{"kubernetes.io/config.source": "api"},
		Linux:       &api.LinuxPodSandbox{CgroupParent: parent},
	}
	cpu := &api.LinuxCPU{Shares: api.UInt64(pod.Spec.Containers[0].Resources.Requests.Cpu().MilliValue() * 1024 / 1000)}
	return sandbox, &api.Container{
		Id: id, PodSandboxId: id, Name: pod.Spec.Containers[0].Name,
		Linux: &api.LinuxContainer{CgroupsPath: parent + "/" + id, Resources: &api.LinuxResources{Cpu: cpu}},
	}
}

// A podList is the podresources socket of a kubelet that pins nothing.
type podList struct {
	resourcesapi.UnimplementedPodResourcesListerServer

	names sync.Map
}

func startPodList(b *testing.B, socket string) *podList {
	expect.NoError(b, os.MkdirAll(filepath.Dir(socket), 0o750))
	listener, err := podresources.Listen(b.Context(), socket)
	expect.NoError(b, err)
	list, server := &podList{}, grpc.NewServer()
	resourcesapi.RegisterPodResourcesListerServer(server, list)
	go func() { _ = server.Serve(listener) }() // it fails only when it is stopped
	b.Cleanup(server.Stop)
	return list
}

func (l *podList) List(context.Context, *resourcesapi.ListPodResourcesRequest) (*resourcesapi.ListPodResourcesResponse, error) {
	reply := &resourcesapi.ListPodResourcesResponse{}
	for name := range l.names.Range {
		reply.PodResources = append(reply.PodResources, &resourcesapi.PodResources{Namespace: v1.NamespaceDefault, Name: fmt.Sprint(name)})
	}
	return reply, nil
}

func (*podList) GetAllocatableResources(context.Context, *resourcesapi.AllocatableResourcesRequest) (*resourcesapi.AllocatableResourcesResponse, error) {
	return &resourcesapi.AllocatableResourcesResponse{}, nil
}
