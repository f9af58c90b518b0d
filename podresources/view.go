package podresources

import (
	"slices"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/messages"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
)

// A view is the replies for one snapshot. Each is made once, when it is first asked for.
type view struct {
	snapshot *ledger.Snapshot
	// all are the pods in the order of admission, and byName those that List has.
	all    []*entry
	byUID  map[types.UID]*entry
	byName map[types.NamespacedName]*entry

	list, allocatable encoding
	machine           func() *berthv1.Machine
	state             func() *berthv1.State
}

var phases = map[ledger.Phase]berthv1.Phase{
	ledger.Admitting: berthv1.Phase_PHASE_ADMITTING, ledger.Admitted: berthv1.Phase_PHASE_ADMITTED,
	ledger.Active: berthv1.Phase_PHASE_ACTIVE, ledger.Terminating: berthv1.Phase_PHASE_TERMINATING,
}

type encoding func() ([]byte, error)

// An entry is carried from one view to the next for as long as the pod and its claims are the same.
type entry struct {
	pod       *ledger.Pod
	claims    []*ledger.Claim
	described *berthv1.Pod
	// asList is a List reply of this pod alone. Protobuf merges messages that follow each other.
	asList encoding
}

func nameOf(pod *ledger.Pod) types.NamespacedName {
	return types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}
}

// newView may be given a nil previous view.
func newView(s *ledger.Snapshot, previous *view) *view {
	pods := s.Pods()
	v := &view{snapshot: s, all: make([]*entry, len(pods)), byUID: make(map[types.UID]*entry, len(pods)), byName: make(map[types.NamespacedName]*entry, len(pods))}
	listed := listedPods(pods)
	for i, pod := range pods {
		e := previous.find(s, pod, listed[nameOf(pod)] == pod)
		if v.all[i], v.byUID[pod.UID] = e, e; e.described.GetListed() {
			v.byName[nameOf(pod)] = e
		}
	}
	v.list, v.state = sync.OnceValues(v.encodeList), sync.OnceValue(v.describeState)
	v.allocatable = sync.OnceValues(func() ([]byte, error) { return proto.Marshal(messages.Allocatable(s)) })
	if machine := s.Allocatable().Machine; previous != nil && previous.snapshot.Allocatable().Machine == machine {
		v.machine = previous.machine
	} else {
		v.machine = sync.OnceValue(func() *berthv1.Machine { return messages.Machine(machine) })
	}
	return v
}

// DescribeState returns the reply to GetState.
func DescribeState(s *state.Snapshot) *berthv1.State { return newView(s, nil).state() }

func (v *view) describeState() *berthv1.State {
	out := &berthv1.State{Revision: v.snapshot.Revision(), Machine: v.machine(), Capacity: messages.Capacity(v.snapshot)}
	for _, e := range v.all {
		out.Pods = append(out.Pods, e.described)
	}
	return out
}

// listedPods has one pod of each name. Clients look pods up by name, and must not be given a predecessor's devices.
func listedPods(pods []*ledger.Pod) map[types.NamespacedName]*ledger.Pod {
	listed := make(map[types.NamespacedName]*ledger.Pod, len(pods))
	for _, pod := range pods {
		earlier := listed[nameOf(pod)]
		if pod.Phase() != ledger.Admitting && pod.Name != "" && (earlier == nil || pod.Phase() != ledger.Terminating || earlier.Phase() == ledger.Terminating) {
			listed[nameOf(pod)] = pod
		}
	}
	return listed
}

// find returns the pod's entry in the view, or a new one.
func (v *view) find(s *ledger.Snapshot, pod *ledger.Pod, listed bool) *entry {
	var old *entry
	if v != nil {
		old = v.byUID[pod.UID]
	}
	claims := s.ClaimsOf(pod.UID)
	isSame := old != nil && old.pod == pod && slices.Equal(old.claims, claims) && old.described.GetListed() == listed
	if isSame && alignsAlike(v.snapshot, s, pod) {
		return old
	}
	described := &berthv1.Pod{
		Uid:        string(pod.UID),
		Phase:      phases[pod.Phase()],
		Order:      pod.Order,
		Resources:  messages.Pod(s, pod),
		Listed:     listed,
		Cpus:       pod.CPUs().String(),
		Alignments: describeAlignments(s, pod),
		Class:      pod.ClassName(),
	}
	if old != nil && proto.Equal(old.described, described) {
		return &entry{pod, claims, old.described, old.asList} // a container has started or stopped, which no client sees
	}
	return &entry{pod, claims, described, sync.OnceValues(func() ([]byte, error) {
		return proto.Marshal(&api.ListPodResourcesResponse{PodResources: []*api.PodResources{described.GetResources()}})
	})}
}

func (v *view) encodeList() ([]byte, error) {
	parts := make([][]byte, 0, len(v.byName))
	for _, e := range v.all {
		if !e.described.GetListed() {
			continue
		}
		part, err := e.asList()
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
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

// describeAlignments leaves out the containers that have nothing to judge.
func describeAlignments(s *ledger.Snapshot, pod *ledger.Pod) (all []*berthv1.Alignment) {
	for _, a := range planner.GrantOf(s, pod).Alignments() {
		if a != (planner.Alignment{Container: a.Container}) {
			all = append(all, &berthv1.Alignment{
				Container: a.Container,
				Numa:      string(a.NUMA),
				Pcie:      string(a.PCIe),
				CpuKind:   string(a.CPUKind),
			})
		}
	}
	return all
}

// alignsAlike reports whether a pod's alignment is sure to be judged the same in two snapshots.
func alignsAlike(a, b *ledger.Snapshot, pod *ledger.Pod) bool {
	sameInventory := func(x, y ledger.DevicePool) bool { return x.Inventory == y.Inventory }
	if pod.HasDevices() && !slices.EqualFunc(a.Usage().Devices, b.Usage().Devices, sameInventory) {
		return false
	}
	return a.Allocatable().Layout == b.Allocatable().Layout
}
