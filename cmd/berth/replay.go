package main

import (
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
	pictures := cmd.Flags().Bool("pictures", false, "draw the node after each step, and not only after the last")
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		s, err := scenario.Load(args[0])
		if err != nil {
			return err
		}
		out := cmd.OutOrStdout()
		if *output == formatText {
			text := &render.Replay{Out: out, Picture: pictureFor(out), EveryStep: *pictures}
			if err := s.Replay(cmd.Context(), text.Step); err != nil {
				return err
			}
			return text.End()
		}
		return s.Replay(cmd.Context(), func(result scenario.Result) error { return encode(encoder{out, *output, true}, result) })
	}
	return cmd
}
