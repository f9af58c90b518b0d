package main

// kube-scheduler watches every API that its own version serves, and waits for ever for one that the server lacks.
// So berth-scheduler takes on the version of an older API server, as --emulated-version does.

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/wait"
	apimachineryversion "k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/util/compatibility"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/component-base/featuregate"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/cmd/kube-scheduler/app/options"

	"github.com/berth/berth/scheduler/internal/stock"
)

const retryInterval = 2 * time.Second

// emulateAPIServer sets --emulated-version, unless the operator has set it or the scheduler is not going to run.
func emulateAPIServer(ctx context.Context, flags *pflag.FlagSet) error {
	if slices.ContainsFunc([]string{"emulated-version", "version", "write-config-to"}, flags.Changed) {
		return nil
	}
	config, err := connectionOf(flags)
	if err != nil {
		return err
	}
	server, err := awaitVersion(ctx, config)
	if err != nil {
		return fmt.Errorf("the API server's version: %w", err)
	}
	if server.LessThan(stock.OldestServer) {
		return fmt.Errorf("berth-scheduler needs Kubernetes %s or later, and the API server is %s", stock.OldestServer, server)
	}
	own := compatibility.DefaultBuildEffectiveVersion().EmulationVersion()
	if server.AtLeast(own) {
		return nil
	}
	emulated := server
	// A gate cannot be set, even to false, under a version from before its time.
	for _, first := range firstVersionsOfGates(flags) {
		if first.GreaterThan(emulated) && first.LessThan(own) {
			emulated = first
		}
	}
	klog.InfoS("Emulating an earlier scheduler", "apiServer", server.String(), "emulatedVersion", emulated.String())
	return flags.Set("emulated-version", emulated.String())
}

// connectionOf finds the API server where the scheduler will: a configuration file overrides --kubeconfig.
func connectionOf(flags *pflag.FlagSet) (*rest.Config, error) {
	kubeconfig := flags.Lookup("kubeconfig").Value.String()
	if file := flags.Lookup("config").Value.String(); file != "" {
		config, err := options.LoadConfigFromFile(klog.Background(), file)
		if err != nil {
			return nil, err
		}
		kubeconfig = config.ClientConnection.Kubeconfig
	}
	return clientcmd.BuildConfigFromFlags(flags.Lookup("master").Value.String(), kubeconfig)
}

// awaitVersion asks until the server answers, since a control plane's programs start in any order.
func awaitVersion(ctx context.Context, config *rest.Config) (*version.Version, error) {
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return nil, err
	}
	var info *apimachineryversion.Info
	err = wait.PollUntilContextCancel(ctx, retryInterval, true, func(context.Context) (bool, error) {
		info, err = client.ServerVersion()
		if err != nil {
			klog.ErrorS(err, "Waiting for the API server's version")
		}
		return err == nil, nil
	})
	if err != nil {
		return nil, err
	}
	return stock.VersionOf(info)
}

// firstVersionsOfGates returns the version that introduced each gate in --feature-gates.
func firstVersionsOfGates(flags *pflag.FlagSet) []*version.Version {
	known := utilfeature.DefaultMutableFeatureGate.GetAllVersioned()
	isSeparator := func(r rune) bool { return strings.ContainsRune(",:= ", r) }
	var versions []*version.Version
	for word := range strings.FieldsFuncSeq(flags.Lookup("feature-gates").Value.String(), isSeparator) {
		if stages := known[featuregate.Feature(word)]; len(stages) > 0 {
			versions = append(versions, stages[0].Version)
		}
	}
	return versions
}
