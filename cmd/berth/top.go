package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"
	"github.com/spf13/cobra"
	"google.golang.org/protobuf/proto"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cmd/berth/internal/capture"
	"github.com/berth/berth/cmd/berth/internal/live"
	"github.com/berth/berth/cmd/berth/internal/render"
	"github.com/berth/berth/topology"
)

// redrawInterval bounds the frame rate, and is how soon the picture follows the window's size.
const redrawInterval = 100 * time.Millisecond

func topCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "top", Short: "Draw a live node: who holds which CPUs, memory and devices", Args: cobra.NoArgs}
	socket := socketFlags(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "redraw at each change, until interrupted")
	sysfs := cmd.Flags().String("sysfs", "/", "for a kubelet's socket, which does not show the cores: a folder, .tar.gz or .tar.bz2 that holds sys/")
	output := formatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := socket.dial()
		if err != nil {
			return err
		}
		defer client.Close()
		out := cmd.OutOrStdout()
		node := live.Node{Client: client, Timeout: socket.timeout, Machine: sync.OnceValue(func() *topology.Machine {
			machine, err := capture.Discover(*sysfs)
			if err != nil {
				warn(cmd, []string{"drawing the CPUs without their cores and nodes: " + err.Error()})
			}
			return machine
		})}
		show := printer(cmd, *output, *watch)
		if _, _, isTerminal := terminalSize(out); !*watch {
			err = show(node.State(cmd.Context()))
		} else if isTerminal && *output == formatText {
			err = fullScreen(cmd.Context(), out, node)
		} else {
			err = node.Follow(cmd.Context(), show)
		}
		return live.Explain("read the node", socket.path, err)
	}
	return cmd
}

// printer writes one state after another, but not the same twice.
func printer(cmd *cobra.Command, output format, series bool) func(*berthv1.State, error) error {
	out := cmd.OutOrStdout()
	picture := pictureFor(out)
	var last *berthv1.State
	return func(state *berthv1.State, err error) error {
		before := last
		switch last = state; {
		case err != nil && series:
			if before != nil {
				warn(cmd, []string{"the node is away: " + err.Error()})
			}
			return nil
		case err != nil || proto.Equal(before, state):
			return err
		case output != formatText:
			return encoder{out, output, series}.message(state)
		case before != nil:
			fmt.Fprintln(out)
		}
		return picture.Draw(out, state)
	}
}

// fullScreen redraws in place, and gives the screen back at the end.
func fullScreen(ctx context.Context, out io.Writer, node live.Node) error {
	var (
		mu      sync.Mutex
		state   *berthv1.State
		trouble error
	)
	ended := make(chan error, 1)
	go func() {
		ended <- node.Follow(ctx, func(now *berthv1.State, err error) error {
			mu.Lock()
			defer mu.Unlock()
			state, trouble = cmp.Or(now, state), err
			return nil
		})
	}()
	fmt.Fprint(out, ansi.SetModeAltScreenSaveCursor, ansi.HideCursor)
	defer fmt.Fprint(out, ansi.ShowCursor, ansi.ResetModeAltScreenSaveCursor)

	type frame struct {
		state         *berthv1.State
		away          bool
		width, height int
	}
	var drawn frame
	colours := colorprofile.Detect(out, os.Environ())
	for picture := (&render.Picture{}); ; {
		select {
		case err := <-ended:
			return err
		case <-time.After(redrawInterval):
		}
		mu.Lock()
		now := frame{state: state, away: trouble != nil}
		mu.Unlock()
		if now.width, now.height, _ = terminalSize(out); now == drawn || now.state == nil {
			continue
		}
		drawn, picture.Width = now, now.width-1 // at the very edge, clearing the rest of a line would take its last mark
		lines := picture.Lines(now.state)
		if now.away {
			lines = append([]string{"The node is away; this is its last state."}, lines...)
		}
		if shown := max(now.height-1, 0); len(lines) > now.height {
			lines = append(lines[:shown], fmt.Sprintf("(%d more lines)", len(lines)-shown))
		}
		if err := redraw(out, colours, lines); err != nil {
			return err
		}
	}
}

// redraw makes one write, so that no half of a frame is seen.
func redraw(out io.Writer, colours colorprofile.Profile, lines []string) error {
	screen := bytes.NewBufferString(ansi.CursorHomePosition)
	// Only the text goes through this, which would strip the rest too for a terminal without colours.
	text := colorprofile.Writer{Forward: screen, Profile: colours}
	for i, line := range lines {
		fmt.Fprint(&text, strings.Repeat("\n", min(i, 1)), line)
		screen.WriteString(ansi.EraseLineRight)
	}
	screen.WriteString(ansi.EraseScreenBelow)
	_, err := screen.WriteTo(out)
	return err
}
