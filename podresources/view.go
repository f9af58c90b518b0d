package podresources

import (
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/state"
)

// A view is the replies for one snapshot. Each is encoded once, when it is first asked for.
type view struct {
	snapshot          *state.Snapshot
	pods              []*listedPod // in the order of admission
	byName            map[types.NamespacedName]*listedPod
	list, allocatable encoding
}

type encoding func() ([]byte, error)

// A listedPod is carried from one view to the next for as long as the pod's entry and claims are the same.
type listedPod struct {
	pod    *state.Pod
	claims []*state.Claim
	// asList is a List reply of this pod alone. Protobuf merges messages that follow each other.
	asList encoding
}

func nameOf(pod *state.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// newView may be given a nil previous view.
func newView(snapshot *state.Snapshot, previous *view) *view {
	v := &view{snapshot: snapshot, byName: make(map[types.NamespacedName]*listedPod, snapshot.Len())}
	for _, pod := range snapshot.Pods() {
		// Clients look pods up by name, and must not be given a predecessor's devices.
		earlier := v.byName[nameOf(pod)]
		if pod.Phase() == state.Admitting || pod.Name == "" || earlier != nil && pod.Phase() == state.Terminating && earlier.pod.Phase() != state.Terminating {
			continue
		}
		listed := previous.find(snapshot, pod)
		v.pods, v.byName[nameOf(pod)] = append(v.pods, listed), listed
	}
	if len(v.pods) > len(v.byName) {
		v.pods = slices.DeleteFunc(v.pods, func(listed *listedPod) bool { return v.byName[nameOf(listed.pod)] != listed })
	}
	v.list = sync.OnceValues(v.encodeList)
	v.allocatable = sync.OnceValues(func() ([]byte, error) { return proto.Marshal(DescribeAllocatable(snapshot)) })
	return v
}

// find returns the pod's listing in the view, or a new one.
func (v *view) find(s *state.Snapshot, pod *state.Pod) *listedPod {
	claims := s.ClaimsOf(pod.UID)
	if v != nil {
		if listed := v.byName[nameOf(pod)]; listed != nil && listed.pod == pod && slices.Equal(listed.claims, claims) {
			return listed
		}
	}
	described := Describe(s, pod) // now, so that the listing does not keep the snapshot alive
	return &listedPod{pod: pod, claims: claims, asList: sync.OnceValues(func() ([]byte, error) {
		return proto.Marshal(&api.ListPodResourcesResponse{PodResources: []*api.PodResources{described}})
	})}
}

func (v *view) encodeList() ([]byte, error) {
	parts := make([][]byte, len(v.pods))
	for i, listed := range v.pods {
		var err error
		if parts[i], err = listed.asList(); err != nil {
			return nil, err
		}
	}
	return slices.Concat(parts...), nil
}

// preEncoded fills an empty reply with bytes that gRPC sends as they are: unknown fields are copied.
func preEncoded[M proto.Message](reply M, encode encoding) (M, error) {
	data, err := encode()
	if err != nil {
		return reply, status.Errorf(codes.Internal, "encode the reply: %v", err)
	}
	reply.ProtoReflect().SetUnknown(data)
	return reply, nil
}
