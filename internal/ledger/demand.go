package ledger

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// Amount is a quantity of a resource: bytes of memory or huge pages, or a number of devices.
type Amount struct {
	Resource v1.ResourceName `json:"resource"`
	Quantity int64           `json:"quantity,omitempty"`
}

// Amounts is sorted by resource, and has no zero quantities. Its methods change no operand.
type Amounts []Amount

func byResource(a, b Amount) int { return cmp.Compare(a.Resource, b.Resource) }

func (a Amounts) valid() bool {
	return slices.IsSortedFunc(a, byResource) && !slices.ContainsFunc(a, func(m Amount) bool { return m.Quantity <= 0 })
}

// Of returns the quantity of a resource.
func (a Amounts) Of(resource v1.ResourceName) int64 {
	for _, amount := range a {
		if amount.Resource == resource {
			return amount.Quantity
		}
	}
	return 0
}

// Plus returns the sum for each resource.
func (a Amounts) Plus(b Amounts) Amounts {
	if len(a) == 0 {
		return b
	}
	return a.merge(b, func(x, y int64) int64 { return x + y })
}

// Minus returns what is left of each resource, which is never below zero.
func (a Amounts) Minus(b Amounts) Amounts {
	return a.merge(b, func(x, y int64) int64 { return max(x-y, 0) })
}

// Max returns the larger quantity of each resource.
func (a Amounts) Max(b Amounts) Amounts {
	if len(a) == 0 {
		return b
	}
	return a.merge(b, func(x, y int64) int64 { return max(x, y) })
}

func (a Amounts) merge(b Amounts, combine func(x, y int64) int64) Amounts {
	if len(b) == 0 {
		return a
	}
	out := slices.Clone(a)
	for _, amount := range b {
		at, found := slices.BinarySearchFunc(out, amount, byResource)
		if !found {
			out = slices.Insert(out, at, Amount{Resource: amount.Resource})
		}
		out[at].Quantity = combine(out[at].Quantity, amount.Quantity)
	}
	return slices.DeleteFunc(out, func(amount Amount) bool { return amount.Quantity == 0 })
}

// Demand is what a container or a pod is entitled to have pinned. It follows from the manifest
// alone: the node's policies decide how much of it is acted on.
type Demand struct {
	CPUs    int     `json:"cpus,omitempty"`    // exclusive
	Memory  Amounts `json:"memory,omitempty"`  // huge pages too
	Devices Amounts `json:"devices,omitempty"` // every extended resource
}

// IsZero reports whether d asks for nothing.
func (d *Demand) IsZero() bool { return d.CPUs == 0 && len(d.Memory) == 0 && len(d.Devices) == 0 }

// Equal reports whether d and e ask for the same.
func (d Demand) Equal(e Demand) bool {
	return d.CPUs == e.CPUs && slices.Equal(d.Memory, e.Memory) && slices.Equal(d.Devices, e.Devices)
}

func (d Demand) plus(e Demand) Demand {
	return Demand{CPUs: d.CPUs + e.CPUs, Memory: d.Memory.Plus(e.Memory), Devices: d.Devices.Plus(e.Devices)}
}

// Peak works out the most that a pod needs at any one time: its effective request.
// The zero value is ready for the pod's first container.
type Peak struct{ running, peak Demand }

// Add takes the next container, in the order in which they start.
func (p *Peak) Add(kind Kind, d Demand) {
	now := p.running.plus(d)
	if kind != Init {
		p.running = now
	}
	p.peak = Demand{CPUs: max(p.peak.CPUs, now.CPUs), Memory: p.peak.Memory.Max(now.Memory), Devices: p.peak.Devices.Max(now.Devices)}
}

// Demand returns the peak so far.
func (p *Peak) Demand() Demand { return p.peak }
