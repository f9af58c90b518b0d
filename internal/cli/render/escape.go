package render

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	kyaml "sigs.k8s.io/yaml"
)

// Printable escapes what a terminal would take for a control. Names come from pods and plugins.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}

// EscapeJSON is Printable for JSON text, in which only the first 32 controls are escaped already.
func EscapeJSON(text []byte) (escaped []byte) {
	for _, r := range string(text) {
		if r < unicode.MaxASCII || unicode.IsPrint(r) {
			escaped = utf8.AppendRune(escaped, r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped = fmt.Appendf(escaped, `\u%04x`, unit)
		}
	}
	return escaped
}

// YAML converts one line of JSON, and escapes as Printable does.
func YAML(out *bytes.Buffer, json []byte) error {
	text, err := kyaml.JSONToYAML([]byte(Printable(string(json))))
	if err != nil {
		return err
	}
	// That library writes some controls as they are. Only in double quotes can they be escaped.
	if bytes.ContainsFunc(text, isControl) {
		var root yaml.Node
		if err := yaml.Unmarshal(text, &root); err != nil {
			return err
		}
		quoteControls(&root)
		if text, err = yaml.Marshal(&root); err != nil {
			return err
		}
	}
	for line := range strings.SplitSeq(string(text), "\n") {
		out.WriteString(Printable(line) + "\n")
	}
	return nil
}

func isControl(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }

func quoteControls(node *yaml.Node) {
	if strings.ContainsFunc(node.Value, isControl) {
		node.Style = yaml.DoubleQuotedStyle
	}
	for _, member := range node.Content {
		quoteControls(member)
	}
}
