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
	"regexp"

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
	documents, jsonErr := splitJSON(text)
	if jsonErr == nil {
		return documents, nil
	}
	// A YAML parser would take the first of several JSON values, and ignore the rest.
	if len(documents) > 0 && !yamlMarker.Match(text) {
		return nil, fmt.Errorf("document %d: %w", len(documents)+1, jsonErr)
	}
	// The reader knows only "---" after a line feed, and the parser would ignore what follows any other end.
	documents, text = nil, documentEnd.ReplaceAll(lineEnd.ReplaceAll(text, []byte("\n")), []byte("---"))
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
			return nil, fmt.Errorf("document %d: %w", len(documents)+1, err)
		}
		if string(document) != "null" {
			documents = append(documents, document)
		}
	}
}

var (
	// yamlMarker finds a separator of documents, or a comment.
	yamlMarker  = regexp.MustCompile(`(?m)^(---|\.\.\.)|(^|\s)#`)
	lineEnd     = regexp.MustCompile(`\r\n?`)
	documentEnd = regexp.MustCompile(`(?m)^\.\.\.([ \t].*)?$`)
)

// splitJSON reads a series of objects or arrays. With an error, it returns those before.
func splitJSON(text []byte) (documents []json.RawMessage, err error) {
	if trimmed := bytes.TrimSpace(text); !bytes.HasPrefix(trimmed, []byte("{")) && !bytes.HasPrefix(trimmed, []byte("[")) {
		return nil, errors.New("not JSON")
	}
	for decoder := json.NewDecoder(bytes.NewReader(text)); ; {
		var document json.RawMessage
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return documents, nil
		} else if err != nil {
			return documents, err
		}
		documents = append(documents, document)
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
