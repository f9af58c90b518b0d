package isolation

// Which cgroups are to be partitions follows from the ledger's containers. The journal has those from before a restart,
// when the host may not know them yet, and those that are left to be dissolved.

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/topology"
)

// idleCgroup has no processes. It holds the other threads of the cores of one-per-core containers, so that those stay idle.
// A cgroup right below the root could not have CPUs that any of its siblings names.
const idleCgroup = cgroupDir + "/berth/idle"

func (r *round) listPartitions(ctx context.Context, starts []start) (partitions []partition) {
	elsewhere := r.findContainersElsewhere(ctx, starts)
	var taken, idle topology.Set
	// An init container's cgroup can outlast it, and its CPUs are the next container's. So the newest one wins.
	for _, record := range slices.Backward(r.knownCgroups(ctx, starts)) {
		p := partition{partitionRecord: record}
		pod, c := r.goal.find(record.Container)
		if c != nil && r.makesPartitions(pod) && !c.runsOn.Intersects(taken) && !slices.Contains(elsewhere, record.Container) {
			p.pod = pod
			p.cpus = c.runsOn
			p.kind = r.kindOf(pod, c.runsOn)
			taken = taken.Union(c.runsOn)
			idle = idle.Union(c.idle)
			p.hasIdleThreads = !c.idle.IsEmpty()
		}
		if record.Cgroup != idleCgroup && (p.pod != nil || slices.Contains(r.journal.Partitions, record)) {
			partitions = append(partitions, p)
		}
	}
	slices.Reverse(partitions)
	holder := partitionRecord{Cgroup: idleCgroup, IsCreated: true}
	if !idle.IsEmpty() || slices.Contains(r.journal.Partitions, holder) {
		partitions = append(partitions, partition{partitionRecord: holder, cpus: idle.Minus(taken), kind: unbalanced})
	}
	return partitions
}

// kindOf keeps load balancing off the CPUs that isolcpus has taken it from. The kernel allows nothing else there.
func (r *round) kindOf(pod *pinnedPod, cpus topology.Set) string {
	if pod.isolation == class.Unbalanced || cpus.Intersects(r.isolated) {
		return unbalanced
	}
	return balanced
}

// find returns nil for a container that has no exclusive CPUs, or that is known to have stopped.
func (g goal) find(running berth.RunningContainer) (*pinnedPod, *pinnedContainer) {
	for i := range g.pods {
		pod := &g.pods[i]
		for j := range pod.containers {
			c := &pod.containers[j]
			if pod.uid == running.Pod && c.name == running.Name && (pod.isUnverified || slices.Contains(c.ids, running.ID)) {
				return pod, c
			}
		}
	}
	return nil, nil
}

// knownCgroups returns the containers that the host has found running, then the journal's, and then those that are starting.
func (r *round) knownCgroups(ctx context.Context, starts []start) []partitionRecord {
	var found, starting []partitionRecord
	for _, c := range r.goal.runningContainers() {
		record, isRecorded := r.locate(c)
		if isRecorded || record.Cgroup == "" {
			continue
		}
		r.notePodsCgroup(path.Dir(path.Dir(record.Cgroup)))
		switch isPopulated := r.isPopulated(ctx, record.Cgroup); {
		case isStarting(starts, c) && (isPopulated || r.config.CreatesCgroups):
			record.IsCreated = !isPopulated
			starting = append(starting, record)
		case isPopulated:
			found = append(found, record)
		}
	}
	return slices.Concat(found, r.journal.Partitions, starting)
}

// locate returns a record without a cgroup if neither the journal nor the host knows of one.
func (r *round) locate(c berth.RunningContainer) (record partitionRecord, isRecorded bool) {
	for _, record := range r.journal.Partitions {
		if record.Container == c {
			return record, true
		}
	}
	record.Container = c
	if cgroup := path.Clean("/" + r.config.CgroupOf(c)); cgroup != "/" {
		record.Cgroup = path.Join(cgroupDir, cgroup)
	}
	return record, false
}

// isPopulated and isEmpty are both false for a cgroup that does not exist.
func (r *round) isPopulated(ctx context.Context, cgroup string) bool {
	return r.hasEvent(ctx, cgroup, "populated 1")
}

func (r *round) isEmpty(ctx context.Context, cgroup string) bool {
	return r.hasEvent(ctx, cgroup, "populated 0")
}

func (r *round) hasEvent(ctx context.Context, cgroup, event string) bool {
	events, _ := r.kernel.read(ctx, path.Join(cgroup, "cgroup.events"))
	return strings.Contains(events, event)
}

func isStarting(starts []start, c berth.RunningContainer) bool {
	return slices.ContainsFunc(starts, func(s start) bool { return s.container == c })
}

func (g goal) runningContainers() (running []berth.RunningContainer) {
	for _, pod := range g.pods {
		for _, c := range pod.containers {
			for _, id := range c.ids {
				if pod.wantsPartitions {
					running = append(running, berth.RunningContainer{Pod: pod.uid, Name: c.name, ID: id})
				}
			}
		}
	}
	return running
}

func (r *round) recordPartitions(partitions []partition) {
	var records []partitionRecord
	for _, p := range partitions {
		records = append(records, p.partitionRecord)
	}
	if !slices.Equal(records, r.journal.Partitions) {
		r.journal.Partitions = records
		r.journal.isDirty = true
	}
}

// createCgroups makes a container's cgroup only once. If it is gone later, the container has ended.
func (r *round) createCgroups(ctx context.Context, partitions []partition, starts []start) {
	for i := range partitions {
		p := &partitions[i]
		if !p.IsCreated || p.cpus.IsEmpty() || !isStarting(starts, p.Container) && p.Cgroup != idleCgroup {
			continue
		}
		if _, err := r.kernel.read(ctx, path.Join(p.Cgroup, partitionFile)); err == nil {
			continue
		}
		p.err = r.journal.save()
		if p.err == nil && p.Cgroup == idleCgroup {
			p.err = makeCpuset(ctx, r.kernel, path.Dir(idleCgroup))
		}
		if p.err == nil {
			p.err = makeCpuset(ctx, r.kernel, p.Cgroup)
		}
	}
}

// dropDissolved returns the partitions that the journal still needs.
func (r *round) dropDissolved(partitions []partition) (rest []partition) {
	for _, p := range partitions {
		if !p.cpus.IsEmpty() || p.err != nil {
			rest = append(rest, p)
			continue
		}
		// A cgroup that the runtime has removed, or that has processes, is no longer Berth's concern.
		if p.IsCreated {
			_ = r.kernel.removeCgroup(p.Cgroup)
		}
		if p.Cgroup == idleCgroup {
			_ = r.kernel.removeCgroup(path.Dir(idleCgroup))
		}
	}
	return rest
}

func lacksCPUs(p *partition, effective topology.Set) error {
	return fmt.Errorf("%s has the exclusive CPUs %q, and should have %q", p.Cgroup, effective, p.cpus)
}
