package berth

import (
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// These types are described under the same names in package planner: see go doc planner.Grant.
//
//nolint:revive // each aliased type has its own comment
type (
	Grant       = planner.Grant
	Place       = planner.Place
	Alignment   = planner.Alignment
	PlaceOption = planner.PlaceOption

	FitQuery = planner.FitQuery
	Verdict  = planner.Verdict

	PreemptQuery     = planner.PreemptQuery
	DisruptionBudget = planner.DisruptionBudget
	Eviction         = planner.Eviction
	Extender         = planner.Extender
	ExtenderError    = planner.ExtenderError
)

// Near aligns containers with devices that Berth does not give out. See [planner.Near].
func Near(devices ...topology.OutsideDevice) PlaceOption { return planner.Near(devices...) }

// NearClaims puts containers near the devices of their ResourceClaims, if there is room. See [planner.NearClaims].
func NearClaims(devices ...topology.OutsideDevice) PlaceOption { return planner.NearClaims(devices...) }

// OnNode keeps all that the pod holds on one NUMA node, under any policy, or has it refused.
func OnNode(id int) PlaceOption { return planner.OnNode(id) }
