// Package qemu boots the guests in which tests run kubelets and containers. A guest has no network device.
package qemu

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

const defaultCPUs = 16

// kernelOptions spare the emulator work. With norandmaps, it translates each program only once.
var kernelOptions = []string{
	"console=ttyS0", "quiet", "panic=-1", "mitigations=off", "nowatchdog", "no_timer_check", "cryptomgr.notests",
	"norandmaps", "init_on_alloc=0",
}

// Guest describes a virtual machine.
type Guest struct {
	// Program is QEMU. The default is the one on the PATH.
	Program string
	// Parts is the folder with vmlinuz and initrd.cpio.
	Parts string
	// Root is the image of the root disk. What the guest writes to it is thrown away, unless KeepsWrites is set.
	Root        string
	KeepsWrites bool
	// Out is a folder that the guest can mount by the tag "out". It gets console.log.
	Out string

	// CPUs is 16 by default. Each of two sockets has half of them.
	CPUs      int
	NUMANodes int // 2 or 4
	// NoSMT gives each core one thread. Otherwise it has two, with adjacent numbers.
	NoSMT         bool
	MemoryMiB     int
	KernelOptions []string
	// Flags are further ones for QEMU.
	Flags []string
}

// Command returns the command that runs the guest until it powers off. Ending ctx cuts its power.
func (g Guest) Command(ctx context.Context) *exec.Cmd {
	g.CPUs = cmp.Or(g.CPUs, defaultCPUs)
	threads := 2
	if g.NoSMT {
		threads = 1
	}
	writes := "snapshot=on"
	if g.KeepsWrites {
		writes = "cache=unsafe"
	}
	flags := []string{
		"-machine", "q35",
		"-accel", "tcg,thread=single,tb-size=2000",
		"-cpu", "Westmere,+pdpe1gb", // newer vector instructions are slow to emulate
		"-smp", fmt.Sprintf("%d,sockets=2,cores=%d,threads=%d", g.CPUs, g.CPUs/2/threads, threads),
		"-m", fmt.Sprintf("%dM", g.MemoryMiB),
		"-nodefaults", "-nic", "none", "-display", "none", "-no-reboot",
		"-serial", "file:" + filepath.Join(g.Out, "console.log"),
		"-kernel", filepath.Join(g.Parts, "vmlinuz"),
		"-initrd", filepath.Join(g.Parts, "initrd.cpio"),
		"-append", strings.Join(slices.Concat(kernelOptions, g.KernelOptions), " "),
		"-drive", "file=" + g.Root + ",format=raw,if=virtio," + writes,
		"-virtfs", "local,path=" + g.Out + ",mount_tag=out,security_model=none",
	}
	cmd := exec.CommandContext(ctx, cmp.Or(g.Program, "qemu-system-x86_64"), slices.Concat(flags, g.numaFlags(), g.Flags)...)
	cmd.Stderr = os.Stderr
	return cmd
}

// numaFlags share the CPUs and the memory evenly. Nodes in one socket are closer than others.
func (g Guest) numaFlags() []string {
	var nodes, distances []string
	cpusEach := g.CPUs / g.NUMANodes
	socketOf := func(node int) int { return 2 * node / g.NUMANodes }
	for node := range g.NUMANodes {
		first := node * cpusEach
		nodes = append(nodes,
			"-object", fmt.Sprintf("memory-backend-ram,id=m%d,size=%dM", node, g.MemoryMiB/g.NUMANodes),
			"-numa", fmt.Sprintf("node,nodeid=%d,memdev=m%d,cpus=%d-%d", node, node, first, first+cpusEach-1))
		for other := range node {
			distance := 21
			if socketOf(other) == socketOf(node) {
				distance = 12
			}
			distances = append(distances, "-numa", fmt.Sprintf("dist,src=%d,dst=%d,val=%d", other, node, distance))
		}
	}
	return append(nodes, distances...)
}
