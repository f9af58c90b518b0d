package render

import (
	"io"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/state"
)

// Ledger writes a row for each container, and one for each pod's own allocation.
func Ledger(out io.Writer, pods []*state.Pod) error {
	rows := [][]string{{"POD", "CONTAINER", "KIND", "CPUS", "MEMS", "DEVICES"}}
	add := func(pod *state.Pod, name string, kind state.Kind, a state.Assignment) {
		ids := map[v1.ResourceName][]string{}
		for _, grant := range a.Devices {
			ids[grant.Resource] = grant.IDs()
		}
		rows = append(rows, []string{pod.String(), name, string(kind), a.CPUs.String(), a.Mems.String(), devices(ids)})
	}
	for _, pod := range pods {
		if pod.PodLevel != nil {
			add(pod, "(pod)", "", pod.PodLevel.Assignment)
		}
		for _, c := range pod.Containers {
			add(pod, c.Name, c.Kind, c.Assignment)
		}
	}
	return table(out, "", rows)
}
