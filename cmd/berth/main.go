// Command berth shows a machine, plans manifests, replays scenarios, shows and examines a live node, reads its
// history, and inspects and migrates state.
package main

import (
	"context"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/version"
)

func main() {
	os.Exit(run(command.Interruptible(os.Exit), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := &cobra.Command{
		Use:     "berth",
		Short:   "Exclusive CPUs, NUMA memory and devices for Kubernetes pods",
		Version: version.String(),
	}
	root.AddCommand(topologyCommand(), planCommand(), replayCommand(), topCommand(), podsCommand(), stateCommand())
	root.AddCommand(historyCommand(), explainCommand(), doctorCommand(), captureCommand())
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	return command.Run(ctx, root)
}
