package pairing

import (
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Closeness returns how many steps of their PCI paths, up to [topology.SameRootPort], any two of a container's
// resources share: each device of the scarcer with one of the other, of its own. Its outside devices count as
// one resource. It is not known unless two have paths.
func Closeness(c *state.Container) (steps int, known bool) {
	resources := bridgesOf(c)
	steps = topology.SameRootPort
	for i, first := range resources {
		for _, second := range resources[:i] {
			for steps > 0 && !areMatched(first, second, steps) {
				steps--
			}
		}
	}
	return steps, len(resources) > 1
}

// bridgesOf returns each device's bridge, for the resources of which any is known.
func bridgesOf(c *ledger.Container) [][]topology.PCIPath {
	resources := make([][]topology.PCIPath, 1+len(c.Devices))
	for _, device := range c.Outside {
		if device.PCI != "" {
			resources[0] = append(resources[0], device.PCI.Bridge())
		}
	}
	hasPath := func(d ledger.Device) bool { return d.PCI != "" }
	for i, grant := range c.Devices {
		if !slices.ContainsFunc(grant.Devices, hasPath) {
			continue
		}
		for _, device := range grant.Devices {
			resources[1+i] = append(resources[1+i], device.PCI.Bridge())
		}
	}
	return slices.DeleteFunc(resources, func(bridges []topology.PCIPath) bool { return bridges == nil })
}

func areMatched(a, b []topology.PCIPath, steps int) bool {
	unmatched := map[topology.PCIPath]int{}
	for _, bridge := range a {
		unmatched[bridge.Prefix(steps)]++
	}
	pairs := 0
	for _, bridge := range b {
		if prefix := bridge.Prefix(steps); prefix != "" && unmatched[prefix] > 0 {
			unmatched[prefix]--
			pairs++
		}
	}
	return pairs == min(len(a), len(b))
}

// SharesRootPorts reports whether a container meets devicePairing: required. One with a single resource does.
// Of several, those without any known path are passed over, as long as two remain.
func SharesRootPorts(c *state.Container) bool {
	steps, known := Closeness(c)
	if !known {
		return len(c.Devices)+min(len(c.Outside), 1) < 2
	}
	return steps == topology.SameRootPort
}
