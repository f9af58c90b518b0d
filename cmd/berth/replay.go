package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/cmd/berth/internal/scenario"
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
	output := formatFlag(cmd)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *check {
			return cobra.MinimumNArgs(1)(cmd, args)
		}
		return cobra.ExactArgs(1)(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *check {
			return checkScenarios(cmd, *output, args)
		}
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
		return s.Replay(cmd.Context(), func(result scenario.Result) error {
			return encode(encoder{out, *output, true}, result)
		})
	}
	return cmd
}

func checkScenarios(cmd *cobra.Command, output format, paths []string) error {
	failed := 0
	for _, path := range paths {
		err := checkScenario(cmd, output, path)
		if errors.Is(err, errUnmet) {
			failed++
		} else if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d scenarios have failed", failed, len(paths))
	}
	return nil
}

var errUnmet = errors.New("an expectation is unmet")

func checkScenario(cmd *cobra.Command, output format, path string) error {
	s, err := scenario.Load(path)
	if err == nil {
		s, err = s.Judged()
	}
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	var verdict error
	err = s.Replay(cmd.Context(), func(result scenario.Result) error {
		if result.Unmet != nil {
			verdict = errUnmet
		}
		if output != formatText {
			return encode(encoder{out, output, true}, result)
		}
		return render.Unmet(out, path, result)
	})
	if err == nil && verdict == nil && output == formatText {
		_, err = fmt.Fprintln(out, "ok  ", render.Printable(path))
	}
	if err != nil {
		return err
	}
	return verdict
}
