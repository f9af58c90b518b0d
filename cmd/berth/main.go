// Command berth shows a machine, plans manifests, replays scenarios, shows and examines a live node, reads its
// history, and inspects and migrates state.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/cmd/berth/internal/scenario"
	"github.com/berth/berth/internal/version"
)

const (
	exitFailure     = 1
	exitBadInput    = 2 // the command line, a scenario or a manifest
	exitInterrupted = 130

	// cleanUpTime is how long a command has to end by itself after a signal. A read of a file or a pipe never does.
	cleanUpTime = time.Second
)

func main() {
	// A closed output is then an error of the write, so "berth replay | head" still removes its temporary folder.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() {
		stop() // a second signal ends the process at once
		time.Sleep(cleanUpTime)
		os.Exit(exitInterrupted)
	})
	os.Exit(run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	understood := false
	root := &cobra.Command{
		Use:           "berth",
		Short:         "Exclusive CPUs, NUMA memory and devices for Kubernetes pods",
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
			understood = err == nil
			return err
		},
	}
	root.AddCommand(topologyCommand(), planCommand(), replayCommand(), topCommand(), podsCommand(), stateCommand())
	root.AddCommand(historyCommand(), explainCommand(), doctorCommand(), captureCommand())
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)

	cmd, err := root.ExecuteContextC(ctx)
	switch {
	case err == nil || errors.Is(err, syscall.EPIPE):
		return 0
	case !understood:
		fmt.Fprintf(stderr, "berth: %v\nRun '%s --help' for usage.\n", err, cmd.CommandPath())
		return exitBadInput
	}
	fmt.Fprintln(stderr, "berth:", render.Printable(err.Error()))
	if errors.Is(err, scenario.ErrMalformed) || errors.As(err, new(badInput)) {
		return exitBadInput
	}
	return exitFailure
}

// badInput is an error in a file that the command line names.
type badInput struct{ error }
