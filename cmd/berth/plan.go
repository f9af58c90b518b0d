package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/internal/cli/nodeplan"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
)

// planTarget is the node to plan for.
type planTarget struct {
	socket  *socket
	capture string
	files   *nodefiles.Files
}

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f PATH...",
		Short: "Place manifests on one machine, and show each container's place or its refusal",
		Long: `Place pods, in order, on an empty machine, or with --socket or --capture beside
a node's pods. A path is a YAML or JSON file, a folder, or - for standard input.
Workloads count with their replicas. For a cluster, use "kubectl berth plan".

It exits 1 if any pod is refused, 2 if a file is malformed, and 3 if no pod is
refused but something was not judged.`,
	}
	paths := cmd.Flags().StringArrayP("filename", "f", nil, "the manifests; further paths may follow")
	count := cmd.Flags().Bool("count", false, "say how many copies of each pod fit, each by itself")
	target := &planTarget{socket: socketFlags(cmd)}
	cmd.Flag("socket").Usage = "the socket of a Berth node to ask"
	cmd.Flags().StringVar(&target.capture, "capture", "", captureUsage)
	target.files = nodeFlags(cmd, "socket", "capture")
	output := command.OutputFlag(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	cmd.MarkFlagsMutuallyExclusive("socket", "capture")
	cmd.RunE = func(cmd *cobra.Command, more []string) error {
		input, err := readManifests(cmd, append(*paths, more...))
		if err != nil {
			return command.BadInput(fmt.Errorf("cannot read %w", err))
		}
		node, err := target.node(cmd)
		if err != nil {
			return err
		}
		if *count {
			return showCounts(cmd, output, node, input)
		}
		return showPlan(cmd, output, node, input)
	}
	return cmd
}

func readManifests(cmd *cobra.Command, paths []string) (*manifests.Input, error) {
	query := manifests.Query{Paths: paths, Stdin: cmd.InOrStdin(), Namespace: v1.NamespaceDefault, MaxPods: ledger.MaxPods}
	input, err := manifests.Read(query)
	if err == nil {
		err = input.Admit(manifests.Objects{})
	}
	if err == nil {
		command.Warn(cmd, input.Notices...)
	}
	return input, err
}

func (t *planTarget) node(cmd *cobra.Command) (*nodeplan.Node, error) {
	if t.socket.path == "" && t.capture == "" {
		described, err := loadNode(cmd, t.files)
		if err != nil {
			return nil, err
		}
		return nodeplan.Empty(described.View, described.Allocatable), nil
	}
	view, err := t.runningView(cmd)
	if err != nil {
		return nil, err
	}
	return nodeplan.Running(view), nil
}

func (t *planTarget) runningView(cmd *cobra.Command) (*planner.View, error) {
	if t.capture != "" {
		return loadCapture(t.capture)
	}
	// An observer that does not know its kubelet's policies still serves a view, but refuses every Fit.
	if _, err := ask(cmd.Context(), t.socket, (*podresources.Client).Fit, &berthv1.FitRequest{}); err != nil {
		return nil, t.socket.explain(err)
	}
	return t.socket.view(cmd.Context())
}

func showPlan(cmd *cobra.Command, output *command.Output, node *nodeplan.Node, input *manifests.Input) error {
	plan, err := node.Plan(cmd.Context(), input.Workloads)
	if err != nil {
		return err
	}
	command.Warn(cmd, node.Notices()...)
	plan.NotJudged = slices.Concat(input.NotJudged, plan.NotJudged)
	if err := command.Show(output, plan, func() string { return plan.Text(output.NewPicture(), output.Width()) }); err != nil {
		return err
	}
	return command.PlanStatus(plan.Refused(), len(plan.Pods), plan.NotJudged)
}

// showCounts does not fail if no copy fits, since that is an answer too.
func showCounts(cmd *cobra.Command, output *command.Output, node *nodeplan.Node, input *manifests.Input) error {
	counts, err := node.Count(cmd.Context(), input.Workloads)
	if err != nil {
		return err
	}
	command.Warn(cmd, node.Notices()...)
	counts.NotJudged = slices.Concat(input.NotJudged, counts.NotJudged)
	if err := command.Show(output, counts, counts.Text); err != nil {
		return err
	}
	return command.PlanStatus(0, len(counts.Pods), counts.NotJudged)
}
