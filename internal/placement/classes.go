package placement

// A pod's class is settled once, at its admission, with the node's own settings filled in. From then on the
// planner reads only the copy that the pod has.

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// A definedClass is a class as the administrator wrote it, and as pods get it.
type definedClass struct{ written, resolved *class.Class }

func (p *Planner) defineClasses() error {
	if err := p.config.Classes.Validate(); err != nil {
		return err
	}
	p.classes = map[string]definedClass{}
	for i := range p.config.Classes.Classes {
		written := &p.config.Classes.Classes[i]
		resolved := p.filledIn(*written)
		if err := p.canServe(written, resolved); err != nil {
			return fmt.Errorf("class %q: %w", written.Name, err)
		}
		p.classes[written.Name] = definedClass{written, resolved}
		if written.CPUKind == topology.IsolatedCPU {
			p.withheld = p.layout.CPUsOf(topology.IsolatedCPU).Intersect(p.cpu.SharedPool())
		}
		if !p.withheld.IsEmpty() && p.withheld.Equal(p.cpu.SharedPool()) {
			return fmt.Errorf(
				"class %q: cpuKind: the isolated CPUs %v are all that the shared pool has", written.Name, p.withheld,
			)
		}
	}
	p.sharedPool = p.cpu.SharedPool().Minus(p.withheld)
	return nil
}

func (p *Planner) filledIn(c class.Class) *class.Class {
	node := p.config.CPU.Options
	c.Namespaces = nil
	c.TopologyPolicy = cmp.Or(c.TopologyPolicy, p.config.Alignment.Policy, topology.PolicyNone)
	c.TopologyScope = cmp.Or(c.TopologyScope, p.config.Alignment.Scope, topology.ScopeContainer)
	c.CPUOptions = new(*cmp.Or(c.CPUOptions, &class.CPUOptions{
		FullPCPUsOnly:            node.FullPCPUsOnly,
		DistributeAcrossNUMA:     node.DistributeAcrossNUMA,
		DistributeAcrossCores:    node.DistributeAcrossCores,
		AlignBySocket:            node.AlignBySocket,
		PreferAlignByUncoreCache: node.PreferAlignByUncoreCache,
	}))
	c.CPUs = cmp.Or(c.CPUs, class.Exclusive)
	c.Memory = cmp.Or(c.Memory, class.Pinned)
	c.DevicePairing = cmp.Or(c.DevicePairing, class.Preferred)
	return &c
}

// cpuOptionsOf has the node's strict-cpu-reservation.
func (p *Planner) cpuOptionsOf(c *class.Class) cpumanager.Options {
	if c.CPUOptions == nil {
		return p.config.CPU.Options
	}
	return cpumanager.Options{
		FullPCPUsOnly:            c.CPUOptions.FullPCPUsOnly,
		StrictCPUReservation:     p.config.CPU.Options.StrictCPUReservation,
		DistributeAcrossNUMA:     c.CPUOptions.DistributeAcrossNUMA,
		DistributeAcrossCores:    c.CPUOptions.DistributeAcrossCores,
		AlignBySocket:            c.CPUOptions.AlignBySocket,
		PreferAlignByUncoreCache: c.CPUOptions.PreferAlignByUncoreCache,
	}
}

// canServe refuses a class that would silently do less than it says.
func (p *Planner) canServe(written, resolved *class.Class) error {
	const needsStatic = "needs the node's cpuManagerPolicy to be static"
	options := p.cpuOptionsOf(resolved)
	switch {
	case !p.cpu.Static() && written.CPUs != "" && written.CPUs != class.Shared:
		return fmt.Errorf("cpus: %q %s", written.CPUs, needsStatic)
	case !p.cpu.Static() && written.CPUKind != "":
		return errors.New("cpuKind: " + needsStatic)
	case !p.cpu.Static() && options != (cpumanager.Options{}):
		return errors.New("cpuOptions: " + needsStatic)
	case !p.memory.Static() && written.Memory != "" && written.Memory != class.Unpinned:
		return fmt.Errorf("memory: %q needs the node's memoryManagerPolicy to be Static", written.Memory)
	case options.AlignBySocket && resolved.TopologyPolicy == topology.PolicySingleNUMANode:
		return fmt.Errorf("cpuOptions: %w", errSocketsOnOneNode)
	}
	if err := p.cpu.CheckOptions(options); err != nil {
		return fmt.Errorf("cpuOptions: %w", err)
	}
	return nil
}

// classify returns a request under the class that its pod has already, or else under the one that it names.
func (p *Planner) classify(request, known *ledger.Pod) (*ledger.Pod, *ledger.Refusal) {
	if known != nil && known.Phase() != ledger.Admitting {
		if standing := known.Standing(); standing == ledger.StandingAdmitted || standing == ledger.StandingDamaged {
			return request.WithClass(known.Class), nil
		}
	}
	if len(p.classes) == 0 {
		return request, nil
	}
	name := cmp.Or(request.NamedClass, p.config.Classes.Default)
	if defined, found := p.classes[name]; found && defined.written.Allows(request.Namespace) {
		return request.WithClass(defined.resolved), nil
	}
	// An imported pod runs already, and a refusal would end it.
	if request.NamedClass == "" || known != nil && known.Standing() == ledger.StandingImported {
		return request, nil
	}
	return request, p.refuseClass(request)
}

// UnderClass is for a pod whose places somebody else has chosen. It gives it its class, and divides split memory.
func (v View) UnderClass(placed *ledger.Pod) (*ledger.Pod, error) {
	pod, refusal := v.prepared(placed)
	if refusal != nil {
		return nil, refusal
	}
	if pod.Policy().Memory != class.Split {
		return pod, nil
	}
	isWide := func(a *ledger.Assignment) bool { return a.Mems.Len() > 1 }
	narrow := withMemory(pod, func(a *ledger.Assignment) bool { return !isWide(a) })
	divided, fits := v.planner.withNewShares(pod, v.othersThan(pod).usage.Memory.With(narrow...), isWide)
	if !fits {
		return nil, fmt.Errorf("pod %v holds more memory than its nodes have left", pod)
	}
	return divided, nil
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
	if refusal, ok := errors.AsType[*ledger.Refusal](err); ok && pod != nil {
		refusal.Class = pod.Policy().Name
	}
	return err
}
