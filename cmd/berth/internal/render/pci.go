package render

import (
	"fmt"
	"strconv"

	"github.com/berth/berth/topology"
)

// pciClasses are those of the devices that pods ask for.
var pciClasses = map[uint8]string{
	0x01: "storage",
	0x02: "network",
	0x03: "display",
	0x0b: "processor",
	0x12: "accelerator",
}

// pciRows has one row for the devices of a class on each bus, such as a NIC and its virtual functions.
func pciRows(devices []topology.PCIDevice) (rows [][]string) {
	type kind struct {
		bridge topology.PCIPath
		class  uint8
	}
	counts := map[kind]int{}
	for _, device := range devices {
		counts[kind{device.Path.Bridge(), device.Class}]++
	}
	for _, device := range devices {
		key := kind{device.Path.Bridge(), device.Class}
		if counts[key] == 0 || pciClasses[device.Class] == "" {
			continue
		}
		node := ""
		if device.Node >= 0 {
			node = strconv.Itoa(device.Node)
		}
		where := string(device.Path)
		if counts[key] > 1 {
			where += fmt.Sprintf(" and %d more", counts[key]-1)
		}
		rows = append(rows, []string{node, pciClasses[device.Class], where})
		delete(counts, key)
	}
	return rows
}
