package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/podresources"
)

func podsCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "pods --socket PATH", Short: "List the assignments behind a podresources socket", Args: cobra.NoArgs}
	socket := cmd.Flags().String("socket", "", "the socket of a Berth node or a kubelet")
	timeout := cmd.Flags().Duration("timeout", 10*time.Second, "how long to wait for the answer")
	output := formatFlag(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("socket"))
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := podresources.Dial(*socket)
		if err != nil {
			return err
		}
		defer client.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), *timeout)
		defer cancel()
		reply, err := client.List(ctx, &api.ListPodResourcesRequest{})
		if err != nil {
			return fmt.Errorf("list the pods at %s: %s", *socket, status.Convert(err).Message())
		}
		if *output == formatText {
			return render.Pods(cmd.OutOrStdout(), reply.GetPodResources())
		}
		text, err := protojson.MarshalOptions{Multiline: true}.Marshal(reply)
		if err == nil {
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "%s\n", text)
		}
		return err
	}
	return cmd
}
