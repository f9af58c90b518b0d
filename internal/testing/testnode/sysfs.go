package testnode

import (
	"fmt"
	"testing/fstest"

	"github.com/berth/berth/topology"
)

// Sysfs returns the kernel's files for a machine with one NUMA node in each socket.
func Sysfs(machine *topology.Machine) fstest.MapFS {
	files := fstest.MapFS{}
	write := func(name, text string) { files["sys/devices/system/"+name] = &fstest.MapFile{Data: []byte(text)} }
	write("cpu/online", machine.CPUs.String())
	write("node/online", fmt.Sprint("0-", len(machine.Nodes)-1))
	for _, node := range machine.Nodes {
		write(fmt.Sprintf("node/node%d/cpulist", node.ID), node.CPUs.String())
		write(
			fmt.Sprintf("node/node%d/meminfo", node.ID),
			fmt.Sprintf("Node %d MemTotal: %d kB", node.ID, node.Memory>>10),
		)
		for _, cpu := range node.CPUs.List() {
			write(fmt.Sprintf("cpu/cpu%d/topology/core_siblings_list", cpu), node.CPUs.String())
		}
	}
	for _, core := range machine.Cores {
		for _, cpu := range core.List() {
			write(fmt.Sprintf("cpu/cpu%d/topology/thread_siblings_list", cpu), core.String())
		}
	}
	return files
}
