package scheduler

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"unique"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// A request is a pod in one scheduling cycle, with what is the same for every node.
type request struct {
	// pod has no hint, whatever its author has written.
	pod *v1.Pod
	// entry is the pod as the planner takes it. It is nil if the manifest is invalid, and then there is an error.
	entry   *state.Pod
	invalid error
	// plain is the pod without the devices of its claims.
	plain option

	hasClaims bool
	// claims is nil if the pod has none, or if they cannot be steered.
	claims *podClaims

	signature unique.Handle[string]
	// isJudged is false for a pod that a node has no reason to refuse.
	isJudged, canBeHinted bool
	// waitsForView keeps it off a node that has Berth and no usable view.
	waitsForView bool

	// refusedOn has the ids of nodes. waitingPods.mu guards it.
	refusedOn topology.Set
	// awaitsCertainty is set if a later view may let it preempt.
	awaitsCertainty atomic.Bool
}

func (c *cluster) newRequest(pod *v1.Pod) *request {
	r := &request{
		pod:          withHint(pod, ""),
		signature:    unique.Make(signatureOf(pod)),
		hasClaims:    c.dra.hasClaims(pod),
		isJudged:     needsPlace(pod) || namesClass(pod),
		canBeHinted:  canBeHinted(pod),
		waitsForView: (mayHoldAnything(pod) || namesClass(pod)) && !bringsUpNode(pod),
	}
	r.entry, r.invalid = planner.NewRequest(r.pod)
	r.plain = r.with(nil)
	return r
}

// An option is a pod with one allocation of its claims.
type option struct {
	*request

	// allocation is nil if the pod has no claims, or if their devices are not known.
	allocation *allocation
	// entry is the request's with those devices.
	entry   *state.Pod
	outline placement.Outline
}

func (r *request) with(a *allocation) option {
	o := option{request: r, allocation: a, entry: a.applyTo(r.entry)}
	if o.entry != nil {
		o.outline = placement.OutlineOf(o.entry)
	}
	return o
}

// mayHaveHint is false while the pod's devices are unknown, since a hint would then keep it from them.
func (o *option) mayHaveHint() bool { return o.canBeHinted && (!o.hasClaims || o.allocation != nil) }

// needsPlace is false for a pod of which no node's planner takes notice.
func needsPlace(pod *v1.Pod) bool { return len(pod.Spec.ResourceClaims) > 0 || mayHoldAnything(pod) }

func namesClass(pod *v1.Pod) bool { return pod.Annotations[class.Annotation] != "" }

// mayHoldAnything is false for a pod to which no node gives anything of its own.
func mayHoldAnything(pod *v1.Pod) bool {
	if qos := pod.Status.QOSClass; qos != v1.PodQOSBurstable && qos != v1.PodQOSBestEffort {
		return true
	}
	return slices.ContainsFunc(pod.Spec.Containers, mayAskForDevices) ||
		slices.ContainsFunc(pod.Spec.InitContainers, mayAskForDevices)
}

func mayAskForDevices(c v1.Container) bool {
	for name := range c.Resources.Limits {
		if strings.Contains(string(name), "/") {
			return true
		}
	}
	return false
}

// canBeHinted is false if a hint could make the pod's annotations too large.
func canBeHinted(pod *v1.Pod) bool {
	size := len(planner.HintAnnotation) + podspec.MaxHint
	for key, value := range pod.Annotations {
		if key != planner.HintAnnotation {
			size += len(key) + len(value)
		}
	}
	return size <= apivalidation.TotalAnnotationSizeLimitB
}

// withHint returns the pod as its node would see it. It shares all else with the original.
func withHint(pod *v1.Pod, hint string) *v1.Pod {
	if pod.Annotations[planner.HintAnnotation] == hint && pod.UID == podspec.RuntimeUID(pod) {
		return pod
	}
	hinted := *pod
	hinted.UID = podspec.RuntimeUID(pod)
	hinted.Annotations = map[string]string{}
	maps.Copy(hinted.Annotations, pod.Annotations)
	hinted.Annotations[planner.HintAnnotation] = hint
	return &hinted
}
