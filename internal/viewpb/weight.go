// Package viewpb has the messages of an encoded planner.View.
package viewpb

import (
	"errors"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// About how many bytes of memory each thing takes, once it has been decoded and made part of a view.
const (
	messageWeight = 512
	stringWeight  = 128
	numberWeight  = 16
)

// Weight estimates the memory that an encoded View would take. Two bytes can stand for a whole message,
// so its length says little.
func Weight(data []byte) (int64, error) {
	return weight(data, (*View)(nil).ProtoReflect().Descriptor())
}

// weight's depth is bounded, since no message contains its own kind.
func weight(data []byte, message protoreflect.MessageDescriptor) (total int64, err error) {
	for len(data) > 0 {
		number, wireType, length := protowire.ConsumeField(data)
		if length < 0 {
			return 0, errors.New("a field is malformed or cut short")
		}
		var content []byte
		if wireType == protowire.BytesType {
			_, _, tagLength := protowire.ConsumeTag(data)
			content, _ = protowire.ConsumeBytes(data[tagLength:])
		}
		data = data[length:]

		switch field := message.Fields().ByNumber(number); {
		case field == nil:
		case field.Kind() == protoreflect.MessageKind:
			inner, err := weight(content, field.Message())
			if err != nil {
				return 0, err
			}
			total += messageWeight + inner
		case field.Kind() == protoreflect.StringKind:
			total += stringWeight + int64(len(content))
		default:
			total += numberWeight * int64(1+len(content))
		}
	}
	return total, nil
}
