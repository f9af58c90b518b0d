package isolation

import (
	"reflect"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// A goal is all that the ledger says about the kernel's settings. The zero value asks for none.
type goal struct {
	pods []pinnedPod
	// The last three are empty if there are no such pods.
	online, held, shared topology.Set
}

// A pinnedPod has exclusive CPUs, and something to be done for them.
type pinnedPod struct {
	uid  types.UID
	name string
	cpus topology.Set

	// isolation is what its class says, and may be empty.
	isolation class.Isolation
	// wantsPartitions is set by that or by the host's default.
	wantsPartitions bool
	// sharing is set if its containers share CPUs, so that they cannot be partitions.
	sharing        error
	interruptsAway bool
	// wakeLatency is negative for no limit.
	wakeLatency time.Duration

	containers []pinnedContainer
	// isUnverified is set after a restart, until it is known which of its containers run.
	isUnverified bool
}

type pinnedContainer struct {
	name string
	// runsOn and idle add up to its exclusive CPUs.
	runsOn, idle topology.Set
	// ids are those of its instances that may be running.
	ids []string
}

func goalOf(s *state.Snapshot, config Config) goal {
	var g goal
	for _, pod := range s.Pods() {
		if podHasSettings(pod, config) {
			g.pods = append(g.pods, describePod(s, pod, config))
		}
	}
	if g.pods != nil {
		g.online = s.Allocatable().Online
		g.held = s.Usage().CPUs
		g.shared = s.SharedCPUs()
	}
	return g
}

func (g goal) equals(other goal) bool { return reflect.DeepEqual(g, other) }

func podHasSettings(pod *state.Pod, config Config) bool {
	if pod == nil || pod.Phase() == state.Admitting || pod.CPUs().IsEmpty() {
		return false
	}
	return fieldsOf(pod.Class) != nil || takesDefault(pod, config)
}

// hasSettings is true of a container in its pod's own pool too, which has no partition.
func hasSettings(pod *state.Pod, container string, config Config) bool {
	if !podHasSettings(pod, config) {
		return false
	}
	return placement.IsExclusive(pod, container) || hasOwnPool(pod)
}

// hasOwnPool reports whether any container runs on what the others leave of the pod's CPUs.
func hasOwnPool(pod *state.Pod) bool {
	if pod.PodLevel == nil || pod.PodLevel.CPUs.IsEmpty() {
		return false
	}
	for _, c := range pod.Containers {
		if !placement.IsExclusive(pod, c.Name) {
			return true
		}
	}
	return false
}

func sharingOf(pod *state.Pod) error {
	switch {
	case placement.MixesCPUs(pod):
		return errMixedCPUs
	case hasOwnPool(pod):
		return errOwnPool
	default:
		return nil
	}
}

func takesDefault(pod *state.Pod, config Config) bool {
	return config.PartitionsByDefault && (pod.Class == nil || pod.Class.Isolation == "")
}

func describePod(s *state.Snapshot, pod *state.Pod, config Config) pinnedPod {
	p := pinnedPod{
		uid:             pod.UID,
		name:            pod.String(),
		cpus:            pod.CPUs(),
		wantsPartitions: takesDefault(pod, config),
		sharing:         sharingOf(pod),
		wakeLatency:     -1,
		isUnverified:    pod.IsUnverified(),
	}
	if c := pod.Class; c != nil {
		p.isolation = c.Isolation
		p.wantsPartitions = p.wantsPartitions || c.AsksForPartition()
		p.interruptsAway = c.Interrupts == class.Away
		if c.WakeLatency != nil {
			p.wakeLatency = c.WakeLatency.Duration
		}
	}
	for _, c := range pod.Containers {
		if hasSettings(pod, c.Name, config) {
			runsOn := placement.ThreadsInUse(s, pod, c.CPUs)
			p.containers = append(p.containers, pinnedContainer{c.Name, runsOn, c.CPUs.Minus(runsOn), idsOf(pod, c.Name)})
		}
	}
	return p
}

func idsOf(pod *state.Pod, container string) (ids []string) {
	for _, run := range pod.Runs() {
		if run.Name == container && run.ID != "" {
			ids = append(ids, run.ID)
		}
	}
	return ids
}

// fieldsOf returns those in which a class, which may be nil, asks for something by name.
func fieldsOf(c *class.Class) (fields []Field) {
	if c == nil {
		return nil
	}
	if c.AsksForPartition() {
		fields = append(fields, Isolation)
	}
	if c.Interrupts == class.Away {
		fields = append(fields, Interrupts)
	}
	if c.WakeLatency != nil {
		fields = append(fields, WakeLatency)
	}
	return fields
}
