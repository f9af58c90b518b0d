// Command berth-scheduler is kube-scheduler with Berth's plugin, which is on in every profile that does not disable it.
// It has the same flags and configuration. docs/scheduler.md has its set-up.
package main

import (
	"os"

	"github.com/spf13/cobra"
	"k8s.io/component-base/cli"
	_ "k8s.io/component-base/logs/json/register"
	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/clientgo"
	_ "k8s.io/component-base/metrics/prometheus/version"
	configv1 "k8s.io/kube-scheduler/config/v1"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"
	"k8s.io/kubernetes/pkg/scheduler/apis/config/scheme"
	defaults "k8s.io/kubernetes/pkg/scheduler/apis/config/v1"

	"github.com/berth/berth/scheduler"
	"github.com/berth/berth/scheduler/internal/stock"
)

func main() {
	factory := &scheduler.Factory{DynamicResources: stock.NewDynamicResources}
	legacyregistry.RawMustRegister(factory)
	scheme.Scheme.AddTypeDefaultingFunc(&configv1.KubeSchedulerConfiguration{}, setDefaults)
	command := app.NewSchedulerCommand(app.WithPlugin(scheduler.Name, factory.New))
	command.Use = "berth-scheduler"
	applyGates := command.PersistentPreRunE
	command.PersistentPreRunE = func(command *cobra.Command, args []string) error {
		if err := emulateAPIServer(command.Context(), command.Flags()); err != nil {
			return err
		}
		return applyGates(command, args)
	}
	os.Exit(cli.Run(command))
}

// setDefaults takes the place of the scheduler's own, which come first.
func setDefaults(object any) {
	given, ok := object.(*configv1.KubeSchedulerConfiguration)
	if !ok {
		return
	}
	defaults.SetObjectDefaults_KubeSchedulerConfiguration(given)
	for i := range given.Profiles {
		scheduler.Enable(&given.Profiles[i])
	}
}
