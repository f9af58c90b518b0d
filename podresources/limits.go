package podresources

import (
	"fmt"

	grpcencoding "google.golang.org/grpc/encoding"
	grpcproto "google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// The numbers of FitRequest's lists.
const (
	podsField       = 1
	withoutField    = 2
	candidatesField = 3
)

func checkLists(request *berthv1.FitRequest) error {
	switch {
	case len(request.GetPods()) > ledger.MaxPods:
		return fmt.Errorf("pods: beyond the limit of %d", ledger.MaxPods)
	case len(request.GetWithoutUids()) > ledger.MaxPods:
		return fmt.Errorf("without_uids: beyond the limit of %d", ledger.MaxPods)
	case len(request.GetCandidates()) > topology.MaxNodes:
		return fmt.Errorf("candidates: beyond the limit of %d", topology.MaxNodes)
	default:
		return nil
	}
}

// countingCodec counts a FitRequest's lists before it decodes them, since 2 bytes of a list can become 16.
type countingCodec struct{ grpcencoding.CodecV2 }

func newCountingCodec() countingCodec { return countingCodec{grpcencoding.GetCodecV2(grpcproto.Name)} }

// Unmarshal replaces a list that is too long by a blank one that checkLists refuses. An error of its own
// would reach the client with the code Internal.
func (c countingCodec) Unmarshal(data mem.BufferSlice, into any) error {
	request, isFit := into.(*berthv1.FitRequest)
	if !isFit {
		return c.CodecV2.Unmarshal(data, into)
	}
	body := data.Materialize()
	switch pods, without, candidates := countLists(body); {
	case pods > ledger.MaxPods:
		request.Pods = make([]string, ledger.MaxPods+1)
	case without > ledger.MaxPods:
		request.WithoutUids = make([]string, ledger.MaxPods+1)
	case candidates > topology.MaxNodes:
		request.Candidates = make([]int32, topology.MaxNodes+1)
	default:
		return proto.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(body, request)
	}
	return nil
}

// countLists stops at a malformed field, as the decoder will. Of packed numbers it counts the fewest
// that their bytes can be.
func countLists(body []byte) (pods, without, candidates int) {
	const longestNumber = 10
	for {
		number, _, length := protowire.ConsumeField(body)
		if length < 0 {
			return pods, without, candidates
		}
		body = body[length:]
		switch number {
		case podsField:
			pods++
		case withoutField:
			without++
		case candidatesField:
			candidates += max(length/longestNumber, 1)
		default:
		}
	}
}
