package main

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/apimachinery/pkg/util/wait"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

const resourceName = "example.com/fpga"

// fpgaPlugin is an ordinary device plugin, which knows nothing of Berth. It has one card on NUMA
// node 0, and two on node 1.
type fpgaPlugin struct {
	api.UnimplementedDevicePluginServer
}

func (fpgaPlugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (fpgaPlugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	card := func(id string, node int64) *api.Device {
		return &api.Device{ID: id, Health: api.Healthy, Topology: &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: node}}}}
	}
	if err := stream.Send(&api.ListAndWatchResponse{Devices: []*api.Device{card("fpga0", 0), card("fpga1", 1), card("fpga2", 1)}}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (fpgaPlugin) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	reply := &api.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		access := &api.ContainerAllocateResponse{Envs: map[string]string{"FPGAS": strings.Join(container.GetDevicesIds(), ",")}}
		for _, id := range container.GetDevicesIds() {
			access.Devices = append(access.Devices, &api.DeviceSpec{HostPath: "/dev/" + id, ContainerPath: "/dev/" + id, Permissions: "rw"})
		}
		reply.ContainerResponses = append(reply.ContainerResponses, access)
	}
	return reply, nil
}

// servePlugin registers on kubelet.sock in dir, and serves until ctx ends.
func servePlugin(ctx context.Context, dir string) error {
	conn, err := grpc.NewClient("unix:"+filepath.Join(dir, "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return err
	}
	defer conn.Close()
	// The node clears the folder of sockets as it starts, so the plugin's comes after kubelet.sock.
	// A real plugin starts over whenever its socket is deleted.
	if err := awaitFile(ctx, filepath.Join(dir, "kubelet.sock")); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", filepath.Join(dir, "fpga.sock"))
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	defer server.Stop()
	api.RegisterDevicePluginServer(server, fpgaPlugin{})
	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()

	request := &api.RegisterRequest{Version: api.Version, Endpoint: "fpga.sock", ResourceName: resourceName}
	if _, err := api.NewRegistrationClient(conn).Register(ctx, request, grpc.WaitForReady(true)); err != nil && ctx.Err() == nil {
		return err
	}
	select {
	case err := <-served:
		return err
	case <-ctx.Done():
		return nil
	}
}

func awaitFile(ctx context.Context, path string) error {
	return wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		_, err := os.Stat(path)
		return err == nil, nil
	})
}
