package document

import (
	"errors"
	"reflect"

	"k8s.io/apimachinery/pkg/runtime"
	serializer "k8s.io/apimachinery/pkg/runtime/serializer/json"
	kjson "sigs.k8s.io/json"
)

// Decode reads JSON, and ignores the fields that T lacks. As in Kubernetes, case matters.
func Decode[T any](data []byte) (value T, err error) {
	if err := checkFields(data, reflect.TypeFor[T]()); err != nil {
		return value, err
	}
	err = kjson.UnmarshalCaseSensitivePreserveInts(data, &value)
	return value, err
}

// DecodeStrict is Decode, but an unknown or repeated field is an error.
func DecodeStrict[T any](data []byte) (value T, err error) {
	if err := checkFields(data, reflect.TypeFor[T]()); err != nil {
		return value, err
	}
	strict, err := kjson.UnmarshalStrict(data, &value)
	if err != nil {
		return value, err
	}
	return value, errors.Join(strict...)
}

// DecodeLenient is Decode, and also returns the unknown and repeated fields.
func DecodeLenient[T any](data []byte) (value T, ignored []kjson.FieldError, err error) {
	if err := checkFields(data, reflect.TypeFor[T]()); err != nil {
		return value, nil, err
	}
	strict, err := kjson.UnmarshalStrict(data, &value)
	for _, fault := range strict {
		if field, ok := errors.AsType[kjson.FieldError](fault); ok {
			ignored = append(ignored, field)
		}
	}
	return value, ignored, err
}

// objects has an empty scheme, and so decodes into what it is given, with or without a kind.
var objects = serializer.NewSerializerWithOptions(
	serializer.DefaultMetaFactory, runtime.NewScheme(), runtime.NewScheme(), serializer.SerializerOptions{Strict: true})

// DecodeObject reads a Kubernetes object as the API server does. It returns the unknown and repeated
// fields, which are no failure.
func DecodeObject(data []byte, into runtime.Object) (ignored []error, err error) {
	if err := checkFields(data, reflect.TypeOf(into)); err != nil {
		return nil, err
	}
	_, _, err = objects.Decode(data, nil, into)
	if strict, ok := runtime.AsStrictDecodingError(err); ok {
		return strict.Errors(), nil
	}
	return nil, err
}
