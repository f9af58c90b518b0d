//go:build vm

// Package e2e has two outside judges of berth-kubelet: Kubernetes' own node tests, and the stock kubelet.
// It also has the test of the chart. All run in guests under systemd, which the Makefile assembles.
package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/test/internal/qemu"
)

var tools = flag.String("tools", "", "the folder with guest and e2e, as the Makefile has filled them")

// The kubelets, by the names of their programs.
const (
	stock   = "kubelet"
	berthed = "berth-kubelet"
)

// kernelOptions turn off what the specs do not need, and the emulator pays for.
var kernelOptions = []string{
	"berth_test=e2e", "nokaslr", "apparmor=0", "selinux=0", "audit=0", "psi=0", "tsc=reliable",
	"transparent_hugepage=always", "irqaffinity=0", "rcupdate.rcu_expedited=1",
}

// outDir names a folder for a guest's logs and results, which stays after the test.
func outDir(parts ...string) string {
	return filepath.Join(*tools, "e2e", "out", filepath.Join(parts...))
}

// A machine is what differs between the guests.
type machine struct {
	numaNodes int
	noSMT     bool
	// small has few CPUs, which are twice as fast.
	small bool
	// realTime is for a test that keeps CPUs busy. Counting their instructions would take long.
	realTime bool
	// disk, if set, takes the place of the suite's root disk, and keeps what the guest writes. Such a guest is as fast as a small one.
	disk string
	// forIsolation has Linux 6.12, interrupts on all CPUs, and a second disk.
	forIsolation bool
}

func (m machine) cpus() int {
	switch {
	case m.small:
		return 4
	case m.numaNodes == 4 && m.noSMT:
		return 20
	default:
		return 16
	}
}

// virtualTime has the guest's clock count instructions, at 2 ns each or 1, and skip what the guest sleeps through.
// So the specs' timeouts do not depend on how fast or busy the host is.
func (m machine) virtualTime() []string {
	if m.realTime {
		return nil
	}
	if m.small || m.disk != "" {
		return []string{"-icount", "shift=0,sleep=off"}
	}
	return []string{"-icount", "shift=1,sleep=off"}
}

// runInGuest boots a guest that runs one command, and sees the folder out, emptied, as /out. It returns
// the command's exit status.
func runInGuest(t *testing.T, out string, m machine, command ...string) (status string) {
	t.Helper()
	expect.NoError(t, os.RemoveAll(out))
	expect.NoError(t, os.MkdirAll(out, 0o750))
	expect.NoError(t, os.WriteFile(filepath.Join(out, "command"), fmt.Appendln(nil, strings.Join(command, "\n")), 0o600))
	guest := qemu.Guest{
		Program: filepath.Join(*tools, "e2e", "qemu", "run"),
		Parts:   filepath.Join(*tools, "guest"), Out: out,
		Root: cmp.Or(m.disk, filepath.Join(*tools, "e2e", "root.img")), KeepsWrites: m.disk != "",
		CPUs: m.cpus(), NUMANodes: m.numaNodes, NoSMT: m.noSMT, MemoryMiB: 8192,
		KernelOptions: kernelOptions, Flags: m.virtualTime(),
	}
	if m.forIsolation {
		guest.Parts = filepath.Join(*tools, "e2e", "linux-6.12")
		guest.KernelOptions = slices.DeleteFunc(slices.Clone(kernelOptions), func(option string) bool { return option == "irqaffinity=0" })
		guest.Flags = append(guest.Flags, "-blockdev", "driver=null-co,node-name=null,read-zeroes=on",
			"-device", "virtio-blk-pci,drive=null,num-queues=2,vectors=2,addr=0x10")
	}
	expect.NoError(t, guest.Command(t.Context()).Run())
	text, err := os.ReadFile(filepath.Join(out, "status"))
	if err != nil {
		t.Fatalf("the guest has not finished its command; its logs are in %s", out)
	}
	return strings.TrimSpace(string(text))
}
