package planner

// An encoded view is a header and a body:
//
//	"BRTHVIEW"   8 bytes
//	version      2 bytes, big-endian
//	body         a viewpb.View, compressed by gzip, whose checksum shows damage
//
// It has what planning needs, and so no claim, no container's id, and no plugin's reply, which can hold secrets.

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/proto"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/viewpb"
)

const (
	magic         = "BRTHVIEW"
	newestVersion = 2

	// maxEncoded leaves room for base64 in a capture, which may have 64 MiB.
	maxEncoded = 32 << 20
	// maxBody bounds the body once it is unpacked, and maxWeight the memory that decoding it takes.
	maxBody   = 64 << 20
	maxWeight = 512 << 20
)

// Errors to test for with errors.Is.
var (
	// ErrDamaged: the bytes are no view, are corrupt, or describe a node that cannot be.
	ErrDamaged = errors.New("the view is damaged")
	// ErrNewerVersion: a later release has encoded the view, in a form that this one would misread.
	ErrNewerVersion = errors.New("the view is of a newer version")
	// ErrTooLarge: the view is beyond a limit.
	ErrTooLarge = errors.New("the view is too large")
)

// Encode returns the view in a compact form, which [Decode] reads in this release and every later one.
// It has the pods' names, and nothing that a plugin has replied. It is EncodeWithin for 32 MiB.
func (v *View) Encode() ([]byte, error) { return v.EncodeWithin(maxEncoded) }

// EncodeWithin is Encode for a place that has room for only so many bytes. If the whole view does not fit,
// its largest pods are reduced to the sum of what they hold, and its largest resources lose free devices.
// If that is not enough, the error wraps [ErrTooLarge].
func (v *View) EncodeWithin(size int) ([]byte, error) {
	encoded, err := pack(encodeView(v), size)
	for each := min(size, maxEncoded) / 4; errors.Is(err, ErrTooLarge) && each >= deviceBytes; each /= 4 {
		encoded, err = pack(abridged(v, each), size)
	}
	return encoded, err
}

func pack(message *viewpb.View, size int) ([]byte, error) {
	if err := checkCounts(message); err != nil {
		return nil, err
	}
	body, err := proto.Marshal(message)
	if err != nil {
		return nil, fmt.Errorf("encode the view: %w", err)
	}
	if err := checkSize(body); err != nil {
		return nil, err
	}
	out := bytes.NewBuffer(binary.BigEndian.AppendUint16([]byte(magic), versionOf(message)))
	packer := gzip.NewWriter(out)
	_, err = packer.Write(body)
	if err = errors.Join(err, packer.Close()); err != nil {
		return nil, fmt.Errorf("compress the view: %w", err)
	}
	if err := atMost("bytes", out.Len(), size); err != nil {
		return nil, err
	}
	return out.Bytes(), nil
}

// Decode reads what [View.Encode] wrote. It does not trust the bytes. Its errors wrap [ErrDamaged],
// [ErrNewerVersion] or [ErrTooLarge].
func Decode(data []byte) (*View, error) { return decode(data, &decoder{}) }

// Decoder is [Decode] for a program that keeps the views of many nodes. They share the sets of CPUs that they have
// in common, which are a good part of each. The zero value is ready. It is not safe for concurrent use.
type Decoder struct {
	sets map[string]cpuset.CPUSet
	// size is the number of CPUs in all the sets.
	size int
}

// maxSharedCPUs bounds what a Decoder keeps.
const maxSharedCPUs = 1 << 18

// Decode is as the function.
func (d *Decoder) Decode(data []byte) (*View, error) { return decode(data, &decoder{shared: d}) }

func (d *Decoder) setOf(cpus []int) cpuset.CPUSet {
	if d == nil || len(cpus) == 0 {
		return cpuset.New(cpus...)
	}
	var key []byte
	for _, cpu := range cpus {
		key = binary.AppendUvarint(key, uint64(cpu))
	}
	set, known := d.sets[string(key)]
	if known {
		return set
	}
	if d.sets == nil || d.size > maxSharedCPUs {
		*d = Decoder{sets: map[string]cpuset.CPUSet{}}
	}
	set = cpuset.New(cpus...)
	d.sets[string(key)] = set
	d.size += len(cpus)
	return set
}

func decode(data []byte, d *decoder) (*View, error) {
	body, err := unpack(data)
	if err != nil {
		return nil, err
	}
	if err := checkSize(body); err != nil {
		return nil, err
	}
	message := &viewpb.View{}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(body, message); err != nil {
		return nil, damaged(err)
	}
	if err := checkCounts(message); err != nil {
		return nil, err
	}
	view, err := d.view(message)
	if err != nil {
		return nil, damaged(err)
	}
	return view, nil
}

func damaged(cause error) error { return fmt.Errorf("%w: %w", ErrDamaged, cause) }

func unpack(data []byte) (body []byte, err error) {
	rest, isView := bytes.CutPrefix(data, []byte(magic))
	if !isView || len(rest) < 2 {
		return nil, damaged(errors.New("it does not start as a view does"))
	}
	switch written := binary.BigEndian.Uint16(rest); {
	case written > newestVersion:
		const form = "%w: it has version %d, and this release reads up to %d"
		return nil, fmt.Errorf(form, ErrNewerVersion, written, newestVersion)
	case written == 0:
		return nil, damaged(errors.New("there is no version 0"))
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(rest[2:]))
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(unpacker, maxBody+1))
	}
	if err != nil {
		return nil, damaged(err)
	}
	return body, nil
}

func checkSize(body []byte) error {
	if len(body) > maxBody {
		return fmt.Errorf("%w: unpacked, it is beyond the limit of %d MiB", ErrTooLarge, maxBody>>20)
	}
	weight, err := viewpb.Weight(body)
	if err != nil {
		return damaged(err)
	}
	if weight > maxWeight {
		return fmt.Errorf("%w: decoded, it is beyond the limit of %d MiB", ErrTooLarge, maxWeight>>20)
	}
	return nil
}
