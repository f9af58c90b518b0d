package document

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/podspec"
)

// checkFields goes through JSON beside the type that it is to become, before the decoder does. That
// one counts nothing, never returns from some quantities, and does not say which field a bad one is in.
func checkFields(data []byte, t reflect.Type) error {
	if !json.Valid(data) {
		return nil // the decoder says why
	}
	return new(checker).value(bytes.TrimSpace(data), t, "")
}

// CheckCase returns an error for a field that T has only in another letter case, and that Decode would ignore.
func CheckCase[T any](data []byte) error {
	if !json.Valid(data) {
		return nil // the decoder says why
	}
	return (&checker{refusesOtherCase: true}).value(bytes.TrimSpace(data), reflect.TypeFor[T](), "")
}

// HasField reports whether the struct T has a field under a key, in any letter case.
func HasField[T any](key string) bool { return spelling(reflect.TypeFor[T](), key) != "" }

// spelling returns a key as a struct has it, or "" if it has none that differs only in letter case.
func spelling(t reflect.Type, key string) string {
	for field := range t.Fields() {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); strings.EqualFold(name, key) {
			return name
		}
	}
	return ""
}

type checker struct {
	refusesOtherCase bool
	// listBytes is the memory that the lists so far will take.
	listBytes uintptr
}

func (c *checker) value(data json.RawMessage, t reflect.Type, path string) error {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case decodesItself(t):
		return inField(path, checkSingle(data, t))
	case data[0] == '{' && (t.Kind() == reflect.Struct || t.Kind() == reflect.Map):
		return c.object(data, t, path)
	case data[0] == '[' && t.Kind() == reflect.Slice:
		return c.list(data, t.Elem(), path)
	default:
		return inField(path, checkSingle(data, t))
	}
}

func inField(path string, err error) error {
	if err == nil || path == "" {
		return err
	}
	return fmt.Errorf("%.200s: %w", strings.TrimPrefix(path, "."), err)
}

func decodesItself(t reflect.Type) bool {
	pointer := reflect.PointerTo(t)
	return pointer.Implements(reflect.TypeFor[json.Unmarshaler]()) || pointer.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// object reads tokens, and not a map, since the decoder reads every value of a repeated key.
func (c *checker) object(data json.RawMessage, t reflect.Type, path string) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	for decoder.More() {
		token, err := decoder.Token()
		if err != nil {
			return err
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		key, _ := token.(string)
		switch member := memberType(t, key); {
		case member != nil:
			err = c.value(value, member, path+"."+key)
		case c.refusesOtherCase && spelling(t, key) != "":
			err = inField(path+"."+key, fmt.Errorf("letter case matters, and the field is %s", spelling(t, key)))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// memberType returns nil for a field that a struct lacks.
func memberType(t reflect.Type, key string) reflect.Type {
	if t.Kind() == reflect.Map {
		return t.Elem()
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.Anonymous && name == "" && field.Type.Kind() == reflect.Struct {
			if inlined := memberType(field.Type, key); inlined != nil {
				return inlined
			}
		} else if field.IsExported() && cmp.Or(name, field.Name) == key {
			return field.Type
		}
	}
	return nil
}

func (c *checker) list(data json.RawMessage, item reflect.Type, path string) error {
	decoder := json.NewDecoder(bytes.NewReader(data))
	if _, err := decoder.Token(); err != nil {
		return err
	}
	isContainer := item == reflect.TypeFor[v1.Container]() || item == reflect.TypeFor[v1.EphemeralContainer]()
	for i := 0; decoder.More(); i++ {
		if isContainer && i == podspec.MaxContainers {
			return inField(path, fmt.Errorf("beyond the limit of %d containers", podspec.MaxContainers))
		}
		c.listBytes += item.Size()
		if c.listBytes > MaxSize {
			return inField(path, fmt.Errorf("it would expand %w", ErrTooLarge))
		}
		var value json.RawMessage
		if err := decoder.Decode(&value); err != nil {
			return err
		}
		if err := c.value(value, item, fmt.Sprintf("%s[%d]", path, i)); err != nil {
			return err
		}
	}
	return nil
}

// checkSingle decodes a value that has no members to look into.
func checkSingle(data json.RawMessage, t reflect.Type) error {
	if t == reflect.TypeFor[resource.Quantity]() {
		if err := checkQuantity(strings.Trim(string(data), `"`)); err != nil {
			return err
		}
	}
	err := json.Unmarshal(data, reflect.New(t).Interface())
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		kind, _, _ := strings.Cut(mismatch.Value, " ") // a number comes with its digits
		return fmt.Errorf("the %s %.60s is not allowed here", kind, data)
	}
	return err
}

// Kubernetes' parser works out every digit, so 1e-999999999 would take it for ever.
const maxQuantityLength = 100

var longExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d\d`)

func checkQuantity(text string) error {
	if len(text) > maxQuantityLength {
		return fmt.Errorf("the quantity %.20q... is beyond the limit of %d characters", text, maxQuantityLength)
	}
	if longExponent.MatchString(text) {
		return fmt.Errorf("the exponent of the quantity %q is beyond the limit of 99", text)
	}
	return nil
}
