package render

import (
	"strings"

	berthv1 "github.com/berth/berth/api/v1"
)

// Alignment says how well what a container has to itself goes together. The JSON names are the output of berth plan.
type Alignment struct {
	NUMA    string `json:"numa,omitempty"`
	PCIe    string `json:"pcie,omitempty"`
	CPUKind string `json:"cpuKind,omitempty"`
}

func alignmentOf(a *berthv1.Alignment) Alignment {
	return Alignment{NUMA: a.GetNuma(), PCIe: a.GetPcie(), CPUKind: a.GetCpuKind()}
}

func (a Alignment) String() string {
	var parts []string
	for _, part := range [][2]string{{"numa", a.NUMA}, {"pcie", a.PCIe}, {"cpus", a.CPUKind}} {
		if part[1] != "" {
			parts = append(parts, part[0]+"="+part[1])
		}
	}
	return strings.Join(parts, ",")
}
