// Command kubectl-berth is a kubectl plugin that shows where a cluster has room, why a pod is Pending, and how many
// nodes a workload needs. It only reads. docs/planning.md and docs/incidents.md have examples.
package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth" // as in kubectl
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/version"
	"github.com/berth/berth/scheduler/internal/simulate"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// noViews is said of a cluster in which no node publishes one.
const noViews = "no node publishes a view of its NUMA nodes. Install Berth's chart with --set scheduler.enabled=true, " +
	"or plan without a cluster: kubectl berth plan --machine"

func main() {
	klog.SetLogger(klog.Logger{})
	os.Exit(run(command.Interruptible(os.Exit), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:         "kubectl-berth",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl berth"},
		Short:       "Room, Pending pods and plans, down to the NUMA node",
		Version:     version.String(),
	}
	kube := kubeFlags{genericclioptions.NewConfigFlags(true)}
	kube.CacheDir = nil // nothing is cached
	kube.AddFlags(root.PersistentFlags())
	root.AddCommand(topCommand(kube), explainCommand(kube), planCommand(kube))
	width, _ := command.TerminalWidth(stdout)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", fmt.Sprintf(".FlagUsagesWrapped %d ", width)))
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	return command.Run(ctx, root)
}

// kubeFlags are kubectl's own.
type kubeFlags struct{ *genericclioptions.ConfigFlags }

func (k kubeFlags) client() (*snapshot.Client, error) {
	config, err := k.ToRESTConfig()
	if err != nil {
		return nil, command.BadInput(fmt.Errorf("the kubeconfig: %w", err))
	}
	config.WarningHandler = rest.NoWarnings{}
	return snapshot.NewClient(config)
}

func (k kubeFlags) namespace() (string, error) {
	namespace, _, err := k.ToRawKubeConfigLoader().Namespace()
	if err != nil {
		return "", command.BadInput(fmt.Errorf("the kubeconfig: %w", err))
	}
	return namespace, nil
}

// readForScheduling also has the process behave as the cluster's version of Kubernetes.
func readForScheduling(cmd *cobra.Command, client *snapshot.Client, query snapshot.Query) (*snapshot.Cluster, error) {
	server, err := client.Version()
	if err != nil {
		return nil, err
	}
	notices, err := simulate.Emulate(server)
	if err != nil {
		return nil, err
	}
	query.Scheduling = true
	cluster, err := read(cmd, client, query)
	if err != nil {
		return nil, err
	}
	if !cluster.HasViews() {
		notices = append(notices, noViews)
	}
	command.Warn(cmd, notices...)
	return cluster, nil
}

func read(cmd *cobra.Command, client *snapshot.Client, query snapshot.Query) (*snapshot.Cluster, error) {
	p := startProgress(cmd.ErrOrStderr())
	defer p.stop()
	p.say("reading the cluster")
	return client.Read(cmd.Context(), query)
}
