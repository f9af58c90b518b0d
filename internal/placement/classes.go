package placement

// A pod's class is settled once, at its admission. From then on the planner reads only the copy that the pod has.

import (
	"cmp"
	"errors"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
)

// A definedClass is a class as the administrator wrote it, as pods are stored with it, and as the planner acts on it.
type definedClass struct {
	written, stored *class.Class
	policy          *Policy
}

// A selectingClass is a class that has a selector.
type selectingClass struct {
	*class.Class

	selector labels.Selector
}

func (p *Planner) defineClasses() error {
	if err := p.config.Classes.Validate(); err != nil {
		return err
	}
	classes := p.config.Classes.Classes
	for i := range classes {
		if err := p.canServe(&classes[i]); err != nil {
			return fmt.Errorf("class %q: %w", classes[i].Name, err)
		}
		p.withheld = p.withheld.Union(p.withheldBy(&classes[i]))
	}
	p.sharedPool = p.cpu.SharedPool().Minus(p.withheld)
	p.own = p.resolve(nil)
	p.classes = map[string]definedClass{}
	for i := range classes {
		written := &classes[i]
		p.classes[written.Name] = definedClass{written, p.filledIn(written), p.resolve(written)}
		if written.Selector == nil {
			continue
		}
		selector, err := metav1.LabelSelectorAsSelector(written.Selector)
		if err != nil {
			return err
		}
		p.selecting = append(p.selecting, selectingClass{written, selector})
	}
	return nil
}

// SelectedClass returns the name of the first class that selects a pod with these labels, or "" if none does.
func (p *Planner) SelectedClass(namespace string, podLabels labels.Set) string {
	for _, c := range p.selecting {
		if c.Allows(namespace) && c.selector.Matches(podLabels) {
			return c.Name
		}
	}
	return ""
}

// classOf says which class applies to a pod: the one that it was admitted under, the one that it names, the first
// that selects it, or else the default. It returns nil for the node's own policy.
func (v View) classOf(request *ledger.Pod) (*class.Class, *ledger.Refusal) {
	known := v.snapshot.Pod(request.UID)
	if known != nil && known.Phase() != ledger.Admitting && known.Standing().HasManifest() {
		return known.Class, nil
	}
	p := v.planner
	selected := p.SelectedClass(request.Namespace, request.Labels)
	defined, found := p.classes[cmp.Or(request.NamedClass, selected, p.config.Classes.Default)]
	switch {
	case found && defined.written.Allows(request.Namespace):
		return defined.stored, nil
	case len(p.classes) == 0 || request.NamedClass == "":
		return request.Class, nil
	case known != nil && known.Standing() == ledger.StandingImported:
		return nil, nil // it runs already, and a refusal would end it
	default:
		return nil, p.refuseClass(request)
	}
}

// PolicyFor returns the policy under which a pod is, or would be, admitted. For a pod that names a class that it
// may not have, that is the node's own.
func (v View) PolicyFor(request *ledger.Pod) *Policy {
	c, _ := v.classOf(request)
	return v.planner.PolicyOf(c)
}

// PolicyOf returns the policy of a pod that has this class, which may be nil.
func (p *Planner) PolicyOf(c *class.Class) *Policy {
	if c == nil {
		return p.own
	}
	if defined := p.classes[c.Name]; defined.stored == c {
		return defined.policy
	}
	return p.resolve(c)
}

// WithClass returns a manifest's entry under a class, which may be nil.
func WithClass(request *ledger.Pod, c *class.Class) *ledger.Pod {
	if c == request.Class {
		return request
	}
	pod := new(*request)
	pod.Class = c
	if MixesCPUs(pod) {
		pod = pod.WithWholeCPUs()
	}
	if HasLocalRequests(pod) {
		pod = pod.WithLocalRequests()
	}
	return pod
}

func (p *Planner) refuseClass(request *ledger.Pod) *ledger.Refusal {
	var allowed, others []string
	for _, c := range p.config.Classes.Classes {
		if c.Allows(request.Namespace) {
			allowed = append(allowed, c.Name)
		} else {
			others = append(others, c.Name)
		}
	}
	detail := fmt.Sprintf("there is no class %.100q", request.NamedClass)
	_, exists := p.classes[request.NamedClass]
	if exists {
		detail = fmt.Sprintf("class %q is not for this namespace", request.NamedClass)
	}
	detail += fmt.Sprintf(
		"; namespace %.100q may use %s", request.Namespace, cmp.Or(listUpTo(maxClassNames, allowed), "none"),
	)
	if !exists && others != nil {
		detail += "; other namespaces have " + listNames(others)
	}
	return &ledger.Refusal{Reason: ledger.InvalidClass, Pod: request.String(), Detail: detail}
}

// maxClassNames keeps a refusal short enough for an event.
const maxClassNames = 32

// namingClass has a refusal name the pod's class.
func namingClass(err error, pod *ledger.Pod) error {
	if err == nil || pod == nil {
		return err
	}
	if refusal, ok := errors.AsType[*ledger.Refusal](err); ok {
		refusal.Class = pod.ClassName()
	}
	return err
}
