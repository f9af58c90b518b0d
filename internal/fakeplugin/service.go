package fakeplugin

import (
	"context"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// GetDevicePluginOptions implements the DevicePlugin service.
func (p *Plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	config, _ := p.current()
	return &api.DevicePluginOptions{GetPreferredAllocationAvailable: config.Prefers, PreStartRequired: config.PreStart}, nil
}

// ListAndWatch implements the DevicePlugin service.
func (p *Plugin) ListAndWatch(_ *api.Empty, stream api.DevicePlugin_ListAndWatchServer) error {
	for {
		config, updated := p.current()
		if err := stream.Send(&api.ListAndWatchResponse{Devices: config.Devices}); err != nil {
			return err
		}
		select {
		case <-updated:
		case <-stream.Context().Done():
			return nil
		}
	}
}

// GetPreferredAllocation implements the DevicePlugin service.
func (p *Plugin) GetPreferredAllocation(ctx context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	config, _ := p.current()
	if config.Behaviour.Prefer == nil {
		return &api.PreferredAllocationResponse{}, nil
	}
	ids, err := config.Behaviour.Prefer(ctx, request.GetContainerRequests()[0])
	return &api.PreferredAllocationResponse{ContainerResponses: []*api.ContainerPreferredAllocationResponse{{DeviceIDs: ids}}}, err
}

// Allocate implements the DevicePlugin service.
func (p *Plugin) Allocate(ctx context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	ids := request.GetContainerRequests()[0].GetDevicesIds()
	if config, _ := p.current(); config.Behaviour.Allocate != nil {
		return config.Behaviour.Allocate(ctx, ids)
	}
	return Reply(ids), nil
}

// PreStartContainer implements the DevicePlugin service.
func (p *Plugin) PreStartContainer(ctx context.Context, request *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	if config, _ := p.current(); config.Behaviour.PreStart != nil {
		return &api.PreStartContainerResponse{}, config.Behaviour.PreStart(ctx, request.GetDevicesIds())
	}
	return &api.PreStartContainerResponse{}, nil
}

// GetInfo implements the plugin watcher's Registration service.
func (p *Plugin) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	config, _ := p.current()
	if config.Info != nil {
		return config.Info, nil
	}
	return &registration.PluginInfo{Type: registration.DevicePlugin, Name: config.Resource, SupportedVersions: []string{api.Version}}, nil
}

// NotifyRegistrationStatus implements the plugin watcher's Registration service.
func (p *Plugin) NotifyRegistrationStatus(_ context.Context, verdict *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	select {
	case p.Verdicts <- verdict:
	default:
	}
	return &registration.RegistrationStatusResponse{}, nil
}
