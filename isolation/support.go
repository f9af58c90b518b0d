package isolation

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/berth/berth/topology"
)

const (
	probeCgroup = cgroupDir + "/berth-probe"
	capSysAdmin = 21
)

var errOldKernel = errors.New("a container's partition needs cgroup v2 and Linux 6.11 or later")

// support says why the node cannot serve a field. Each is found out once, when it is first asked.
type support map[Field]func() error

func newSupport(k kernel) support {
	if _, err := k.read(context.Background(), path.Join(probeCgroup, exclusiveFile)); err == nil {
		_ = k.removeCgroup(probeCgroup) // a killed process has left it, and the next probe tries again
	}
	once := func(check func() error) func() error {
		return sync.OnceValue(func() error {
			if err := check(); err != nil {
				return lastingError{err}
			}
			return nil
		})
	}
	return support{
		Isolation:   once(func() error { return checkPartitions(context.Background(), k) }),
		Interrupts:  once(func() error { return k.checkWritable(defaultAffinityFile) }),
		WakeLatency: once(func() error { return k.checkWritable(latencyFile(0)) }),
	}
}

// checkPartitions goes by what the kernel does, since distributions backport this.
//
// From 6.7 to 6.10 the files exist, but each ancestor's cpuset.cpus must name the CPUs too, and no sibling's may.
// The kubelet's cgroups are not like that.
func checkPartitions(ctx context.Context, k kernel) error {
	if _, err := k.read(ctx, cgroupDir+"/cpuset.cpus.isolated"); err != nil {
		return errOldKernel
	}
	if !hasSysAdmin(ctx, k) {
		return errors.New("a partition needs the capability SYS_ADMIN")
	}
	if err := makeCpuset(ctx, k, probeCgroup); err != nil {
		return err
	}
	return errors.Join(probeExclusiveCPUs(ctx, k), k.removeCgroup(probeCgroup))
}

// probeExclusiveCPUs only claims a CPU, which takes it from nobody. A CPU that another cgroup has claimed is refused.
func probeExclusiveCPUs(ctx context.Context, k kernel) error {
	online, err := readSet(ctx, k, cpuDir+"/online")
	for cpu := range online.All() {
		if err = k.write(ctx, path.Join(probeCgroup, exclusiveFile), strconv.Itoa(cpu)); err == nil {
			break
		}
	}
	if err != nil {
		return err
	}
	effective, err := k.read(ctx, path.Join(probeCgroup, exclusiveFile+".effective"))
	if err == nil && effective == "" {
		return errOldKernel
	}
	// A removed cgroup keeps its claim for a moment.
	return errors.Join(err, k.write(ctx, path.Join(probeCgroup, exclusiveFile), ""))
}

func hasSysAdmin(ctx context.Context, k kernel) bool {
	status, _ := k.read(ctx, statusFile) // without it, there is no match
	found := regexp.MustCompile(`CapEff:\s*(\w+)`).FindStringSubmatch(status)
	if found == nil {
		return false
	}
	capabilities, err := strconv.ParseUint(found[1], 16, 64)
	return err == nil && capabilities&(1<<capSysAdmin) != 0
}

// makeCpuset makes a cgroup that has the cpuset controller's files, unless it exists.
func makeCpuset(ctx context.Context, k kernel, cgroup string) error {
	control := path.Join(path.Dir(cgroup), "cgroup.subtree_control")
	controllers, err := k.read(ctx, control)
	if err == nil && !slices.Contains(strings.Fields(controllers), "cpuset") {
		err = k.write(ctx, control, "+cpuset")
	}
	if err == nil {
		err = k.makeCgroup(cgroup)
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

func readSet(ctx context.Context, k kernel, file string) (topology.Set, error) {
	text, err := k.read(ctx, file)
	if err != nil {
		return nil, err
	}
	set, err := topology.ParseSet(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file, err)
	}
	return set, nil
}
