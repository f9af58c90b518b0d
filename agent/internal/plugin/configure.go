package plugin

import (
	"context"
	"fmt"

	"k8s.io/kubelet/config/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/pool"
	"github.com/berth/berth/planner"
)

// configure gives a node its policies, and has it refuse the classes that the agent cannot serve.
func (c Config) configure(ctx context.Context, node *berth.Config) error {
	if !c.HasOwnPolicies {
		return pool.Follow(ctx, node, pool.Source{Own: c.defaultPolicies, File: c.PoolFile, Check: checkClasses})
	}
	if reload := node.ReloadPolicies; reload != nil {
		node.ReloadPolicies = func(ctx context.Context, now planner.Config) (planner.Config, error) {
			next, err := reload(ctx, now)
			if err != nil {
				return now, err
			}
			return next, checkClasses(next)
		}
	}
	return checkClasses(node.ForPlanner())
}

func (c Config) defaultPolicies() *v1beta1.KubeletConfiguration {
	settings, _ := c.KubeletSettings() // the report has the error
	return settings.Policies()
}

func checkClasses(policies planner.Config) error {
	for _, c := range policies.Classes.Classes {
		if c.DevicePairing == class.Required {
			const cause = "the kubelet chooses the devices beside the agent, so that needs berth-kubelet"
			return fmt.Errorf("%w: class %q: devicePairing: %q: %s", berth.ErrInvalidConfig, c.Name, c.DevicePairing, cause)
		}
	}
	return nil
}
