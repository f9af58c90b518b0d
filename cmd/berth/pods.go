package main

import (
	"github.com/spf13/cobra"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cmd/berth/internal/live"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/podresources"
)

func podsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pods", Short: "List the assignments behind a podresources socket", Args: cobra.NoArgs}
	socket := socketFlags(cmd)
	output := command.OutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		reply, err := ask(cmd.Context(), socket, (*podresources.Client).List, &api.ListPodResourcesRequest{})
		if err != nil {
			return live.Explain("list the pods", socket.path, err)
		}
		return output.ShowMessage(reply, func() string {
			// A kubelet has no state.
			state, _ := ask(cmd.Context(), socket, (*podresources.Client).GetState, &berthv1.GetStateRequest{})
			return render.Pods(reply.GetPodResources(), state)
		})
	}
	return cmd
}
