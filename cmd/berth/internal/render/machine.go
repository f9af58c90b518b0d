package render

import (
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/berth/berth/topology"
)

// Machine writes a summary, and a row for each NUMA node.
func Machine(out io.Writer, m *topology.Machine) error {
	_, err := fmt.Fprintf(out, "CPUs: %d   cores: %d   L3 groups: %d   sockets: %d   NUMA nodes: %d\n\n",
		m.CPUs.Size(), len(m.Cores), len(m.Caches), len(m.Sockets), len(m.Nodes))
	if err != nil {
		return err
	}
	rows := [][]string{{"NODE", "MEMORY", "HUGE PAGES", "CPUS"}}
	unplaced := m.CPUs
	for _, node := range m.Nodes {
		var pools []string
		for _, pages := range node.HugePages {
			if pages.Count > 0 {
				pools = append(pools, fmt.Sprintf("%d x %s", pages.Count, size(pages.Size)))
			}
		}
		rows = append(rows, []string{strconv.Itoa(node.ID), size(node.Memory), strings.Join(pools, ", "), node.CPUs.String()})
		unplaced = unplaced.Difference(node.CPUs)
	}
	if !unplaced.IsEmpty() {
		rows = append(rows, []string{"none", "", "", unplaced.String()})
	}
	return table(out, "", rows)
}
