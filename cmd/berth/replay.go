package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/cmd/berth/internal/scenario"
)

func replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay FILE",
		Short: "Run a scenario on a node with a temporary state folder",
		Long: `Run a scenario: a machine, a kubelet configuration and a list of steps, in YAML or JSON.
With -o json, each step prints one line. A refusal is a result, and exits 0; a malformed scenario exits 2.`,
		Args: cobra.ExactArgs(1),
	}
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := scenario.Load(args[0])
		if err != nil {
			return err
		}
		if *output == formatText {
			return s.Replay(cmd.Context(), (&render.Replay{Out: cmd.OutOrStdout()}).Step)
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		return s.Replay(cmd.Context(), func(result scenario.Result) error { return encoder.Encode(result) })
	}
	return cmd
}
