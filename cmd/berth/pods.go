package main

import (
	"context"

	"github.com/spf13/cobra"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cmd/berth/internal/live"
	"github.com/berth/berth/cmd/berth/internal/render"
)

func podsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pods", Short: "List the assignments behind a podresources socket", Args: cobra.NoArgs}
	socket := socketFlags(cmd)
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := socket.dial()
		if err != nil {
			return err
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), socket.timeout)
		defer cancel()
		reply, err := client.List(ctx, &api.ListPodResourcesRequest{})
		if err != nil {
			return live.Explain("list the pods", socket.path, err)
		}
		if *output == formatText {
			state, _ := client.GetState(ctx, &berthv1.GetStateRequest{}) // a kubelet has none
			return render.Pods(cmd.OutOrStdout(), reply.GetPodResources(), state)
		}
		return encoder{out: cmd.OutOrStdout(), format: *output}.message(reply)
	}
	return cmd
}
