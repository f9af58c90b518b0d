// Package document reads the YAML and JSON files that people write, with errors that name the field.
package document

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	yamlutil "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"
)

// MaxSize is the largest input file.
const MaxSize = 64 << 20

// ErrTooLarge is wrapped by the error for an input beyond MaxSize.
var ErrTooLarge = fmt.Errorf("beyond the limit of %d MiB", MaxSize>>20)

// ReadFile is os.ReadFile within MaxSize.
func ReadFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err == nil && len(data) > MaxSize {
		return nil, fmt.Errorf("%s: %w", path, ErrTooLarge)
	}
	return data, err
}

// Split returns the documents of a YAML or JSON text as JSON, without the empty ones.
// A byte-order mark selects the encoding.
func Split(text []byte) (documents []json.RawMessage, err error) {
	if len(text) > MaxSize {
		return nil, ErrTooLarge
	}
	if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text); err != nil {
		return nil, err
	}
	if trimmed := bytes.TrimSpace(text); bytes.HasPrefix(trimmed, []byte("{")) && json.Valid(trimmed) {
		return []json.RawMessage{trimmed}, nil
	}
	reader := yamlutil.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
	for {
		document, err := reader.Read()
		if errors.Is(err, io.EOF) {
			return documents, nil
		}
		if err == nil {
			document, err = yaml.YAMLToJSON(document)
		}
		if err != nil {
			return nil, err
		}
		if string(document) != "null" {
			documents = append(documents, document)
		}
	}
}

// Text is a string that may be written without quotes, even if YAML takes it for a number or a boolean.
type Text string

// UnmarshalJSON accepts any single value.
func (t *Text) UnmarshalJSON(data []byte) error {
	switch data[0] {
	case '{', '[':
		return errors.New("must be a single value")
	case '"', 'n':
		return json.Unmarshal(data, (*string)(t))
	default:
		*t = Text(data)
		return nil
	}
}
