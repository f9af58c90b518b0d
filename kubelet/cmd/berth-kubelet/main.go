// Command berth-kubelet is Kubernetes' kubelet with Berth in place of its CPU, memory, device,
// topology and DRA managers. It takes the kubelet's flags and configuration file.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/pflag"
	genericapiserver "k8s.io/apiserver/pkg/server"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	clientset "k8s.io/client-go/kubernetes"
	"k8s.io/component-base/logs"
	logsapi "k8s.io/component-base/logs/api/v1"
	_ "k8s.io/component-base/logs/json/register"          // --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // the client's metrics
	_ "k8s.io/component-base/metrics/prometheus/version"  // the build's
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kubelet/app"
	"k8s.io/kubernetes/cmd/kubelet/app/options"
	"k8s.io/kubernetes/pkg/kubelet/watchdog"

	"github.com/berth/berth/kubelet/adapter"
)

func main() {
	err := run(genericapiserver.SetupSignalContext(), os.Args[1:])
	logs.FlushLogs()
	if err != nil && !errors.Is(err, pflag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "berth-kubelet:", err)
		os.Exit(1)
	}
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
	if err := errors.Join(logsapi.ValidateAndApply(&s.Logging, gates), options.ValidateKubeletServer(&s.KubeletServer)); err != nil {
		return err
	}
	deps, err := app.UnsecuredDependencies(ctx, &s.KubeletServer, gates)
	if err != nil {
		return err
	}
	deps.Flagz = s.flagz
	if deps.HealthChecker, err = watchdog.NewHealthChecker(klog.FromContext(ctx)); err != nil {
		return err
	}

	// app.Run does what follows only for a container manager of its own.
	node, err := nodeConfig(ctx, &s.KubeletServer)
	if err != nil {
		return err
	}
	if deps.CAdvisorInterface, err = newCAdvisor(ctx, &s.KubeletServer); err != nil {
		return err
	}
	manager, err := adapter.New(ctx, adapter.Options{
		NodeConfig: node, Mounter: deps.Mounter, CAdvisor: deps.CAdvisorInterface, FailSwapOn: s.FailSwapOn,
		Recorder: lateRecorder{deps}, Client: func() clientset.Interface { return deps.KubeClient },
		StateDir: s.stateDir, Socket: s.socket, AlignClaims: s.alignClaims,
	})
	if err != nil {
		return err
	}
	deps.ContainerManager = manager
	return errors.Join(app.Run(ctx, &s.KubeletServer, deps, gates), manager.Close())
}
