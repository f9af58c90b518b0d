package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/scheduler/internal/clusterplan"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// maxPods is the most that a plan takes.
const maxPods = 100_000

type planOptions struct {
	kube       kubeFlags
	paths      []string
	files      nodefiles.Files
	nodeLabels map[string]string
	like       string
	whatIfs    whatIfs
	listsPods  bool
}

func planCommand(kube kubeFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f PATH...",
		Short: "Say whether workloads fit the cluster, and how many nodes they need",
		Long: `Run Kubernetes' scheduler, with Berth's plugin, on a snapshot of the cluster.
Nothing in the cluster changes. A path is a file, a folder, or - for standard
input.

It exits 1 if any pod finds no node, 2 if a file is malformed, and 3 if all pods
are placed but something was not judged.`,
		Example: `  # Does it fit beside the cluster's pods?
  kubectl berth plan -f app.yaml
  # How many more nodes like gpu-7 does it need?
  kubectl berth plan -f app.yaml --like gpu-7
  # How many nodes of a kind that you do not have yet? It needs no cluster.
  kubectl berth plan -f app.yaml --machine gpu-node.yaml`,
	}
	o := &planOptions{kube: kube}
	flags := cmd.Flags()
	flags.StringArrayVarP(&o.paths, "filename", "f", nil, "the manifests; further paths may follow")
	flags.StringVar(&o.like, "like", "", "add copies of this `node` where the cluster has no room")
	flags.StringVar(&o.files.Machine, "machine", "", "plan on new nodes alone: "+nodefiles.MachineUsage)
	flags.StringVar(&o.files.Config, "config", "", "with --machine, "+nodefiles.ConfigUsage)
	flags.StringVar(&o.files.DropIns, "config-dir", "", "with --machine, "+nodefiles.DropInsUsage)
	flags.StringVar(&o.files.Classes, "berth-config", "", "with --machine, "+nodefiles.ClassesUsage)
	flags.StringToStringVar(&o.nodeLabels, "node-labels", nil, "with --machine, the new nodes' `labels`, as in a=1,b=2")
	flags.BoolVar(&o.listsPods, "pods", false, "list each pod's node and place")
	o.whatIfs.addFlags(flags)
	output := command.OutputFlag(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	cmd.MarkFlagsMutuallyExclusive("like", "machine")
	cmd.RunE = func(cmd *cobra.Command, more []string) error {
		o.paths = append(o.paths, more...)
		report, err := o.run(cmd)
		if err != nil {
			return err
		}
		if err := command.Show(output, report, func() string { return report.text(&page{width: output.Width()}, o) }); err != nil {
			return err
		}
		return command.PlanStatus(report.Pods-report.Placed, report.Pods, report.NotJudged)
	}
	return cmd
}

func (o *planOptions) run(cmd *cobra.Command) (*planReport, error) {
	request, err := o.request(cmd)
	if err != nil {
		return nil, err
	}
	variants, err := o.whatIfs.variantsOf(cmd, request)
	if err != nil {
		return nil, err
	}
	report := &planReport{}
	if request.Cluster == nil {
		report.machine = request.NewNode.View
	}
	if report.Result, err = plan(cmd, request); err != nil {
		return nil, err
	}
	command.Warn(cmd, report.Notices...)
	for _, v := range variants {
		result, err := plan(cmd, v.request)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.name, err)
		}
		isOld := func(notice string) bool { return slices.Contains(report.Notices, notice) }
		for _, notice := range slices.DeleteFunc(result.Notices, isOld) {
			command.Warn(cmd, v.name+": "+notice)
		}
		report.Variants = append(report.Variants, variantReport{v.name, result})
	}
	return report, nil
}

func plan(cmd *cobra.Command, request clusterplan.Request) (*clusterplan.Result, error) {
	p := startProgress(cmd.ErrOrStderr())
	defer p.stop()
	p.say("starting a scheduler")
	request.Progress = func(pass, placed, pods int) { p.say(fmt.Sprintf("pass %d: %d of %d pods placed", pass, placed, pods)) }
	return clusterplan.Plan(cmd.Context(), request)
}

func (o *planOptions) request(cmd *cobra.Command) (r clusterplan.Request, err error) {
	hasMachine := o.files.Machine != ""
	if !hasMachine && (o.files != nodefiles.Files{} || o.nodeLabels != nil) {
		return r, command.BadInput(errors.New("--config, --config-dir, --berth-config and --node-labels need --machine; " +
			"for the cluster's nodes, see --with-config and --with-berth-config"))
	}
	namespace := cmp.Or(*o.kube.Namespace, v1.NamespaceDefault)
	if !hasMachine {
		if namespace, err = o.kube.namespace(); err != nil {
			return r, err
		}
	}
	r.Input, err = manifests.Read(manifests.Query{Paths: o.paths, Stdin: cmd.InOrStdin(), Namespace: namespace, MaxPods: maxPods})
	if err != nil {
		return r, command.BadInput(fmt.Errorf("cannot read %w", err))
	}
	var objects manifests.Objects
	if hasMachine {
		err = o.describeNodes(cmd, &r)
	} else if err = o.readCluster(cmd, &r); err == nil {
		objects = r.Cluster.Objects
	}
	if err != nil {
		return r, err
	}
	if err := r.Input.Admit(objects); err != nil {
		return r, command.BadInput(fmt.Errorf("cannot read %w", err))
	}
	command.Warn(cmd, r.Input.Notices...)
	return r, nil
}

func (o *planOptions) describeNodes(cmd *cobra.Command, r *clusterplan.Request) error {
	described, err := o.files.Load()
	if err != nil {
		return err
	}
	command.Warn(cmd, described.Notices...)
	r.NewNode = clusterplan.Described(described, o.nodeLabels, r.Input.Slices)
	return nil
}

func (o *planOptions) readCluster(cmd *cobra.Command, r *clusterplan.Request) error {
	client, err := o.kube.client()
	if err != nil {
		return err
	}
	query := snapshot.Query{Admission: true}
	for _, w := range r.Input.Workloads {
		query.Storage = query.Storage || hasVolumeClaims(w.Pod)
		query.Networks = query.Networks || w.HasNetworks()
	}
	if r.Cluster, err = readForScheduling(cmd, client, query); err != nil || o.like == "" {
		return err
	}
	node := r.Cluster.Node(o.like)
	if node == nil {
		return command.BadInput(fmt.Errorf("--like: there is no node %q", o.like))
	}
	r.NewNode, err = clusterplan.Emptied(node)
	return err
}
