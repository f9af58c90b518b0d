//go:build vm

package vm

import (
	"fmt"
	"testing"
)

// TestHardware boots a guest with isolated CPUs, a node that has only movable memory, and two PCIe switches.
func TestHardware(t *testing.T) {
	t.Parallel()
	out := outDir(t)
	guest := guestFor(t.Name(), out)
	guest.KernelOptions = append(guest.KernelOptions, "isolcpus=2,3,8,9", "memhp_default_state=online_movable")
	guest.Flags = []string{
		"-m", "slots=1,maxmem=8G",
		"-numa", "node,nodeid=2",
		"-numa", "dist,src=0,dst=2,val=40",
		"-numa", "dist,src=1,dst=2,val=40",
		"-object", "memory-backend-ram,id=far,size=3G",
		"-device", "pc-dimm,memdev=far,node=2",
	}
	guest.Flags = append(guest.Flags, pcieSwitch(1)...)
	guest.Flags = append(guest.Flags, pcieSwitch(2)...)
	finish(t, start(t.Context(), t, guest), out)
}

// pcieSwitch has two devices of different kinds behind it. Neither is a network device.
func pcieSwitch(n int) []string {
	flags := []string{
		"-device", fmt.Sprintf("pcie-root-port,id=root%d,chassis=%d,slot=0", n, n),
		"-device", fmt.Sprintf("x3130-upstream,id=switch%d,bus=root%d", n, n),
	}
	for i, device := range []string{"virtio-rng-pci", "virtio-serial-pci"} {
		port := fmt.Sprintf("port%d%d", n, i)
		flags = append(flags,
			"-device", fmt.Sprintf("xio3130-downstream,id=%s,bus=switch%d,chassis=%d,slot=%d", port, n, n, i+1),
			"-device", device+",bus="+port)
	}
	return flags
}
