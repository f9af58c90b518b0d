package document

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	goyaml "go.yaml.in/yaml/v2"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	yamlutil "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

var (
	lineEnd     = regexp.MustCompile(`\r\n?`)
	documentEnd = regexp.MustCompile(`(?m)^\.\.\.([ \t].*)?$`)
	// filler is what can come before and after a document's value.
	filler = regexp.MustCompile(`^(\s+|#.*|---)*`)
)

// Split returns the documents of a YAML or JSON text as JSON, without the empty ones.
// A byte-order mark selects the encoding.
func Split(text []byte) (documents []json.RawMessage, err error) {
	if len(text) > MaxSize {
		return nil, ErrTooLarge
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, err
	}
	// The reader knows only "---" after a line feed.
	text = documentEnd.ReplaceAll(lineEnd.ReplaceAll(text, []byte("\n")), []byte("---"))
	reader := yamlutil.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		part, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err == nil {
			documents, err = appendValues(documents, part)
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", len(documents)+1, err)
		}
	}
}

// appendValues takes one YAML value, or a series of JSON ones. With an error, it returns those before.
func appendValues(documents []json.RawMessage, part []byte) ([]json.RawMessage, error) {
	for rest, isJSON := part, false; ; isJSON = true {
		if rest = rest[len(filler.Find(rest)):]; len(rest) == 0 {
			return documents, nil
		}
		var value json.RawMessage
		decoder := json.NewDecoder(bytes.NewReader(rest))
		if err := decoder.Decode(&value); err != nil && isJSON {
			return documents, err
		} else if !isJSON && (err != nil || value[0] != '{' && value[0] != '[') {
			return appendYAML(documents, part)
		}
		documents, rest = append(documents, value), rest[decoder.InputOffset():]
	}
}

func appendYAML(documents []json.RawMessage, part []byte) ([]json.RawMessage, error) {
	value, err := yaml.YAMLToJSON(part)
	if err != nil {
		return documents, err
	}
	// That has ignored anything after the first value.
	decoder := goyaml.NewDecoder(bytes.NewReader(part))
	if decoder.Decode(new(skipped)) == nil && !errors.Is(decoder.Decode(new(skipped)), io.EOF) {
		return documents, errors.New(`more follows its end, without a line "---" between`)
	}
	if string(value) == "null" {
		return documents, nil
	}
	return append(documents, value), nil
}

type skipped struct{}

func (*skipped) UnmarshalYAML(func(any) error) error { return nil }
