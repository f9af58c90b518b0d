// Package command has what berth and kubectl berth share: their exit statuses, warnings and output formats.
package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/render"
)

// The exit statuses.
const (
	ExitFailure     = 1
	ExitBadInput    = 2 // the command line, or a file that it names
	ExitNotJudged   = 3 // a plan has refused no pod, but has left something out
	ExitInterrupted = 130
)

// cleanUpTime is how long a command has to end by itself after a signal. A read of a file or a pipe never does.
const cleanUpTime = time.Second

var errNotJudged = errors.New("the plan is incomplete: see what is not judged")

// PlanStatus returns the error that gives a plan its exit status.
func PlanStatus(refused, pods int, notJudged []string) error {
	switch {
	case refused > 0:
		return fmt.Errorf("%d of %d pods are refused", refused, pods)
	case len(notJudged) > 0:
		return errNotJudged
	default:
		return nil
	}
}

// BadInput marks an error in a file that the command line names.
func BadInput(err error) error { return badInput{err} }

type badInput struct{ error }

// Interruptible returns a context that ends with the first signal. If the program is still running a moment later,
// it calls exit.
func Interruptible(exit func(status int)) context.Context {
	// A closed output is then an error of the write, so "berth replay | head" still removes its temporary folder.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, func() {
		stop() // a second signal ends the process at once
		time.Sleep(cleanUpTime)
		exit(ExitInterrupted)
	})
	return ctx
}

// Run executes a root command, reports its error, and returns the exit status.
func Run(ctx context.Context, root *cobra.Command) int {
	understood := false
	root.SilenceUsage = true
	root.SilenceErrors = true
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := cmp.Or(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		understood = err == nil
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil || errors.Is(err, syscall.EPIPE) {
		return 0
	}
	if !understood {
		root.PrintErrf("%s: %v\nRun '%s --help' for usage.\n", root.DisplayName(), err, cmd.CommandPath())
		return ExitBadInput
	}
	root.PrintErrf("%s: %s\n", root.DisplayName(), render.Printable(err.Error()))
	switch {
	case errors.As(err, new(badInput)):
		return ExitBadInput
	case errors.Is(err, errNotJudged):
		return ExitNotJudged
	default:
		return ExitFailure
	}
}

// Warn writes a line to standard error for each note.
func Warn(cmd *cobra.Command, notes ...string) {
	var text strings.Builder
	for _, note := range notes {
		text.WriteString(cmd.Root().DisplayName() + ": warning: " + render.Printable(note) + "\n")
	}
	cmd.PrintErr(text.String())
}
