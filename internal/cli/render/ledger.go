package render

import (
	"strconv"

	"github.com/berth/berth/internal/ledger"
)

// Ledger has a row for each container, and one for each pod's own allocation; then one for each claim.
func Ledger(pods []*ledger.Pod, claims []*ledger.Claim) string {
	rows := [][]string{{"POD", "CLASS", "CONTAINER", "KIND", "CPUS", "MEMS", "DEVICES"}}
	add := func(pod *ledger.Pod, name string, kind ledger.Kind, a ledger.Assignment) {
		rows = append(rows, placeOf(a).row(pod.String(), pod.ClassName(), name, string(kind)))
	}
	for _, pod := range pods {
		if pod.PodLevel != nil {
			add(pod, "(pod)", "", pod.PodLevel.Assignment)
		}
		for _, c := range pod.Containers {
			add(pod, c.Name, c.Kind, c.Assignment)
		}
	}
	text := Table("", withoutUnused("CLASS", rows))
	if len(claims) == 0 {
		return text
	}
	rows = [][]string{{}, {"CLAIM", "PHASE", "DEVICES", "USERS"}}
	for _, claim := range claims {
		ids := map[string][]string{}
		for _, device := range claim.Devices("") {
			ids[device.Driver] = append(ids[device.Driver], device.Name)
		}
		rows = append(rows, []string{claim.String(), string(claim.Phase), devices(ids), strconv.Itoa(len(claim.Users))})
	}
	return text + Table("", rows)
}
