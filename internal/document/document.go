// Package document reads the YAML and JSON files that people write, with errors that name the field.
package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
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

// ReadRegularFile is for a file that is read again and again. It opens no pipe, since that could wait for ever,
// even after a file has taken the pipe's place.
func ReadRegularFile(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s: not a regular file", path)
	}
	return ReadFile(path)
}

// Load reads a file and parses it. An error names the file.
func Load[T any](path string, parse func([]byte) (T, error)) (value T, err error) {
	text, err := ReadFile(path)
	if err != nil {
		return value, err
	}
	if value, err = parse(text); err != nil {
		err = fmt.Errorf("%s: %w", path, err)
	}
	return value, err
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
