package main

import (
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"
	v1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cmd/berth/internal/manifests"
	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
)

// planTarget is the node to plan for.
type planTarget struct {
	socket  *socket
	capture string
	files   *nodeFiles
}

func planCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plan -f PATH...",
		Short: "Place manifests on a machine, and show each container's place or its refusal",
		Long: `Place pods, in order, on an empty machine, or with --socket or --capture beside a node's pods.
A path is a YAML or JSON file, a folder, or - for standard input. Deployments, StatefulSets, DaemonSets, Jobs and
CronJobs count with their replicas; other kinds are skipped.
It exits 1 if any pod is refused, and 2 if a file is malformed.`,
	}
	paths := cmd.Flags().StringArrayP("filename", "f", nil, "the manifests; further paths may follow")
	count := cmd.Flags().Bool("count", false, "say how many copies of each pod fit, each by itself")
	target := &planTarget{socket: socketFlags(cmd)}
	cmd.Flag("socket").Usage = "the socket of a Berth node to ask"
	cmd.Flags().StringVar(&target.capture, "capture", "", captureUsage)
	target.files = nodeFlags(cmd, "socket", "capture")
	output := outputFlag(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("filename"))
	cmd.MarkFlagsMutuallyExclusive("socket", "capture")
	cmd.RunE = func(cmd *cobra.Command, more []string) error {
		pods, notices, err := manifests.Read(append(*paths, more...), cmd.InOrStdin())
		if err != nil {
			return badInput{fmt.Errorf("cannot read %w", err)}
		}
		warn(cmd, notices)
		if *count {
			return target.count(cmd, output, pods)
		}
		reply, view, err := target.fit(cmd, pods)
		if err != nil {
			return err
		}
		plan, err := render.NewPlan(pods, reply)
		if err != nil {
			return err
		}
		warn(cmd, planNotes(pods, reply, view))
		err = show(output, plan, func() string { return plan.Text(output.newPicture()) })
		if refused := plan.Refused(); err == nil && refused > 0 {
			return fmt.Errorf("%d of %d pods are refused", refused, len(plan.Pods))
		}
		return err
	}
	return cmd
}

func (t *planTarget) view(cmd *cobra.Command) (*planner.View, error) {
	switch {
	case t.socket.path != "":
		return t.socket.view(cmd.Context())
	case t.capture != "":
		return loadCapture(t.capture)
	default:
		return t.files.view(cmd)
	}
}

// fit leaves the planning to a live node, which may be of another release, and then returns no view.
func (t *planTarget) fit(cmd *cobra.Command, pods []*v1.Pod) (*berthv1.FitResponse, *planner.View, error) {
	request, err := fitRequest(pods)
	if err != nil {
		return nil, nil, err
	}
	if t.socket.path != "" {
		reply, err := ask(cmd.Context(), t.socket, (*podresources.Client).Fit, request)
		return reply, nil, t.socket.explain(err)
	}
	view, err := t.view(cmd)
	if err != nil {
		return nil, nil, err
	}
	reply, err := podresources.Fit(cmd.Context(), stillNode{view}, request)
	return reply, view, err
}

func fitRequest(pods []*v1.Pod) (*berthv1.FitRequest, error) {
	request := &berthv1.FitRequest{}
	for _, pod := range pods {
		text, err := json.Marshal(pod)
		if err != nil {
			return nil, err
		}
		request.Pods = append(request.Pods, string(text))
	}
	return request, nil
}

// stillNode is a view as a node that never changes.
type stillNode struct{ view *planner.View }

func (n stillNode) View() *planner.View { return n.view }

func (n stillNode) Snapshot() *ledger.Snapshot { return n.view.Snapshot() }

func (stillNode) Changed() <-chan struct{} { return nil }
