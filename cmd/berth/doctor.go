package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cmd/berth/internal/doctor"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
)

// lookAgainIn is how often a fault is looked at again while it may be passing.
const lookAgainIn = 500 * time.Millisecond

// A patient is the node to examine.
type patient struct {
	socket              *socket
	root, kubeletSocket string
}

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Compare the ledger with the containers' cgroups, and check the set-up",
		Long: `Compare each running container's cpuset, memory nodes, CFS quota and huge page limits with the ledger,
and check the runtime, the kubelet's policies, the reserved CPUs and offline siblings. Beside the observer,
also list the pods that the kubelet has placed badly, or has refused needlessly, and say whether the agent can run there.
For each pinned container, say what else can run on its CPUs, and what would stop that.
It only reads. It exits 1 on a fault, and 0 if there are only warnings.`,
		Args: cobra.NoArgs,
	}
	p := patient{socket: socketFlags(cmd)}
	cmd.Flags().StringVar(&p.root, "root", "/", "the folder that holds the node's sys/ and proc/")
	cmd.Flags().StringVar(&p.kubeletSocket, "kubelet-socket", usualSockets[2], "the kubelet's own podresources socket")
	patience := cmd.Flags().Duration(
		"patience", 12*time.Second, "how long a fault must last; a kubelet moves containers every 10 s",
	)
	output := command.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		diagnosis, err := p.diagnose(cmd.Context(), *patience)
		if err != nil {
			return err
		}
		err = command.Show(output, diagnosis, diagnosis.Text)
		if err == nil && slices.ContainsFunc(diagnosis.Findings, doctor.Finding.IsFault) {
			return errors.New("the node has a fault")
		}
		return err
	}
	return cmd
}

// diagnose keeps only the faults that each look has found, since containers move while it looks.
func (p patient) diagnose(ctx context.Context, patience time.Duration) (doctor.Diagnosis, error) {
	deadline := time.Now().Add(patience)
	d, err := p.look(ctx)
	for err == nil && slices.ContainsFunc(d.Findings, doctor.Finding.IsFault) && time.Now().Before(deadline) {
		select {
		case <-ctx.Done():
			return d, ctx.Err()
		case <-time.After(lookAgainIn):
		}
		earlier := d.Findings
		d, err = p.look(ctx)
		d.Findings = slices.DeleteFunc(d.Findings, func(f doctor.Finding) bool {
			isSame := func(other doctor.Finding) bool { return other.Kind == f.Kind && other.Subject == f.Subject }
			return f.IsFault() && !slices.ContainsFunc(earlier, isSame)
		})
	}
	return d, err
}

func (p patient) look(ctx context.Context) (doctor.Diagnosis, error) {
	ctx, cancel := context.WithTimeout(ctx, p.socket.timeout)
	defer cancel()
	node := doctor.Node{Root: os.DirFS(p.root), KubeletPins: p.kubeletPins(ctx)}
	switch err := p.ask(ctx, &node); {
	case status.Code(err) == codes.Unavailable:
		return doctor.Unreachable(p.socket.explain(err), node.KubeletPins && p.socket.path == usualSockets[0]), nil
	case err != nil:
		return doctor.Diagnosis{}, p.socket.explain(err)
	default:
		return doctor.Examine(node), nil
	}
}

func (p patient) ask(ctx context.Context, node *doctor.Node) (err error) {
	node.Report, err = ask(ctx, p.socket, (*podresources.Client).GetReport, &berthv1.GetReportRequest{})
	if err != nil {
		return err
	}
	reply, err := ask(ctx, p.socket, (*podresources.Client).GetView, &berthv1.GetViewRequest{})
	if err != nil {
		return err
	}
	if node.View, err = planner.Decode(reply.GetView()); err != nil {
		return fmt.Errorf("read the node's view: %w", err)
	}
	return nil
}

// kubeletPins goes by what the kubelet calls allocatable. One that does not answer pins nothing.
func (p patient) kubeletPins(ctx context.Context) bool {
	if p.kubeletSocket == "" {
		return false
	}
	kubelet := &socket{path: p.kubeletSocket, timeout: p.socket.timeout / 2}
	reply, _ := ask(ctx, kubelet, (*podresources.Client).GetAllocatableResources, &api.AllocatableResourcesRequest{})
	return len(reply.GetCpuIds())+len(reply.GetMemory()) > 0
}
