package berthtest

import (
	"context"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// service is a plugin's two gRPC services.
type service struct {
	api.UnimplementedDevicePluginServer
	registration.UnimplementedRegistrationServer

	plugin *Plugin
}

func (s service) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	config := s.plugin.current()
	return &api.DevicePluginOptions{
		GetPreferredAllocationAvailable: config.Prefers,
		PreStartRequired:                config.PreStart,
	}, nil
}

func (s service) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	for {
		updated := s.plugin.updated.Next()
		if err := stream.Send(&api.ListAndWatchResponse{Devices: s.plugin.current().Devices}); err != nil {
			return err
		}
		select {
		case <-updated:
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (s service) GetPreferredAllocation(
	ctx context.Context,
	request *api.PreferredAllocationRequest,
) (*api.PreferredAllocationResponse, error) {
	config := s.plugin.current()
	if config.Behavior.Prefer == nil {
		return &api.PreferredAllocationResponse{}, nil
	}
	ids, err := config.Behavior.Prefer(ctx, request.GetContainerRequests()[0])
	return &api.PreferredAllocationResponse{
		ContainerResponses: []*api.ContainerPreferredAllocationResponse{{DeviceIDs: ids}},
	}, err
}

func (s service) Allocate(ctx context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	ids := request.GetContainerRequests()[0].GetDevicesIds()
	if config := s.plugin.current(); config.Behavior.Allocate != nil {
		return config.Behavior.Allocate(ctx, ids)
	}
	return AllocateReply(ids), nil
}

func (s service) PreStartContainer(
	ctx context.Context,
	request *api.PreStartContainerRequest,
) (*api.PreStartContainerResponse, error) {
	if config := s.plugin.current(); config.Behavior.PreStart != nil {
		return &api.PreStartContainerResponse{}, config.Behavior.PreStart(ctx, request.GetDevicesIds())
	}
	return &api.PreStartContainerResponse{}, nil
}

func (s service) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	config := s.plugin.current()
	if config.Info != nil {
		return config.Info, nil
	}
	return &registration.PluginInfo{
		Type:              registration.DevicePlugin,
		Name:              config.Resource,
		SupportedVersions: []string{api.Version},
	}, nil
}

func (s service) NotifyRegistrationStatus(
	_ context.Context,
	verdict *registration.RegistrationStatus,
) (*registration.RegistrationStatusResponse, error) {
	select {
	case s.plugin.verdicts <- verdict:
	default:
	}
	return &registration.RegistrationStatusResponse{}, nil
}
