package plugin

import (
	"context"
	"fmt"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
)

// guardClasses has a node refuse the classes that the agent cannot serve: now, and whenever it reloads them.
func guardClasses(config *berth.Config) error {
	if reload := config.ReloadClasses; reload != nil {
		config.ReloadClasses = func(ctx context.Context) (class.Config, error) {
			classes, err := reload(ctx)
			if err != nil {
				return class.Config{}, err
			}
			return classes, checkClasses(classes)
		}
	}
	return checkClasses(config.Classes)
}

func checkClasses(classes class.Config) error {
	for _, c := range classes.Classes {
		if c.DevicePairing == class.Required {
			const cause = "the kubelet chooses the devices beside the agent, so that needs berth-kubelet"
			return fmt.Errorf(
				"%w: class %q: devicePairing: %q: %s", berth.ErrInvalidConfig, c.Name, c.DevicePairing, cause,
			)
		}
	}
	return nil
}
