package plugin

import (
	"context"
	"errors"

	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/pool"
)

// configure gives a node its policies, and has it refuse the classes that the agent cannot serve.
func (p *Plugin) configure(ctx context.Context, node *berth.Config) error {
	node.CheckClass = p.checkClass
	if p.config.HasOwnPolicies {
		return nil
	}
	return pool.Follow(ctx, node, pool.Source{Own: p.config.defaultPolicies, File: p.config.PoolFile})
}

func (c Config) defaultPolicies() *v1beta1.KubeletConfiguration {
	settings, _ := c.KubeletSettings() // the report has the error
	return settings.Policies()
}

func (p *Plugin) checkClass(c class.Class) error {
	if c.DevicePairing == class.Required {
		return errors.New(`devicePairing: "required": the kubelet chooses the devices beside the agent, so that needs berth-kubelet`)
	}
	return p.isolation.CheckClass(c)
}
