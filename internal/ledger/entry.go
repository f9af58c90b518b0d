package ledger

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// An entry is one transaction as the checkpoint stores it. A snapshot is a series of them.
type entry struct {
	Offered    []v1.ResourceName `json:"offered,omitempty"`
	Withdrawn  []v1.ResourceName `json:"withdrawn,omitempty"`
	Free       []types.UID       `json:"free,omitempty"`
	Put        []*Pod            `json:"put,omitempty"`
	Unprepared []types.UID       `json:"unprepared,omitempty"`
	Claims     []*Claim          `json:"claims,omitempty"`
	// Incomplete is set when Snapshot.Incomplete changes.
	Incomplete *bool `json:"incomplete,omitempty"`
	// Cpusets is set when it changes.
	Cpusets *cpusets `json:"cpusets,omitempty"`
}

// cpusets says what the running containers' cpusets may be, for a next start under other policies.
type cpusets struct {
	Static    bool `json:"static,omitempty"`
	Unpinning bool `json:"unpinning,omitempty"`
	// Widened is as in Snapshot.
	Widened string `json:"widened,omitempty"`
}

func (s *Snapshot) cpusets() cpusets {
	return cpusets{Static: s.allocatable.StaticCPUs, Unpinning: s.unpinning, Widened: s.widened}
}

// wholeMachine names the CPUs and memory nodes of a container without limits.
func (a Allocatable) wholeMachine() string { return a.Online.String() + "/" + a.MemoryNodes.String() }

// isOutdatedOn reports whether containers without limits have to be moved on a machine, under its policies.
func (c cpusets) isOutdatedOn(a Allocatable) bool {
	return c.Unpinning || c.Static && !a.StaticCPUs || c.Widened != "" && c.Widened != a.wholeMachine()
}
