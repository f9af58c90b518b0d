package main

import (
	"io"
	"os"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cmd/berth/internal/live"
	"github.com/berth/berth/cmd/berth/internal/screen"
	"github.com/berth/berth/internal/cli/capture"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

func topCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Draw a node: who holds which CPUs, memory and devices",
		Args:  cobra.NoArgs,
	}
	socket := socketFlags(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "redraw at each change; in a terminal, scroll and select pods")
	sysfs := cmd.Flags().String("sysfs", "/", "for a kubelet's socket, which does not show the cores: "+sysfsUsage)
	captured := cmd.Flags().String("capture", "", captureUsage)
	var at time.Time
	timeFlag(cmd, &at, "at", "draw the node as it was at a `time`, from its history")
	folder := historyFlag(cmd)
	output := command.OutputFlag(cmd)
	cmd.MarkFlagsMutuallyExclusive("watch", "capture", "at")
	cmd.MarkFlagsMutuallyExclusive("socket", "capture", "at")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var view *planner.View
		var err error
		switch {
		case *captured != "":
			view, err = loadCapture(*captured)
		case !at.IsZero() || cmd.Flags().Changed("history"):
			view, err = folder.viewAt(at)
		default:
			return showLiveNode(cmd, socket, *sysfs, output, *watch)
		}
		if err != nil {
			return err
		}
		return printer(cmd, output)(podresources.DescribeState(view.Snapshot()), nil)
	}
	return cmd
}

func showLiveNode(cmd *cobra.Command, socket *socket, sysfs string, output *command.Output, watch bool) error {
	client, err := socket.dial()
	if err != nil {
		return err
	}
	defer client.Close()
	out := cmd.OutOrStdout()
	node := live.Node{Client: client, Timeout: socket.timeout, Machine: sync.OnceValue(func() *topology.Machine {
		machine, err := capture.Discover(sysfs)
		if err != nil {
			command.Warn(cmd, "drawing the CPUs without their cores and nodes: "+err.Error())
		}
		return machine
	})}
	output.Series = watch
	show := printer(cmd, output)
	switch _, isTerminal := command.TerminalWidth(out); {
	case !watch:
		err = show(node.State(cmd.Context()))
	case isTerminal && output.IsText():
		err = screen.Run(cmd.Context(), keyboard(cmd.InOrStdin()), out, node)
	default:
		err = node.Follow(cmd.Context(), show)
	}
	return live.Explain("read the node", socket.path, err)
}

// keyboard returns nil unless the input is a terminal.
func keyboard(in io.Reader) io.Reader {
	if file, isFile := in.(*os.File); isFile && term.IsTerminal(int(file.Fd())) {
		return file
	}
	return nil
}

// printer writes one state after another, but not the same twice.
func printer(cmd *cobra.Command, output *command.Output) func(*berthv1.State, error) error {
	picture := output.NewPicture()
	var last *berthv1.State
	return func(state *berthv1.State, err error) error {
		before := last
		last = state
		switch {
		case err != nil && output.Series:
			if before != nil {
				command.Warn(cmd, "the node is away: "+err.Error())
			}
			return nil
		case err != nil || proto.Equal(before, state):
			return err
		case before != nil:
			return output.ShowMessage(state, func() string { return "\n" + picture.Draw(state) })
		default:
			return output.ShowMessage(state, func() string { return picture.Draw(state) })
		}
	}
}
