package document

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	kjson "sigs.k8s.io/json"
)

// maxDepth bounds the look for a bad field.
const maxDepth = 32

// Decode reads JSON, and ignores the fields that T lacks. As in Kubernetes, case matters.
func Decode[T any](data []byte) (value T, err error) {
	if err := kjson.UnmarshalCaseSensitivePreserveInts(data, &value); err != nil {
		return value, locate[T](data, err)
	}
	return value, nil
}

// DecodeStrict is Decode, but an unknown or repeated field is an error.
func DecodeStrict[T any](data []byte) (value T, err error) {
	strict, err := kjson.UnmarshalStrict(data, &value)
	if err != nil {
		return value, locate[T](data, err)
	}
	return value, errors.Join(strict...)
}

// locate puts the path of the bad field before the error, which the decoder does not do for a type
// that decodes itself, such as a quantity. It narrows the document down to the part that still fails.
func locate[T any](data []byte, cause error) error {
	var path, before, after string
	fails := func(text string) bool { return kjson.UnmarshalCaseSensitivePreserveInts([]byte(text), new(T)) != nil }
	for range maxDepth {
		parts := partsOf(data)
		if len(parts) == 0 || fails(before+parts[0].empty+after) {
			break
		}
		at := slices.IndexFunc(parts, func(p part) bool { return fails(before + p.open + string(p.value) + p.empty[1:] + after) })
		if at < 0 {
			break
		}
		bad := parts[at]
		data, path, before, after = bad.value, path+bad.label, before+bad.open, bad.empty[1:]+after
	}
	if _, problem, ok := strings.Cut(cause.Error(), "cannot unmarshal "); ok {
		kind, _, _ := strings.Cut(problem, " into ")
		cause = fmt.Errorf("the %s %.60s is not allowed here", strings.Fields(kind)[0], data)
	}
	if path == "" {
		return cause
	}
	return fmt.Errorf("%s: %w", strings.TrimPrefix(path, "."), cause)
}

// A part is a member of an object or an array, with the text that makes it the only one.
type part struct {
	label, open, empty string
	value              json.RawMessage
}

func partsOf(data []byte) (parts []part) {
	var object map[string]json.RawMessage
	if json.Unmarshal(data, &object) == nil {
		for _, key := range slices.Sorted(maps.Keys(object)) {
			quoted, _ := json.Marshal(key) // a string always encodes
			parts = append(parts, part{label: "." + key, open: "{" + string(quoted) + ":", empty: "{}", value: object[key]})
		}
	}
	var array []json.RawMessage
	if json.Unmarshal(data, &array) == nil {
		for i, value := range array {
			parts = append(parts, part{label: fmt.Sprintf("[%d]", i), open: "[", empty: "[]", value: value})
		}
	}
	return parts
}
