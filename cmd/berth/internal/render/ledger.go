package render

import (
	"io"
	"strconv"

	"github.com/berth/berth/internal/ledger"
)

// Ledger writes a row for each container, and one for each pod's own allocation; then one for each claim.
func Ledger(out io.Writer, pods []*ledger.Pod, claims []*ledger.Claim) error {
	rows := [][]string{{"POD", "CLASS", "CONTAINER", "KIND", "CPUS", "MEMS", "DEVICES"}}
	add := func(pod *ledger.Pod, name string, kind ledger.Kind, a ledger.Assignment) {
		held := placeOf(a)
		row := []string{pod.String(), pod.ClassName(), name, string(kind)}
		rows = append(rows, append(row, held.CPUs, held.Mems, devices(held.Devices)))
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
