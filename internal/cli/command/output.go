package command

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/charmbracelet/colorprofile"
	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/internal/apiskew"
	"github.com/berth/berth/internal/cli/render"
)

const (
	formatText = "text"
	formatJSON = "json"
	formatYAML = "yaml"
)

var formats = []string{formatText, formatJSON, formatYAML}

// An Output writes a command's results. It is the value of --output.
type Output struct {
	// In a Series, each value is one line of JSON, or one YAML document.
	Series bool

	cmd    *cobra.Command
	format string
	// screen is the command's output, without the colours that it cannot show.
	screen io.Writer
}

// OutputFlag adds --output to a command.
func OutputFlag(cmd *cobra.Command) *Output {
	o := &Output{cmd: cmd, format: formatText}
	cmd.Flags().VarP(o, "output", "o", "text, json or yaml")
	completions := cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc("output", completions) // the flag is new, so it has none yet
	return o
}

func (o *Output) String() string { return o.format }

// Type is for the flag's help.
func (o *Output) Type() string { return "format" }

// Set takes the flag's value.
func (o *Output) Set(value string) error {
	if !slices.Contains(formats, value) {
		return errors.New("must be text, json or yaml")
	}
	o.format = value
	return nil
}

// IsText reports whether the output is for people.
func (o *Output) IsText() bool { return o.format == formatText }

// Show writes one value: as the function's text, or else as JSON or YAML.
func Show[T any](o *Output, value T, text func() string) error {
	if o.IsText() {
		return o.WriteText(text())
	}
	return o.WriteJSON(json.Marshal(value))
}

// ShowMessage is Show for a protobuf message.
func (o *Output) ShowMessage(m proto.Message, text func() string) error {
	if o.IsText() {
		return o.WriteText(text())
	}
	return o.WriteJSON(apiskew.MarshalJSON(m))
}

// WriteText drops the colours that the output cannot show.
func (o *Output) WriteText(text string) error {
	if o.screen == nil {
		o.screen = colorprofile.NewWriter(o.cmd.OutOrStdout(), os.Environ())
	}
	_, err := io.WriteString(o.screen, text)
	return err
}

// WriteJSON takes the results of a marshalling, and converts to YAML if that is the format.
func (o *Output) WriteJSON(compact []byte, err error) error {
	var text bytes.Buffer
	switch {
	case err != nil:
	case o.format == formatYAML:
		if o.Series {
			text.WriteString("---\n")
		}
		err = render.YAML(&text, compact)
	case o.Series:
		err = json.Compact(&text, render.EscapeJSON(compact))
	default:
		err = json.Indent(&text, render.EscapeJSON(compact), "", "  ")
	}
	if err == nil {
		_, err = o.cmd.OutOrStdout().Write(append(bytes.TrimSpace(text.Bytes()), '\n'))
	}
	return err
}

// TerminalWidth returns false if out is no terminal.
func TerminalWidth(out io.Writer) (width int, ok bool) {
	if file, isFile := out.(*os.File); isFile {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 && height > 0 {
			return width, true
		}
	}
	return render.DefaultWidth, false
}

// Width returns that of the terminal, or 0 if the output goes elsewhere.
func (o *Output) Width() int {
	if width, isTerminal := TerminalWidth(o.cmd.OutOrStdout()); isTerminal {
		return width
	}
	return 0
}

// NewPicture returns one that is as wide as the output.
func (o *Output) NewPicture() *render.Picture {
	width, _ := TerminalWidth(o.cmd.OutOrStdout())
	return &render.Picture{Width: width}
}
