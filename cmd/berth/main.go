// Command berth shows a machine, plans manifests, replays scenarios, lists assignments, and inspects and migrates state.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/berth/berth/cmd/berth/internal/manifests"
	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/cmd/berth/internal/scenario"
)

const (
	exitFailure  = 1
	exitBadInput = 2 // the command line, a scenario or a manifest
)

func main() {
	// With SIGPIPE caught, "berth replay | head" still removes its temporary folder.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGPIPE)
	status := run(ctx, os.Args[1:], os.Stdin, os.Stdout, os.Stderr)
	stop()
	os.Exit(status)
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	understood := false
	root := &cobra.Command{
		Use:           "berth",
		Short:         "Exclusive CPUs, NUMA memory and devices for Kubernetes pods",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error {
			err := cmd.ValidateRequiredFlags()
			understood = err == nil
			return err
		},
	}
	root.AddCommand(topologyCommand(), planCommand(), replayCommand(), podsCommand(), stateCommand())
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
	if errors.Is(err, scenario.ErrMalformed) || errors.Is(err, manifests.ErrMalformed) || errors.As(err, new(badInput)) {
		return exitBadInput
	}
	return exitFailure
}

// badInput is an error in a file that the command line names.
type badInput struct{ error }

// format is the value of --output.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
)

func formatFlag(cmd *cobra.Command) *format {
	f := formatText
	cmd.Flags().VarP(&f, "output", "o", "text or json")
	return &f
}

func (f *format) String() string { return string(*f) }

func (f *format) Type() string { return "format" }

func (f *format) Set(value string) error {
	if *f = format(value); *f != formatText && *f != formatJSON {
		return errors.New("must be text or json")
	}
	return nil
}
