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
}

func (s *Snapshot) cpusets() cpusets {
	return cpusets{Static: s.allocatable.StaticCPUs, Unpinning: s.unpinning}
}
