package isolation

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/berth/berth/topology"
)

const (
	podsCgroup = cgroupDir + "/kubepods"
	irqbalance = irqbalanceDir + "/irqbalance7.sock"
)

// A model is a kernel in memory, with the rules of Linux 6.12 that matter here.
type model struct {
	all topology.Set
	// files has what is read just as it was written.
	files map[string]string
	// populated has every cgroup, and whether it has processes.
	populated map[string]bool
	// managed has the affinity files that cannot be written.
	managed map[string]bool
	// bans is what irqbalance was last told. Its file has what it shows.
	bans string
	// isOld leaves out remote partitions.
	isOld bool

	writes []string
	// beforeWrite and afterWrite can kill the reconciler.
	beforeWrite, afterWrite func()
}

func newModel(cpus, interrupts int) *model {
	m := &model{populated: map[string]bool{cgroupDir: true}, managed: map[string]bool{}, beforeWrite: func() {}, afterWrite: func() {}}
	m.all = setOf(fmt.Sprint("0-", cpus-1))
	m.files = map[string]string{
		bootIDFile:                            "first",
		statusFile:                            "CapEff:\t0000000000200002",
		cpuDir + "/online":                    m.all.String(),
		cpuDir + "/possible":                  m.all.String(),
		cgroupDir + "/cgroup.controllers":     "cpuset",
		cgroupDir + "/cgroup.subtree_control": "cpuset",
		cgroupDir + "/cpuset.cpus.isolated":   "",
		defaultAffinityFile:                   strings.Repeat(",ffffffff", cpus/32)[min(cpus/32, 1):] + strings.Repeat("f", cpus%32/4),
	}
	for cpu := range cpus {
		m.files[latencyFile(cpu)] = anyLatency
	}
	for irq := range interrupts {
		m.addInterrupt(irq, m.all.String())
	}
	for _, cgroup := range []string{"", "/burstable", "/besteffort"} {
		m.addCgroup(podsCgroup+cgroup, true)
	}
	return m
}

func setOf(list string) topology.Set {
	set, _ := topology.ParseSet(list) // the tests' lists are good
	return set
}

func affinityFile(irq int) string { return fmt.Sprintf("%s/%d/%s", irqDir, irq, affinityName) }

func (m *model) addInterrupt(irq int, cpus string) {
	m.files[affinityFile(irq)] = cpus
	m.files[fmt.Sprintf("%s/%d/device%[2]d", irqDir, irq)] = ""
}

func (m *model) makeOld() {
	m.isOld = true
	delete(m.files, cgroupDir+"/cpuset.cpus.isolated")
}

func (m *model) startIrqbalance(banned string) {
	m.bans = banned
	m.files[irqbalance] = banned
}

// scan is irqbalance's, after which it shows its bans.
func (m *model) scan() {
	if _, runs := m.files[irqbalance]; runs {
		m.files[irqbalance] = m.bans
	}
}

func (m *model) addCgroup(cgroup string, isPopulated bool) {
	if _, exists := m.populated[cgroup]; !exists {
		m.files[cgroup+"/"+cpusFile] = ""
		m.files[cgroup+"/"+exclusiveFile] = ""
		m.files[cgroup+"/"+partitionFile] = member
		m.files[cgroup+"/cgroup.subtree_control"] = ""
	}
	m.populated[cgroup] = isPopulated
}

// dropCgroup is the runtime's removal, which takes the children too.
func (m *model) dropCgroup(cgroup string) {
	maps.DeleteFunc(m.files, func(file, _ string) bool { return strings.HasPrefix(file, cgroup+"/") })
	maps.DeleteFunc(m.populated, func(dir string, _ bool) bool { return strings.HasPrefix(dir+"/", cgroup+"/") })
}

func (m *model) effective(cgroup string) topology.Set {
	if cgroup == cgroupDir {
		return m.all
	}
	return setOf(m.files[cgroup+"/"+exclusiveFile]).Intersect(m.effective(path.Dir(cgroup)))
}

// partitions returns the valid ones.
func (m *model) partitions() map[string]string {
	found := map[string]string{}
	for cgroup := range m.populated {
		if kind := m.files[cgroup+"/"+partitionFile]; kind == balanced || kind == unbalanced {
			found[cgroup] = kind + " " + m.effective(cgroup).String()
		}
	}
	return found
}

func (m *model) read(_ context.Context, file string) (string, error) {
	isPopulated, isCgroup := m.populated[path.Dir(file)]
	switch name := path.Base(file); {
	case isCgroup && name == exclusiveFile+".effective":
		return m.effective(path.Dir(file)).String(), nil
	case isCgroup && name == "cgroup.events" && isPopulated:
		return "populated 1", nil
	case isCgroup && name == "cgroup.events":
		return "populated 0", nil
	}
	value, exists := m.files[file]
	if !exists {
		return "", fs.ErrNotExist
	}
	return value, nil
}

func (m *model) write(_ context.Context, file, value string) error {
	m.beforeWrite()
	defer m.afterWrite()
	m.writes = append(m.writes, file)
	if err := m.checkWrite(file, value); err != nil {
		return err
	}
	switch {
	case file == irqbalance:
		m.bans = value
	case path.Base(file) == partitionFile && m.files[file] != member && value != member && !m.isValid(path.Dir(file)):
		// It stays invalid until it has been a member.
	default:
		m.files[file] = strings.TrimPrefix(value, "+")
	}
	if strings.HasPrefix(file, cgroupDir) {
		m.invalidate()
	}
	return nil
}

func (m *model) isValid(cgroup string) bool {
	return !strings.Contains(m.files[cgroup+"/"+partitionFile], "invalid")
}

func (m *model) invalidate() {
	for cgroup := range m.partitions() {
		if m.isOld || m.effective(cgroup).IsEmpty() || m.isNamedBySibling(cgroup, cpusFile, m.effective(cgroup)) {
			m.files[cgroup+"/"+partitionFile] += " invalid (Invalid cpu list in cpuset.cpus.exclusive)"
		}
	}
}

func (m *model) checkWrite(file, value string) error {
	if _, exists := m.files[file]; !exists {
		return fs.ErrNotExist
	}
	cgroup := path.Dir(file)
	switch name := path.Base(file); {
	case m.managed[file]:
		return syscall.EIO
	case name == affinityName && !setOf(value).Intersects(m.all):
		return syscall.EINVAL
	case name == cpusFile && value == "" && m.populated[cgroup]:
		return syscall.ENOSPC
	case name == exclusiveFile && m.isNamedBySibling(cgroup, exclusiveFile, setOf(value)):
		return syscall.EINVAL
	}
	return nil
}

func (m *model) isNamedBySibling(cgroup, name string, cpus topology.Set) bool {
	for sibling := range m.populated {
		if sibling != cgroup && path.Dir(sibling) == path.Dir(cgroup) && cpus.Intersects(setOf(m.files[sibling+"/"+name])) {
			return true
		}
	}
	return false
}

func (m *model) checkWritable(file string) error {
	_, err := m.read(context.Background(), file)
	return err
}

func (m *model) list(dir string) (names []string, _ error) {
	for file := range m.files {
		if below, isBelow := strings.CutPrefix(file, dir+"/"); isBelow {
			name, _, _ := strings.Cut(below, "/")
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

func (m *model) makeCgroup(dir string) error {
	m.beforeWrite()
	defer m.afterWrite()
	if _, exists := m.populated[dir]; exists {
		return fs.ErrExist
	}
	m.addCgroup(dir, false)
	return nil
}

func (m *model) removeCgroup(dir string) error {
	m.beforeWrite()
	defer m.afterWrite()
	for cgroup, isPopulated := range m.populated {
		if cgroup == dir && isPopulated || path.Dir(cgroup) == dir {
			return syscall.EBUSY
		}
	}
	m.dropCgroup(dir)
	return nil
}

// values leaves out what makes no difference: controllers that have been enabled, and a cpuset that names every CPU.
func (m *model) values() map[string]string {
	values := maps.Clone(m.files)
	for file, value := range values {
		if path.Base(file) == cpusFile && value == m.all.String() {
			values[file] = ""
		}
	}
	maps.DeleteFunc(values, func(file, _ string) bool { return path.Base(file) == "cgroup.subtree_control" })
	return values
}

func differences(got, want map[string]string) (lines []string) {
	both := maps.Clone(got)
	maps.Copy(both, want)
	for _, key := range slices.Sorted(maps.Keys(both)) {
		a, inGot := got[key]
		if b, inWant := want[key]; a != b || inGot != inWant {
			lines = append(lines, fmt.Sprintf("%s: got %q (%t), want %q (%t)", key, a, inGot, b, inWant))
		}
	}
	return lines
}
