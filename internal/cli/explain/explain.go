// Package explain says why a pod is where it is, or why it was refused. It runs the planner again, on the state
// that the node had just before the admission.
package explain

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// maxNodes bounds how many NUMA nodes are spoken of one by one.
const maxNodes = 8

// IsNamed takes a name, namespace/name or UID.
func IsNamed(pod *ledger.Pod, name string) bool {
	return slices.Contains([]string{pod.Name, pod.String(), string(pod.UID)}, name)
}

// Policy describes what a pod is placed under.
func Policy(before *planner.View, pod *ledger.Pod) string {
	policy := policyOf(before, pod)
	text := fmt.Sprintf("the topology policy %s, in the scope %s", policy.Alignment.Policy, policy.Alignment.Scope)
	if policy.Class != "" {
		return fmt.Sprintf("the class %s, with %s", policy.Class, text)
	}
	return text
}

func policyOf(view *planner.View, pod *ledger.Pod) *placement.Policy {
	return placement.View(*view).Planner().PolicyOf(pod.Class)
}

// A question is a pod's request, and a view of the node without that pod.
type question struct {
	view    placement.View
	request *ledger.Pod
}

func ask(before *planner.View, pod *ledger.Pod) question {
	request := pod.Stripped(func(a *ledger.Assignment) { *a = ledger.Assignment{} })
	request.Order = 0
	return question{placement.View(*before.Without(pod.UID)), request}
}

// under returns the question for a pod of class c, and false if the node cannot have that class. It replaces the
// node's class of the same name. The other classes stay, since they can withhold CPUs.
func (q question) under(c class.Class) (question, bool) {
	config := q.view.Planner().Config()
	c.Name = cmp.Or(c.Name, "explained")
	c.Namespaces = nil
	// A pod's copy has every field filled in, and a node without the static policies refuses those.
	if !q.view.Snapshot().Allocatable().StaticCPUs {
		c.CPUs = ""
	}
	if len(q.view.Snapshot().Allocatable().Memory) == 0 {
		c.Memory = ""
	}
	isReplaced := func(other class.Class) bool { return other.Name == c.Name }
	config.Classes.Classes = append(slices.DeleteFunc(slices.Clone(config.Classes.Classes), isReplaced), c)
	p, err := placement.New(config)
	if err != nil {
		return q, false
	}
	request := q.request.Clone()
	request.NamedClass = c.Name
	return question{p.At(q.view.Snapshot()), request}, true
}

func (q question) answer() (*ledger.Pod, *ledger.Refusal) {
	pod, err := q.view.Admit(q.request)
	if err == nil {
		return pod, nil
	}
	if refusal, ok := errors.AsType[*ledger.Refusal](err); ok {
		return nil, refusal
	}
	return nil, &ledger.Refusal{Reason: ledger.UnexpectedAdmissionError, Pod: q.request.String(), Detail: err.Error()}
}

func (q question) fits() bool {
	_, refusal := q.answer()
	return refusal == nil
}

// Hint says what an admission did with the pod's hint.
func Hint(outcome ledger.HintOutcome) string {
	const (
		followed = "its hint (" + planner.HintAnnotation + ") was followed: the scheduler chose the place at its admission"
		ignored  = "its hint (" + planner.HintAnnotation + ") was ignored: "
	)
	switch outcome {
	case ledger.HintFollowed:
		return followed
	case ledger.HintOtherDevices:
		return followed + ". A hinted device was taken, so it got another on the same NUMA nodes"
	case ledger.HintsOff:
		return ignored + "the node does not follow hints"
	case ledger.HintForOtherPod:
		return ignored + "it was written for another pod, as happens when a pod is copied"
	case ledger.HintMalformed:
		return ignored + "it cannot be read, or an older scheduler wrote it"
	case ledger.HintUnavailable:
		return ignored + "the place was not free, or the pod's policy does not allow it"
	default:
		return fmt.Sprintf("its hint (%s) had the outcome %.100q", planner.HintAnnotation, outcome)
	}
}

// Claims says where each device of a pod's claims is.
func Claims(pod *ledger.Pod) (facts []string) {
	for _, c := range pod.Containers {
		for _, device := range c.Outside {
			if device.Claim == "" {
				continue
			}
			where := "on NUMA node " + device.Nodes.String()
			if device.Nodes.IsEmpty() {
				where = "on an unknown NUMA node: its ResourceSlice does not say which, or could not be read"
			}
			const form = "container %s has the device %s of %s, from the claim %s, which is %s"
			facts = append(facts, fmt.Sprintf(form, c.Name, device.ID, device.Driver, device.Claim, where))
		}
	}
	return facts
}

// Place says why the planner gave a pod its NUMA nodes, and no others. It says nothing if a hint chose them.
func Place(before *planner.View, pod *ledger.Pod) (reasons []string) {
	if pod.HoldsNothing() {
		return []string{whyNothing(before, pod)}
	}
	if pod.HintOutcome == ledger.HintFollowed || pod.HintOutcome == ledger.HintOtherDevices {
		return nil
	}
	q := ask(before, pod)
	if pod.Class != nil {
		q, _ = q.under(*pod.Class) // the node may have changed the class since
	}
	used := q.view.Planner().NodesOf(pod)
	var roomy topology.Set
	refused := 0
	for node := range q.view.Snapshot().Allocatable().Nodes.All() {
		if used.Len() == 1 && used.Has(node) {
			continue
		}
		confined := question{q.view, q.request.Clone()}
		confined.request.Within = topology.NewSet(node)
		_, refusal := confined.answer()
		switch {
		case refusal == nil:
			bitset.Add(&roomy, node)
		case refused < maxNodes:
			reasons = append(
				reasons, fmt.Sprintf("NUMA node %d alone could not hold it: %s", node, shortage(refusal, node)),
			)
			refused++
		}
	}
	planned, _ := q.answer()
	why := ranking(before, pod)
	if planned == nil || !q.view.Planner().NodesOf(planned).Equal(used) {
		why = "it was placed beside other pods, by a kubelet, or by an earlier release of Berth"
	}
	if !roomy.IsEmpty() {
		reasons = append(reasons, fmt.Sprintf("NUMA node %v could have held all of it, but %s", roomy, why))
	}
	if reasons == nil {
		reasons = []string{"the machine has one NUMA node"}
	}
	if planned != nil && !planned.CPUs().Equal(pod.CPUs()) {
		reasons = append(reasons, fmt.Sprintf("planned afresh on that state, it would get CPUs %v", planned.CPUs()))
	}
	return reasons
}

func whyNothing(before *planner.View, pod *ledger.Pod) string {
	isGuaranteed := func(c ledger.Container) bool { return len(c.Demand.Memory) > 0 }
	asks := pod.PodLevel != nil || slices.ContainsFunc(pod.Containers, isGuaranteed)
	switch {
	case pod.IsTrackedOnly():
		return "its manifest was not known, so it ran in the shared pool"
	case pod.Unpinned:
		return "it has lost its place to a change of the machine or the policies, and there is no room for another"
	case !asks:
		return "it is not Guaranteed, and has no devices, so it runs in the shared pool"
	case !before.Snapshot().Allocatable().StaticCPUs:
		return "the node's cpuManagerPolicy is none"
	case !policyOf(before, pod).PinsCPUs:
		return "its class keeps it in the shared pool"
	case pod.PodLevel != nil:
		return "its pod-level resources are not pinned: that needs PodLevelResourceManagers, and a Guaranteed pod"
	default:
		return "it asks for no whole number of CPUs, and memory is not pinned"
	}
}

// shortage describes what one NUMA node lacked.
func shortage(refusal *ledger.Refusal, node int) string {
	var parts []string
	for _, s := range append([]ledger.Shortfall{refusal.Shortfall}, refusal.Alongside...) {
		at := slices.IndexFunc(s.Free, func(free ledger.NodeAmount) bool { return free.Node == node })
		var free int64
		if at >= 0 {
			free = s.Free[at].Quantity
		}
		if s.Resource != "" && free < s.Requested {
			parts = append(
				parts, fmt.Sprintf("%s: %s requested, %s free", s.Resource, s.Format(s.Requested), s.Format(free)),
			)
		}
	}
	return cmp.Or(strings.Join(parts, "; "), refusal.Detail)
}

func ranking(before *planner.View, pod *ledger.Pod) string {
	node := before.Config().Alignment
	switch {
	case pod.HasOutside(func(device ledger.OutsideDevice) bool { return device.Preferred && device.IsLocated() }):
		return "the nodes of its claims' devices come first"
	case len(before.Snapshot().Usage().Local) > 0:
		return "the nodes that leave shared-local containers their requests come first, and then the lowest"
	case policyOf(before, pod).Alignment.Policy == topology.PolicyNone:
		return "the policy none packs CPUs over the whole machine, and aligns nothing"
	case node.Strategy != "":
		return fmt.Sprintf("the strategy is %s", node.Strategy)
	default:
		return "each container takes the lowest of the nodes that suit it"
	}
}
