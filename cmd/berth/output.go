package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/berth/berth/cmd/berth/internal/render"
)

// format is the value of --output.
type format string

const (
	formatText format = "text"
	formatJSON format = "json"
	formatYAML format = "yaml"
)

var formats = []string{string(formatText), string(formatJSON), string(formatYAML)}

func formatFlag(cmd *cobra.Command) *format {
	f := formatText
	cmd.Flags().VarP(&f, "output", "o", "text, json or yaml")
	cobra.CheckErr(cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp)))
	return &f
}

func (f *format) String() string { return string(*f) }

func (f *format) Type() string { return "format" }

func (f *format) Set(value string) error {
	if *f = format(value); !slices.Contains(formats, value) {
		return errors.New("must be text, json or yaml")
	}
	return nil
}

// show writes one value: as text by the function, or else as JSON or YAML.
func show[T any](cmd *cobra.Command, output format, value T, text func(io.Writer) error) error {
	if output == formatText {
		return text(cmd.OutOrStdout())
	}
	return encode(encoder{out: cmd.OutOrStdout(), format: output}, value)
}

// An encoder writes values as JSON or YAML. In a series, each is one line, or one YAML document.
type encoder struct {
	out    io.Writer
	format format
	series bool
}

func encode[T any](e encoder, value T) error { return e.write(json.Marshal(value)) }

func (e encoder) message(m proto.Message) error { return e.write(protojson.Marshal(m)) }

func (e encoder) write(compact []byte, err error) error {
	var text bytes.Buffer
	switch {
	case err != nil:
	case e.format == formatYAML:
		if e.series {
			text.WriteString("---\n")
		}
		err = render.YAML(&text, compact)
	case e.series:
		err = json.Compact(&text, render.EscapeJSON(compact))
	default:
		err = json.Indent(&text, render.EscapeJSON(compact), "", "  ")
	}
	if err == nil {
		_, err = e.out.Write(append(bytes.TrimSpace(text.Bytes()), '\n'))
	}
	return err
}

// terminalWidth returns false if out is no terminal.
func terminalWidth(out io.Writer) (width int, ok bool) {
	if file, isFile := out.(*os.File); isFile {
		if width, height, err := term.GetSize(int(file.Fd())); err == nil && width > 0 && height > 0 {
			return width, true
		}
	}
	return render.DefaultWidth, false
}

func pictureFor(out io.Writer) *render.Picture {
	width, _ := terminalWidth(out)
	return &render.Picture{Width: width}
}
