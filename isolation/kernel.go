package isolation

import (
	"context"
	"errors"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/berth/berth/topology"
)

// These are paths as the node has them.
const (
	cgroupDir     = "/sys/fs/cgroup"
	cpuDir        = "/sys/devices/system/cpu"
	irqDir        = "/proc/irq"
	irqbalanceDir = "/run/irqbalance"
	bootIDFile    = "/proc/sys/kernel/random/boot_id"
	statusFile    = "/proc/self/status"
)

// A kernel has the settings as files, each with a value of one line. The socket of irqbalance counts as such a file,
// with the list of banned CPUs. What is gone, or has never been there, gives fs.ErrNotExist.
type kernel interface {
	read(ctx context.Context, file string) (string, error)
	write(ctx context.Context, file, value string) error
	// checkWritable writes nothing.
	checkWritable(file string) error
	list(dir string) ([]string, error)
	makeCgroup(dir string) error
	removeCgroup(dir string) error
}

// hostKernel is the real one.
type hostKernel struct {
	root, cgroupRoot string
	setUnitCPUs      func(context.Context, string, topology.Set) error
}

func (k hostKernel) locate(file string) string {
	if file == bootIDFile || file == statusFile {
		return file
	}
	if below, isCgroup := strings.CutPrefix(file, cgroupDir); isCgroup {
		return filepath.Join(k.cgroupRoot, below)
	}
	return filepath.Join(k.root, file)
}

func (k hostKernel) read(ctx context.Context, file string) (string, error) {
	if isIrqbalance(file) {
		return readBans(ctx, k.locate(file))
	}
	text, err := os.ReadFile(k.locate(file))
	return strings.TrimSpace(string(text)), err
}

func (k hostKernel) write(ctx context.Context, file, value string) error {
	if isIrqbalance(file) {
		return writeBans(ctx, k.locate(file), value)
	}
	if err := k.tellSystemd(ctx, file, value); err != nil {
		return err
	}
	opened, err := os.OpenFile(k.locate(file), os.O_WRONLY|os.O_TRUNC, 0)
	if err != nil {
		return err
	}
	_, err = opened.WriteString(value + "\n") // a write of nothing would not reach the kernel
	return errors.Join(err, opened.Close())
}

// tellSystemd is for a slice's cpuset.cpus, which systemd writes anew at each reload. It goes before the file,
// so that a file with the right value shows that systemd has that too.
func (k hostKernel) tellSystemd(ctx context.Context, file, value string) error {
	unit := path.Base(path.Dir(file))
	if path.Base(file) != cpusFile || !strings.HasSuffix(unit, ".slice") {
		return nil
	}
	if k.setUnitCPUs == nil {
		return errors.New("Config.SetUnitCPUs is needed under systemd")
	}
	cpus, err := topology.ParseSet(value)
	if err != nil {
		return err
	}
	return k.setUnitCPUs(ctx, unit, cpus)
}

func (k hostKernel) checkWritable(file string) error {
	opened, err := os.OpenFile(k.locate(file), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return opened.Close()
}

func (k hostKernel) list(dir string) (names []string, err error) {
	entries, err := os.ReadDir(k.locate(dir))
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names, err
}

func (k hostKernel) makeCgroup(dir string) error { return os.Mkdir(k.locate(dir), 0o755) } //nolint:gosec // as runtimes do

func (k hostKernel) removeCgroup(dir string) error { return os.Remove(k.locate(dir)) }
