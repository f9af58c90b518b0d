// Command berth-kubelet is Kubernetes' kubelet with Berth in place of its CPU, memory, device,
// topology and DRA managers. It takes the kubelet's flags and configuration file.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation/field"
	genericapiserver "k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the client's metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // the build's
	zpagesfeatures "k8s.io/component-base/zpages/features"
	"k8s.io/kubernetes/cmd/kubelet/app"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubelet/cm"

	"github.com/berth/berth/kubelet/adapter"
)

func main() {
	exit(run(genericapiserver.SetupSignalContext(), os.Args[1:]))
}

func exit(err error) {
	logs.FlushLogs()
	if err == nil || errors.Is(err, pflag.ErrHelp) {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, "berth-kubelet:", err)
	os.Exit(1)
}

func run(ctx context.Context, args []string) error {
	s, err := readSettings(ctx, args)
	if err != nil {
		return err
	}
	gates := utilfeature.DefaultMutableFeatureGate
	if err := gates.SetFromMap(s.FeatureGates); err != nil {
		return fmt.Errorf("feature gates: %w", err)
	}
	logs.InitLogs()
	if err := logsapi.ValidateAndApplyAsField(&s.Logging, gates, field.NewPath("logging")); err != nil {
		return err
	}
	s.log(ctx)
	if err := options.ValidateKubeletServer(&s.KubeletServer); err != nil {
		return err
	}
	deps, err := app.UnsecuredDependencies(ctx, &s.KubeletServer, gates)
	if err != nil {
		return err
	}
	if gates.Enabled(zpagesfeatures.ComponentFlagz) {
		deps.Flagz = s.flagz()
	}
	gates.AddMetrics()

	var manager *adapter.Manager
	deps.ContainerManager = &lateManager{open: func() cm.ContainerManager {
		manager, err = newManager(ctx, s, deps)
		if err != nil {
			exit(err) // the kubelet's call has no way to fail
		}
		return manager
	}}
	err = app.Run(ctx, &s.KubeletServer, deps, gates)
	if manager != nil {
		err = errors.Join(err, manager.Close())
	}
	return err
}

// lateManager opens Berth at the kubelet's first call, where a stock kubelet has just made its own manager.
// By then app.Run has taken the lock file, learnt the cgroup driver from the runtime, published /configz,
// and made the API client, cAdvisor and the event recorder.
type lateManager struct {
	cm.ContainerManager
	open func() cm.ContainerManager
}

// GetPodCgroupRoot is that first call. It comes before any goroutine has the manager.
func (m *lateManager) GetPodCgroupRoot() string {
	if m.ContainerManager == nil {
		m.ContainerManager = m.open()
	}
	return m.ContainerManager.GetPodCgroupRoot()
}
