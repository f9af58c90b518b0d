package plugin

import (
	"context"
	"io/fs"
	"reflect"

	"github.com/berth/berth/topology"
)

// followHotplug reconfigures the node once CPUs have gone offline or come online.
func (p *Plugin) followHotplug(ctx context.Context) error {
	if p.config.Sysfs == nil {
		return nil
	}
	online, err := fs.ReadFile(p.config.Sysfs, "sys/devices/system/cpu/online")
	if err != nil || string(online) == p.onlineCPUs {
		return err
	}
	config := p.node.Config()
	before := config.Machine
	config.Machine, err = topology.Discover(p.config.Sysfs)
	if err == nil && !config.Machine.CPUs.Equals(before.CPUs) {
		_, err = p.node.Reconfigure(ctx, config)
	}
	if err == nil {
		p.onlineCPUs = string(online)
	}
	return err
}

// followKubelet reconfigures a node without policies of its own once the kubelet's settings have changed.
func (p *Plugin) followKubelet(ctx context.Context) error {
	settings, _ := p.config.KubeletSettings() // the report has the error
	if p.config.HasOwnPolicies || reflect.DeepEqual(settings, p.followed) {
		return nil
	}
	config := p.node.Config()
	settings.Apply(&config)
	if _, err := p.node.Reconfigure(ctx, config); err != nil {
		return err
	}
	p.followed = settings
	p.logger.Info("Following the kubelet's new settings", "settings", settings)
	return nil
}
