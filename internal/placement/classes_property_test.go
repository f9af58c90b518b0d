package placement_test

import (
	"context"
	"fmt"
	"reflect"
	"testing"

	"pgregory.net/rapid"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/planner"
)

// asClass spells a node's policies out as the class "own".
func asClass(config berth.Config) class.Config {
	c := class.Class{
		Name:           "own",
		TopologyPolicy: config.Alignment.Policy,
		TopologyScope:  config.Alignment.Scope,
		CPUs:           class.Shared,
		Memory:         class.Unpinned,
		DevicePairing:  class.Preferred,
	}
	if options := config.CPU.Options; config.CPU.Policy == cpumanager.PolicyStatic {
		c.CPUs = class.Exclusive
		c.CPUOptions = &class.CPUOptions{
			FullPCPUsOnly:            options.FullPCPUsOnly,
			DistributeAcrossNUMA:     options.DistributeAcrossNUMA,
			DistributeAcrossCores:    options.DistributeAcrossCores,
			AlignBySocket:            options.AlignBySocket,
			PreferAlignByUncoreCache: options.PreferAlignByUncoreCache,
		}
	}
	if config.Memory.Policy != "" {
		c.Memory = class.Pinned
	}
	return class.Config{Classes: []class.Class{c}}
}

// An outcome is all of an admission but the class.
type outcome struct {
	places  []ledger.Assignment
	refusal string
}

func admitOn(t *rapid.T, view *planner.View, name string, containers []string) (*planner.View, outcome) {
	manifest := testpod.InClass("own", name, containers...)
	next, err := view.With(context.Background(), manifest)
	if err != nil {
		refusal := expect.ErrorAs[*berth.Refusal](t, err)
		refusal.Class = ""
		return view, outcome{refusal: fmt.Sprint(refusal, refusal.Retryable)}
	}
	var result outcome
	for _, a := range next.Snapshot().Pod(manifest.UID).Assignments() {
		result.places = append(result.places, *a)
	}
	return next, result
}

func TestAClassWithTheNodesOwnSettingsChangesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		config := drawConfig(t, drawShape(t))
		plain := viewOf(t, config)
		config.Classes = asClass(config)
		if rapid.Bool().Draw(t, "left out") {
			config.Classes.Classes[0] = class.Class{Name: "own"}
		}
		classy := viewOf(t, config)
		for i := range 12 {
			containers := drawContainers(t)
			var want, got outcome
			plain, want = admitOn(t, plain, fmt.Sprint("p", i), containers)
			classy, got = admitOn(t, classy, fmt.Sprint("p", i), containers)
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("%q gets %v, and without the class %v", containers, got, want)
			}
		}
	})
}

func TestAClassGivesALonePodWhatTheSameNodeWidePolicyWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		shape := drawShape(t)
		nodeWide := drawConfig(t, shape)
		// The other node has the same machine and reservations, and policies of its own.
		other := drawConfig(t, shape)
		host := testnode.Config(t, shape)
		host.Machine = nodeWide.Machine
		host.PodLevelResourceManagers = nodeWide.PodLevelResourceManagers
		host.Alignment = other.Alignment
		host.CPU.Options = other.CPU.Options
		host.CPU.Options.StrictCPUReservation = nodeWide.CPU.Options.StrictCPUReservation
		if nodeWide.CPU.Policy != "" {
			host.CPU.Reserved = nodeWide.CPU.Reserved
		}
		host.Classes = asClass(nodeWide)
		for range 8 {
			containers := drawContainers(t)
			_, want := admitOn(t, viewOf(t, nodeWide), "p", containers)
			_, got := admitOn(t, viewOf(t, host), "p", containers)
			if !reflect.DeepEqual(got, want) {
				t.Fatalf("%q gets %v, and from the node-wide policy %v", containers, got, want)
			}
		}
	})
}
