package render

import (
	"io"
	"strconv"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/ledger"
)

// Ledger writes a row for each container, and one for each pod's own allocation; then one for each claim.
func Ledger(out io.Writer, pods []*ledger.Pod, claims []*ledger.Claim) error {
	rows := [][]string{{"POD", "CLASS", "CONTAINER", "KIND", "CPUS", "MEMS", "DEVICES"}}
	add := func(pod *ledger.Pod, name string, kind ledger.Kind, a ledger.Assignment) {
		ids := map[v1.ResourceName][]string{}
		for _, grant := range a.Devices {
			ids[grant.Resource] = grant.IDs()
		}
		row := []string{pod.String(), pod.Policy().Name, name, string(kind)}
		rows = append(rows, append(row, a.CPUs.String(), a.Mems.String(), devices(ids)))
	}
	for _, pod := range pods {
		if pod.PodLevel != nil {
			add(pod, "(pod)", "", pod.PodLevel.Assignment)
		}
		for _, c := range pod.Containers {
			add(pod, c.Name, c.Kind, c.Assignment)
		}
	}
	if err := table(out, "", withoutUnused("CLASS", rows)); err != nil || len(claims) == 0 {
		return err
	}
	rows = [][]string{{}, {"CLAIM", "PHASE", "DEVICES", "USERS"}}
	for _, claim := range claims {
		ids := map[string][]string{}
		for _, device := range claim.Devices("") {
			ids[device.Driver] = append(ids[device.Driver], device.Name)
		}
		rows = append(rows, []string{claim.String(), string(claim.Phase), devices(ids), strconv.Itoa(len(claim.Users))})
	}
	return table(out, "", rows)
}
