package class

// Threads says which of a core's hardware threads a container runs on.
type Threads string

// The ways to use a core.
const (
	AllThreads Threads = "all"
	// OnePerCore holds whole cores, as full-pcpus-only does, and runs on the first thread of each.
	OnePerCore Threads = "one-per-core"
)

// Isolation says how the kernel keeps other work off a container's exclusive CPUs.
type Isolation string

// The degrees of isolation.
const (
	// NoIsolation relies on the other containers' cpusets.
	NoIsolation Isolation = "none"
	// Partition makes the CPUs a cpuset partition, which no other cgroup can use.
	Partition Isolation = "partition"
	// Unbalanced is a partition without load balancing, and without unbound workqueues.
	Unbalanced Isolation = "unbalanced"
)

// Interrupts says whether devices may interrupt a pod's exclusive CPUs.
type Interrupts string

// The ways to treat interrupts.
const (
	SharedInterrupts Interrupts = "shared"
	// Away keeps every interrupt that can be moved off those CPUs.
	Away Interrupts = "away"
)

// AsksForPartition is false for a class that leaves that to the host's default.
func (c *Class) AsksForPartition() bool { return c.Isolation == Partition || c.Isolation == Unbalanced }

// quietField names the first field that asks for more than exclusive CPUs, or none.
func (c *Class) quietField() string {
	switch {
	case c.AsksForPartition():
		return "isolation"
	case c.Interrupts == Away:
		return "interrupts"
	case c.WakeLatency != nil:
		return "wakeLatency"
	case c.Threads == OnePerCore:
		return "threads"
	default:
		return ""
	}
}

// AsksForQuietCPUs reports whether any of isolation, interrupts, wakeLatency and threads asks for anything.
func (c *Class) AsksForQuietCPUs() bool { return c.quietField() != "" }
