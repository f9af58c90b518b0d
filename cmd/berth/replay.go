package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/scenario"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/render"
)

func replayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay FILE | --check FILE...",
		Short: "Run a scenario on a node with a temporary state folder",
		Long: `Run a scenario: a machine, a kubelet configuration and a list of steps, in YAML or JSON.
With -o json, each step prints one line. A refusal is a result, and exits 0; a malformed scenario exits 2.
With --check, each step must meet its "expect", or succeed if it has none; otherwise it exits 1.`,
	}
	pictures := cmd.Flags().Bool("pictures", false, "draw the node after each step, and not only after the last")
	check := cmd.Flags().Bool("check", false, "judge the steps' expectations, and print only those that are unmet")
	cmd.MarkFlagsMutuallyExclusive("pictures", "check")
	output := command.OutputFlag(cmd)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *check {
			return cobra.MinimumNArgs(1)(cmd, args)
		}
		return cobra.ExactArgs(1)(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		output.Series = true
		if *check {
			return checkScenarios(cmd.Context(), output, args)
		}
		s, err := scenario.Load(args[0])
		if err != nil {
			return err
		}
		text := &scenario.Narrator{Picture: output.NewPicture(), EveryStep: *pictures}
		err = s.Replay(cmd.Context(), func(result scenario.Result) error {
			return command.Show(output, result, func() string { return text.Step(result) })
		})
		if err != nil || !output.IsText() {
			return err
		}
		return output.WriteText(text.End())
	}
	return cmd
}

func checkScenarios(ctx context.Context, output *command.Output, paths []string) error {
	failed := 0
	for _, path := range paths {
		isMet, err := checkScenario(ctx, output, path)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if !isMet {
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d scenarios have failed", failed, len(paths))
	}
	return nil
}

func checkScenario(ctx context.Context, output *command.Output, path string) (isMet bool, err error) {
	s, err := scenario.Load(path)
	if err == nil {
		err = s.ReadExpectations()
	}
	if err != nil {
		return false, err
	}
	isMet = true
	err = s.Replay(ctx, func(result scenario.Result) error {
		isMet = isMet && result.Unmet == nil
		return command.Show(output, result, func() string { return scenario.DescribeUnmet(path, result) })
	})
	if err == nil && isMet && output.IsText() {
		err = output.WriteText("ok   " + render.Printable(path) + "\n")
	}
	return isMet, err
}
