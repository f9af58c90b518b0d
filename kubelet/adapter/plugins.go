package adapter

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
	"k8s.io/kubernetes/pkg/kubelet/pluginmanager/cache"

	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/devicemanager/plugin"
)

// registerTimeout is the kubelet's for dialling a plugin.
const registerTimeout = 10 * time.Second

// GetPluginRegistrationHandlers passes what the kubelet's watcher finds on to Berth.
func (m *Manager) GetPluginRegistrationHandlers() map[string]cache.PluginHandler {
	return map[string]cache.PluginHandler{registration.DevicePlugin: devicePlugins{m}, registration.DRAPlugin: draDrivers{m}}
}

type devicePlugins struct{ *Manager }

func (devicePlugins) ValidatePlugin(_ context.Context, name, socket string, versions []string) error {
	return plugin.Endpoint{Resource: v1.ResourceName(name), Socket: socket, Versions: versions}.Validate()
}

func (d devicePlugins) RegisterPlugin(ctx context.Context, name, socket string, versions []string, _ *time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	return d.node.RegisterDevicePlugin(ctx, plugin.Endpoint{Resource: v1.ResourceName(name), Socket: socket, Versions: versions})
}

func (d devicePlugins) DeRegisterPlugin(_ context.Context, name, socket string) {
	d.node.DeregisterDevicePlugin(v1.ResourceName(name), socket)
}

type draDrivers struct{ *Manager }

func (draDrivers) ValidatePlugin(_ context.Context, name, socket string, services []string) error {
	return dra.Endpoint{Driver: name, Socket: socket, Services: services}.Validate()
}

func (d draDrivers) RegisterPlugin(ctx context.Context, name, socket string, services []string, _ *time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, registerTimeout)
	defer cancel()
	if err := d.node.RegisterDRADriver(ctx, dra.Endpoint{Driver: name, Socket: socket, Services: services}); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.drivers.Insert(name)
	return nil
}

func (d draDrivers) DeRegisterPlugin(_ context.Context, name, socket string) {
	d.node.DeregisterDRADriver(name, socket)
}
