// Package planner answers "what if" for one node, with the code that the node itself decides by.
//
// A [View] is a machine, its policies and the pods on it. It is immutable, is safe for concurrent use,
// and needs no disk, plugin or goroutine. Get one from [New] for an empty machine, from berth.Node.View,
// or from [Decode] for bytes that a node has served.
//
// All planning for one pod has one budget, of some tens of milliseconds at most. A call also ends soon after
// its context does, with the context's cause.
package planner

import (
	"context"
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Config is the part of a node's configuration that decides places. berth.Config describes its fields.
type Config = placement.Config

// View is a node at one moment. The zero value is not usable.
type View placement.View

// New returns the view of a machine without pods or devices. An error starts with the field at fault.
// Change nothing that config points to afterwards.
func New(config Config) (*View, error) {
	return newView(config, ledger.Parts{})
}

func newView(config Config, parts ledger.Parts) (*View, error) {
	p, err := placement.New(config)
	if err != nil {
		return nil, err
	}
	return new(View(p.At(nil))).Assemble(parts)
}

// Assemble returns a view of the same machine and policies with other devices and pods, such as another manager
// has placed. It fills in the parts' Allocatable, and returns an error if they break an invariant of the ledger.
func (v *View) Assemble(parts ledger.Parts) (*View, error) {
	parts.Allocatable = v.planner().Allocatable()
	snapshot, err := ledger.Assemble(parts)
	if err != nil {
		return nil, err
	}
	return v.at(snapshot), nil
}

func (v *View) planner() *placement.Planner { return placement.View(*v).Planner() }

func (v *View) at(snapshot *ledger.Snapshot) *View { return new(View(v.planner().At(snapshot))) }

func (v *View) until(ctx context.Context) placement.View {
	return placement.View(*v).Until(func(int) bool { return ctx.Err() != nil })
}

// Config returns the machine and its policies. Change nothing that it points to.
func (v *View) Config() Config { return v.planner().Config() }

// Ignored describes the reservations of CPUs and memory that the machine lacks.
func (v *View) Ignored() []string { return v.planner().Ignored() }

// Snapshot returns the pods and the devices.
func (v *View) Snapshot() *state.Snapshot { return placement.View(*v).Snapshot() }

// Without returns the view as it would be if the pods were gone. An unknown one is no error.
func (v *View) Without(uids ...types.UID) *View { return v.at(v.Snapshot().Without(uids...)) }

// With returns the view as it would be after the pod's admission, or the error of that admission.
func (v *View) With(ctx context.Context, pod *v1.Pod, options ...PlaceOption) (*View, error) {
	request, err := NewRequest(pod, options...)
	if err != nil {
		return nil, err
	}
	if podspec.IsFinished(pod) {
		return v, nil
	}
	planned, err := v.until(ctx).Admit(request)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	if err != nil {
		return nil, err
	}
	return v.withEntry(planned)
}

// WithGrant returns the view as it would be if a verdict of this view had come true.
func (v *View) WithGrant(grant Grant) (*View, error) {
	if grant.pod == nil {
		return v, nil
	}
	return v.withEntry(grant.pod)
}

// WithAt returns the view as it would be if a pod had these places, in place of any that it has. A place without
// a container's name is the pod's own. The places must be free, and of the sizes that the pod asks for, but
// need not be aligned: they can be another manager's choice.
func (v *View) WithAt(pod *v1.Pod, places ...Place) (*View, error) {
	entry, err := ledger.NewPod(pod)
	if err != nil {
		return nil, err
	}
	for _, place := range places {
		if err := v.put(entry, place); err != nil {
			return nil, fmt.Errorf("pod %v: %w", entry, err)
		}
	}
	entry, err = placement.View(*v).WithShares(entry)
	if err != nil {
		return nil, err
	}
	return v.withEntry(entry)
}

func (v *View) put(pod *ledger.Pod, place Place) error {
	var to *ledger.Assignment
	if c := pod.Container(place.Container); c != nil {
		to = &c.Assignment
	} else if place.Container == "" && pod.PodLevel != nil {
		to = &pod.PodLevel.Assignment
	} else {
		return fmt.Errorf("container %q: %w", place.Container, ledger.ErrNotFound)
	}
	*to = ledger.Assignment{
		Nodes: topology.SetOf(place.Nodes),
		CPUs:  topology.SetOf(place.CPUs),
		Mems:  topology.SetOf(place.Mems),
	}
	idsInRange := to.CPUs.Len() == place.CPUs.Size() && to.Mems.Len() == place.Mems.Size()
	if !idsInRange || !to.Mems.Within(v.Snapshot().Allocatable().MemoryNodes) {
		return fmt.Errorf("container %q has CPUs or memory nodes that the machine lacks", place.Container)
	}
	for _, resource := range slices.Sorted(maps.Keys(place.Devices)) {
		pool, offered := v.Snapshot().Usage().Pool(resource)
		if !offered {
			return fmt.Errorf("no plugin offers %q", resource)
		}
		grant := ledger.DeviceGrant{Resource: resource}
		for _, id := range place.Devices[resource] {
			at, listed := pool.Position(id)
			if !listed {
				return fmt.Errorf("%s has no device %q", resource, id)
			}
			grant.Devices = append(grant.Devices, pool.Devices[at])
		}
		to.Devices = append(to.Devices, grant)
	}
	return nil
}

func (v *View) withEntry(pod *ledger.Pod) (*View, error) {
	if pod == v.Snapshot().Pod(pod.UID) {
		return v, nil
	}
	snapshot, err := v.Snapshot().With(pod)
	if err != nil {
		return nil, err
	}
	return v.at(snapshot), nil
}

// CheckResize returns the error that berth.Node.Resize would.
func (v *View) CheckResize(ctx context.Context, pod *v1.Pod) error {
	request, err := ledger.NewPod(pod)
	if err != nil {
		return err
	}
	_, err = v.until(ctx).Resize(request)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}
