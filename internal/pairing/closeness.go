package pairing

import (
	"maps"
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// Closeness returns how many steps of their PCI paths, up to [topology.SameRootPort], any two of a container's
// resources share: each device of the scarcer with one of the other, of its own. The outside devices of each DRA driver
// count as one resource, and so do all the other outside devices. It is not known unless two have paths.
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
	byDriver := map[string][]topology.PCIPath{}
	for _, device := range c.Outside {
		if device.PCI != "" {
			byDriver[device.Driver] = append(byDriver[device.Driver], device.PCI.Bridge())
		}
	}
	resources := make([][]topology.PCIPath, len(c.Devices))
	hasPath := func(d ledger.Device) bool { return d.PCI != "" }
	for i, grant := range c.Devices {
		if !slices.ContainsFunc(grant.Devices, hasPath) {
			continue
		}
		for _, device := range grant.Devices {
			resources[i] = append(resources[i], device.PCI.Bridge())
		}
	}
	resources = slices.AppendSeq(resources, maps.Values(byDriver))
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
// Of several, those without any known path are passed over, as long as two remain. The required outside devices count
// as one resource, since Berth does not choose them.
func SharesRootPorts(c *state.Container) bool {
	outside := c.RequiredOutside()
	for i := range outside {
		outside[i].Driver = ""
	}
	steps, known := Closeness(&ledger.Container{Outside: outside, Assignment: c.Assignment})
	if !known {
		return len(c.Devices)+min(len(outside), 1) < 2
	}
	return steps == topology.SameRootPort
}
