package render

import (
	"slices"
	"strings"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

// Place is what a container, or a pod as a whole, has to itself.
type Place struct {
	Name    string              `json:"name,omitempty"`
	CPUs    string              `json:"cpus"`
	Mems    string              `json:"mems"`
	Devices map[string][]string `json:"devices,omitempty"`

	Alignment Alignment `json:"alignment,omitzero"`
}

func placeOf(a ledger.Assignment) *Place {
	place := &Place{CPUs: a.CPUs.String(), Mems: a.Mems.String(), Devices: map[string][]string{}}
	for _, grant := range a.Devices {
		place.Devices[string(grant.Resource)] = slices.Sorted(slices.Values(grant.IDs()))
	}
	return place
}

// PlacesOf has no alignments without a snapshot.
func PlacesOf(s *ledger.Snapshot, pod *ledger.Pod) (places []Place) {
	alignments := map[string]Alignment{}
	if s != nil {
		for _, a := range planner.GrantOf(s, pod).Alignments() {
			alignments[a.Container] = Alignment{NUMA: string(a.NUMA), PCIe: string(a.PCIe), CPUKind: string(a.CPUKind)}
		}
	}
	add := func(name string, a ledger.Assignment, outside []ledger.OutsideDevice) {
		place := placeOf(a)
		for _, device := range outside {
			if device.Claim != "" {
				place.Devices[device.Driver] = append(place.Devices[device.Driver], device.ID)
			}
		}
		place.Name = name
		place.Alignment = alignments[name]
		places = append(places, *place)
	}
	if pod.PodLevel != nil {
		add("", pod.PodLevel.Assignment, nil)
	}
	for _, c := range pod.Containers {
		add(c.Name, c.Assignment, c.Outside)
	}
	return places
}

// row is a table's row that goes on with the CPUs, the memory nodes and the devices.
func (p Place) row(first ...string) []string {
	return append(first, p.CPUs, p.Mems, devices(p.Devices))
}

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
