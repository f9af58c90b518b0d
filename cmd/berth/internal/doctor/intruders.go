package doctor

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/topology"
)

const cpuDir = "sys/devices/system/cpu"

// earlyPartitions matches the releases of Linux that have the files, and cannot make a container a partition.
// Package isolation finds that out by a write, which the doctor must not do.
var earlyPartitions = regexp.MustCompile(`^6\.(7|8|9|10)\.`)

// Pinned is a container with exclusive CPUs, and what else the kernel can still run there.
type Pinned struct {
	Subject   string     `json:"subject"`
	CPUs      string     `json:"cpus"`
	Intruders []Intruder `json:"intruders"`
}

// Intruder is a kind of work, and what would keep it away.
type Intruder struct {
	What   string `json:"what"`
	Remedy string `json:"remedy"`
}

// kernelFacts are read once for all containers.
type kernelFacts struct {
	hasPartitions bool
	// noWorkqueues are the CPUs without unbound workqueues, and noTick those without the scheduler's tick.
	noWorkqueues, noTick topology.Set
	// interrupted are the CPUs to which any device's interrupt is delivered.
	interrupted topology.Set
}

func readKernelFacts(root fs.FS) *kernelFacts {
	cpus := cgroup{root, cpuDir}
	isolated, _ := cpus.set("isolated")
	inPartitions, hasFiles := cgroup{root, cgroupRoot}.set("cpuset.cpus.isolated")
	release, _ := cgroup{root, "proc/sys/kernel"}.read("osrelease")
	facts := &kernelFacts{hasPartitions: hasFiles && !earlyPartitions.MatchString(release), noWorkqueues: isolated.Union(inPartitions)}
	facts.noTick, _ = cpus.set("nohz_full")
	interrupts, _ := fs.ReadDir(root, "proc/irq") // the host reports those that it cannot move too
	for _, interrupt := range interrupts {
		dir := cgroup{root, path.Join("proc/irq", interrupt.Name())}
		entries, _ := fs.ReadDir(root, dir.dir)
		if slices.ContainsFunc(entries, fs.DirEntry.IsDir) { // each handler has a folder
			facts.interrupted = facts.interrupted.Union(deliveredTo(dir))
		}
	}
	return facts
}

// deliveredTo leaves out the old CPU of an interrupt that has been moved, and has not fired since.
func deliveredTo(interrupt cgroup) topology.Set {
	allowed, _ := interrupt.set("smp_affinity_list")
	if effective, isShown := interrupt.set("effective_affinity_list"); isShown {
		return effective.Intersect(allowed)
	}
	return allowed
}

func (e *examination) listIntruders(c container) {
	if !placement.IsExclusive(c.pod, c.name) {
		return
	}
	if e.kernel == nil {
		e.kernel = readKernelFacts(e.Root)
	}
	own := c.pod.Container(c.name).CPUs
	intruders := []Intruder{}
	add := func(isPossible bool, what, remedy string) {
		if isPossible {
			intruders = append(intruders, Intruder{what, remedy})
		}
	}
	kind, _ := c.outer.read("cpuset.cpus.partition")
	add(kind != "root" && kind != "isolated", "host processes and pause containers", e.partitionRemedy(c, class.Partition))
	add(!own.Within(e.kernel.noWorkqueues), "the kernel's unbound workqueues",
		e.partitionRemedy(c, class.Unbalanced)+", or the boot argument isolcpus=domain")
	if c.pod.Class != nil && c.pod.Class.Interrupts == class.Away {
		add(own.Intersects(e.kernel.interrupted), "interrupts that cannot be moved", "the boot argument isolcpus=managed_irq")
	} else {
		add(true, "the devices' interrupts", e.classRemedy("interrupts: away"))
	}
	add(!own.Within(e.kernel.noTick), "the scheduler's tick and RCU callbacks", "the boot argument nohz_full")
	cores := placement.WholeCores(e.View.Config().Machine, own)
	add(!cores.Within(own), "other work on the same cores", e.classRemedy("threads: one-per-core")+", or full-pcpus-only")
	e.pinned = append(e.pinned, Pinned{Subject: c.subject, CPUs: own.String(), Intruders: intruders})
}

func (e *examination) classRemedy(field string) string {
	if e.Report.GetHost() == observerHost {
		return "a pool, and a class with " + field
	}
	return "a class with " + field
}

func (e *examination) partitionRemedy(c container, isolation class.Isolation) string {
	remedy := e.classRemedy("isolation: " + string(isolation))
	if placement.MixesCPUs(c.pod) {
		remedy += " and cpus: exclusive"
	}
	if !e.kernel.hasPartitions {
		remedy = "Linux 6.11, and " + remedy
	}
	return remedy
}

// textOfPinned has one paragraph for all the containers with the same intruders.
func textOfPinned(all []Pinned) string {
	var text strings.Builder
	for i, first := range all {
		isAlike := func(other Pinned) bool { return slices.Equal(other.Intruders, first.Intruders) }
		if slices.ContainsFunc(all[:i], isAlike) {
			continue
		}
		for _, pinned := range all[i:] {
			if isAlike(pinned) {
				fmt.Fprintf(&text, "pinned: %s, on CPUs %s\n", render.Printable(pinned.Subject), pinned.CPUs)
			}
		}
		if len(first.Intruders) == 0 {
			text.WriteString("    only the kernel's own threads for each CPU can also run there\n")
		}
		for _, intruder := range first.Intruders {
			fmt.Fprintf(&text, "    also there: %s. To stop that: %s\n", intruder.What, intruder.Remedy)
		}
	}
	return text.String()
}
