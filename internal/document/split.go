package document

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	yamlutil "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// Kubernetes' reader knows only "---" after a line feed, and would lose what follows YAML's other ends.
var (
	lineEnd     = regexp.MustCompile(`\r\n?`)
	documentEnd = regexp.MustCompile(`(?m)^\.\.\.([ \t].*)?$`)
)

// Split returns the documents of a file's YAML or JSON as JSON, without the empty ones.
// A byte-order mark selects the encoding.
func Split(text []byte) ([]json.RawMessage, error) {
	return split(text, &budget{limits: fileLimits}, yaml.YAMLToJSON)
}

// SplitStrict is Split, but a key that a YAML mapping has twice is an error.
func SplitStrict(text []byte) ([]json.RawMessage, error) {
	return split(text, &budget{limits: fileLimits}, yaml.YAMLToJSONStrict)
}

// Manifest returns the JSON of a text that is to hold one pod, within limits that are tighter than a file's.
func Manifest(text []byte) (json.RawMessage, error) {
	documents, err := split(text, &budget{limits: podLimits}, yaml.YAMLToJSON)
	if err != nil {
		return nil, err
	}
	if len(documents) != 1 {
		return nil, fmt.Errorf("it has %d documents, and a manifest is one", len(documents))
	}
	return documents[0], nil
}

// A converter makes JSON of one YAML value.
type converter func([]byte) ([]byte, error)

func split(text []byte, b *budget, convert converter) (documents []json.RawMessage, err error) {
	if err := b.check(len(text), 0); err != nil {
		return nil, err
	}
	text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return nil, err
	}
	text = lineEnd.ReplaceAll(text, []byte("\n"))
	text = documentEnd.ReplaceAll(text, []byte("---"))
	if err := b.admit(text); err != nil {
		return nil, err
	}
	reader := yamlutil.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		part, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		var values []json.RawMessage
		if err == nil {
			values, err = toJSON(part, b, convert)
		}
		documents = append(documents, values...)
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", len(documents)+1, err)
		}
	}
}

// toJSON takes a series of JSON values, or one YAML value. With an error, it returns those before.
func toJSON(part []byte, b *budget, convert converter) ([]json.RawMessage, error) {
	values, jsonErr := jsonSeries(part)
	if jsonErr == nil {
		return values, nil
	}
	if err := b.spendOnYAML(part); err != nil {
		if len(values) > 0 {
			return values, jsonErr
		}
		return nil, err
	}
	value, err := convert(part)
	if err != nil || string(value) == "null" {
		return nil, err
	}
	return []json.RawMessage{value}, nil
}

// filler is what a YAML file can have around a JSON value.
var filler = regexp.MustCompile(`^(\s+|#.*|---)*`)

func jsonSeries(text []byte) (values []json.RawMessage, err error) {
	for {
		text = text[len(filler.Find(text)):]
		if len(text) == 0 {
			return values, nil
		}
		if text[0] != '{' && text[0] != '[' {
			return values, errors.New("not an object or a list")
		}
		var value json.RawMessage
		if err := json.NewDecoder(bytes.NewReader(text)).Decode(&value); err != nil {
			return values, err
		}
		values = append(values, value)
		text = text[len(value):]
	}
}
