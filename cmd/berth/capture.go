package main

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/capture"
	"github.com/berth/berth/internal/cli/nodefiles"
	"github.com/berth/berth/internal/version"
	"github.com/berth/berth/planner"
)

func captureCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "capture [FILE]",
		Short: "Write a node's machine, policies, devices and pods to one small file",
		Long: `Write a live node to a file, or to standard output, for a bug report or for planning elsewhere.
With --config, --sysfs or their like, it is an empty node as those describe it, and no socket is needed.
The file has no environment, no plugin's reply, and no annotation but the class. plan, top and topology read it.`,
		Args: cobra.MaximumNArgs(1),
	}
	socket := socketFlags(cmd)
	files := nodeFlags(cmd, "socket")
	anonymize := cmd.Flags().Bool(
		"anonymize", false, "replace UIDs, device ids, and the names of pods, containers and namespaces",
	)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		view, err := viewToCapture(cmd, socket, files)
		if err == nil && *anonymize {
			view, err = view.Anonymized()
		}
		if err != nil {
			return err
		}
		text, err := capture.Encode(view, version.String())
		if err != nil {
			return err
		}
		if len(args) == 0 || args[0] == "-" {
			_, err = cmd.OutOrStdout().Write(text)
			return err
		}
		return os.WriteFile(args[0], text, 0o600)
	}
	return cmd
}

func viewToCapture(cmd *cobra.Command, socket *socket, files *nodefiles.Files) (*planner.View, error) {
	if !slices.ContainsFunc(nodeFileFlags, cmd.Flags().Changed) {
		return socket.view(cmd.Context())
	}
	node, err := loadNode(cmd, files)
	if err != nil {
		return nil, err
	}
	return node.View, nil
}
