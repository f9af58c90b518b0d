package placement

import (
	"fmt"
	"slices"

	"github.com/berth/berth/internal/ledger"
)

// Admit returns the entry that an admission gives a pod: its present one if that will do. The error is a
// *ledger.Refusal or a *ledger.ResizeRequiredError. Admit, Fit and Preempt all decide by this function.
func (v View) Admit(request *ledger.Pod) (*ledger.Pod, error) {
	request, refusal := v.prepared(request)
	if refusal != nil {
		return nil, refusal
	}
	pod, err := v.newSolver().admit(v, request)
	return pod, namingClass(err, request)
}

// prepared returns a request with what only the node knows: its class, where its outside devices lie, and whether
// it must be aligned with its claims. Doing so twice changes nothing.
func (v View) prepared(request *ledger.Pod) (*ledger.Pod, *ledger.Refusal) {
	c, refusal := v.classOf(request)
	request = v.planner.located(request)
	if request.Class == nil && v.planner.requiresClaims(c) {
		request = requiringClaims(request)
	}
	return WithClass(request, c), refusal
}

func (s *solver) admit(v View, request *ledger.Pod) (*ledger.Pod, error) {
	known := v.snapshot.Pod(request.UID)
	if known == nil || known.Phase() == ledger.Admitting {
		return s.admitAfresh(v, request)
	}
	standing := known.Standing()
	switch {
	case known.IsStranger() && asksForOffered(request, v.snapshot.Usage()):
		return s.admitAfresh(v, request) // as it would be if no sweep had come first
	case standing == ledger.StandingTracked:
		return s.admitAfresh(v, withManifest(known, request))
	case standing != ledger.StandingImported && !known.SameDemands(request):
		return nil, &ledger.ResizeRequiredError{Pod: known.String()}
	case standing == ledger.StandingAdmitted:
		return known, nil
	default:
		return s.complete(v, known, request)
	}
}

// withManifest returns a known pod's entry with all that the request says. It keeps its running containers.
func withManifest(known, request *ledger.Pod) *ledger.Pod {
	pod := known.Clone()
	pod.Namespace = request.Namespace
	pod.Name = request.Name
	pod.Priority = request.Priority
	pod.Containers = request.Containers
	pod.PodLevel = request.PodLevel
	pod.Within = request.Within
	pod.Class = request.Class
	pod.NamedClass = request.NamedClass
	pod.Hint = request.Hint
	return pod
}

func admissionOf(request *ledger.Pod) goal {
	return goal{purpose: admission, pod: request, wants: wantsAll}
}

func (s *solver) admitAfresh(v View, request *ledger.Pod) (*ledger.Pod, error) {
	if v.planner.foreseesKubelet() && asksForOffered(request, v.snapshot.Usage()) {
		return s.admitAfterKubelet(v, request)
	}
	return s.admitOwn(v, request)
}

// admitOwn plans all that Berth itself gives a pod.
func (s *solver) admitOwn(v View, request *ledger.Pod) (*ledger.Pod, error) {
	others := v.othersThan(request)
	planned, outcome := v.followHint(request, others)
	if planned == nil {
		result := s.solve(admissionOf(request), others)
		if !result.placed {
			refusal := s.refuse(v, result)
			refusal.Hint = outcome
			return nil, refusal
		}
		planned = result.planned
	}
	planned.Hint = ""
	planned.Labels = nil
	planned.HintOutcome = outcome
	// Only now is it known that an obstacle is the only one, and so whether a retry can help.
	if refusal := v.obstacle(request, !planned.HoldsNothing()); refusal != nil {
		return nil, refusal
	}
	return planned, nil
}

// obstacle returns a refusal that has nothing to do with room, or nil.
func (v View) obstacle(request *ledger.Pod, needsAnything bool) *ledger.Refusal {
	s := v.snapshot
	known := s.Pod(request.UID)
	if known != nil && known.IsTrackedOnly() && !known.IsStranger() && asksForOffered(request, s.Usage()) {
		return &ledger.Refusal{
			Reason: ledger.UnexpectedAdmissionError,
			Pod:    request.String(),
			Detail: "it was started before its admission, and so without its devices",
		}
	}
	if known == nil && s.Len() >= ledger.MaxPods {
		return &ledger.Refusal{
			Reason:    ledger.UnexpectedAdmissionError,
			Pod:       request.String(),
			Detail:    fmt.Sprintf("the node is at its limit of %d pods", ledger.MaxPods),
			Retryable: len(s.Passing()) > 0,
		}
	}
	for i := range request.Containers {
		if refusal := missingPlugin(request, &request.Containers[i], s.Usage()); refusal != nil {
			return refusal
		}
	}
	if needsAnything && s.Incomplete() {
		return awaitsAdoption(request)
	}
	return nil
}

func asksForOffered(pod *ledger.Pod, usage ledger.Usage) bool {
	isOffered := func(amount ledger.Amount) bool {
		_, offered := usage.Pool(amount.Resource)
		return offered
	}
	return slices.ContainsFunc(pod.Containers, func(c ledger.Container) bool {
		return slices.ContainsFunc(c.Demand.Devices, isOffered)
	})
}

// missingPlugin refuses a container that lacks devices of a resource whose plugin is away.
func missingPlugin(pod *ledger.Pod, c *ledger.Container, usage ledger.Usage) *ledger.Refusal {
	for _, amount := range c.Demand.Devices {
		pool, offered := usage.Pool(amount.Resource)
		if offered && !pool.Connected() && c.Grant(amount.Resource) == nil {
			return &ledger.Refusal{
				Reason:    ledger.UnexpectedAdmissionError,
				Pod:       pod.String(),
				Container: c.Name,
				Detail:    "the device plugin is not connected",
				Shortfall: ledger.Shortfall{Resource: amount.Resource, Requested: amount.Quantity},
				Retryable: true,
			}
		}
	}
	return nil
}

func awaitsAdoption(pod *ledger.Pod) *ledger.Refusal {
	return &ledger.Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Pod:       pod.String(),
		Detail:    "the stored state is damaged or new, and the host has yet to say what its running containers hold",
		Retryable: true,
	}
}

// complete gives an imported or a damaged pod the demands of its manifest. It keeps what it holds as far as
// that matches them, and what is missing stays unpinned. A pod whose devices are unknown is refused.
func (s *solver) complete(v View, known, request *ledger.Pod) (*ledger.Pod, error) {
	if v.snapshot.Incomplete() {
		return nil, awaitsAdoption(request)
	}
	if !s.search.Charge(pairsCost(request) + 10*podCost(known)) {
		return nil, outOfTime(request)
	}
	pod := withManifest(known, withMatching(request, known))
	pod.Within = known.Within
	if refusal := v.snapshot.Usage().LostDevices(pod); refusal != nil {
		return nil, refusal
	}
	// After damage, a resource that nobody offers may be one whose plugin has yet to come back.
	pod.Partial = known.Standing() == ledger.StandingDamaged && missesDevices(pod)

	// The manifest's amounts can exceed what was on record, and its containers can overlap where none seemed to.
	inUse := v.othersThan(pod).usage.Memory
	if _, err := v.snapshot.With(pod); err != nil && hasShares(pod) {
		pod = v.planner.divideOrUnpin(pod, inUse)
	}
	v.planner.dropMemoryBeyond(pod, inUse)
	if _, err := v.snapshot.With(pod); err != nil {
		pod = pod.Stripped(unpin)
	}
	return pod, nil
}
