package ledger

import (
	"fmt"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/podspec"
)

// Reason is the short cause of a refusal.
type Reason string

// The kubelet's reasons for refusing a pod.
const (
	TopologyAffinityError   Reason = "TopologyAffinityError"
	SMTAlignmentError       Reason = "SMTAlignmentError"
	EmptyPodSharedPoolError Reason = "EmptyPodSharedPoolError"
	// UnexpectedAdmissionError is the kubelet's word for all else, plain shortage included.
	UnexpectedAdmissionError Reason = "UnexpectedAdmissionError"
	// Infeasible is for a change that no resize can make.
	Infeasible Reason = "Infeasible"
	// InvalidClass is for a pod that names a class that does not exist, or that its namespace may not use.
	InvalidClass Reason = "InvalidClass"
)

// The reasons for refusing to start a container.
const (
	PodTerminating  Reason = "PodTerminating"
	DevicesNotReady Reason = "DevicesNotReady"
	ClaimsNotReady  Reason = "ClaimsNotReady"
	EmptySharedPool Reason = "EmptySharedPool"
)

// Refusal is the error for a pod that cannot be admitted, or a container that cannot start.
type Refusal struct {
	Reason    Reason
	Pod       string // namespace/name
	Container string // empty if the pod was judged as a whole
	Class     string // empty if the pod has none
	// Shortfall is the resource at fault, if there is one.
	Shortfall
	// Alongside are further resources that would each fit, but not on the same nodes.
	Alongside []Shortfall
	// Detail says what stood in the way.
	Detail string
	// Retryable is true only if the obstacle passes by itself: a pod that is terminating or being
	// admitted, a plugin that is absent, slow or failing, or a lack of time to plan. For a resize it is
	// true whenever the pod would fit without its neighbours.
	Retryable bool
	// Hint says why the pod's berth/place was ignored, if it has one.
	Hint HintOutcome
	// Err is the cause, if that is an error: a plugin's, or the lack of time.
	Err error
}

// Shortfall compares a request with what is free, in CPUs, bytes or devices.
type Shortfall struct {
	Resource  v1.ResourceName
	Requested int64
	Free      []NodeAmount
}

// NoNode stands for the NUMA node of devices that have none.
const NoNode = -1

// NodeAmount is a quantity on one NUMA node.
type NodeAmount struct {
	Node     int
	Quantity int64
}

// Error returns at most 4 KiB.
func (r *Refusal) Error() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: pod %s", r.Reason, r.Pod)
	if r.Class != "" {
		fmt.Fprintf(&text, " of class %s", r.Class)
	}
	if r.Container != "" {
		fmt.Fprintf(&text, ", container %s", clip.Name(r.Container))
	}
	text.WriteString(": " + r.Detail)
	if r.Err != nil {
		text.WriteString(": " + clip.Error(r.Err).Error())
	}
	if r.Resource != "" {
		r.describe(&text)
	}
	for _, shortfall := range r.Alongside {
		shortfall.describe(&text)
	}
	return clip.Text(text.String(), clip.MaxMessage)
}

// Unwrap returns Err.
func (r *Refusal) Unwrap() error { return r.Err }

func (s Shortfall) describe(text *strings.Builder) {
	fmt.Fprintf(text, "; %s: %s requested", s.Resource, s.Format(s.Requested))
	for i, free := range s.Free {
		text.WriteString(", ")
		if i == 0 {
			text.WriteString("free ")
		}
		text.WriteString(s.Format(free.Quantity))
		if free.Node == NoNode {
			text.WriteString(" on no NUMA node")
		} else {
			fmt.Fprintf(text, " on node %d", free.Node)
		}
	}
}

// Format returns a quantity of the resource as a manifest would have it.
func (s Shortfall) Format(quantity int64) string {
	if s.Resource == v1.ResourceCPU || podspec.IsExtended(s.Resource) {
		return strconv.FormatInt(quantity, 10)
	}
	return resource.NewQuantity(quantity, resource.BinarySI).String()
}

// ResizeRequiredError is an admission's error for a known pod that now asks for other exclusive CPUs,
// pinned memory or devices. The pod keeps what it holds.
type ResizeRequiredError struct {
	Pod string // namespace/name
}

func (e *ResizeRequiredError) Error() string {
	return fmt.Sprintf("pod %s is already admitted with other requests: changing them is a Resize, not an admission", e.Pod)
}
