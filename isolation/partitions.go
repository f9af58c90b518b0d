package isolation

// A container's cgroup is a "remote" partition, because its parent is none. Each of its ancestors must then list its CPUs
// in cpuset.cpus.exclusive, and no two siblings may list the same. So CPUs are first taken from the lowest cgroups up,
// and then given from the top down.

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/berth/berth/topology"
)

// The files of a cgroup.
const (
	cpusFile      = "cpuset.cpus"
	exclusiveFile = "cpuset.cpus.exclusive"
	partitionFile = "cpuset.cpus.partition"
)

// The values of partitionFile. The kernel adds " invalid" and the cause to the last two.
const (
	member     = "member"
	balanced   = "root"
	unbalanced = "isolated"
)

// A partition is a cgroup, and what it is to be. One without CPUs is to be dissolved.
type partition struct {
	partitionRecord
	cpus topology.Set
	kind string
	// pod is nil for idleCgroup, and for a cgroup whose container has no place any more.
	pod            *pinnedPod
	hasIdleThreads bool
	err            error
}

// matchPartitions reports whether each pod that wants partitions has them.
func (r *round) matchPartitions(ctx context.Context, starts []start) (hasAll bool) {
	r.isolated, _ = readSet(ctx, r.kernel, cpuDir+"/isolated") // without the file, no CPU is isolated
	r.reportNoPartitions()
	partitions := r.listPartitions(ctx, starts)
	claims := claimsOf(partitions)
	for _, file := range r.changedFiles(cgroupDir, exclusiveFile) {
		if _, isClaimed := claims[path.Dir(file)]; !isClaimed {
			claims[path.Dir(file)] = nil
		}
	}
	r.recordPartitions(partitions)
	r.createCgroups(ctx, partitions, starts)
	r.takeCPUs(ctx, partitions, claims)
	r.giveCPUs(ctx, partitions, claims)
	r.recordPartitions(r.dropDissolved(partitions))

	r.reportPartitions(partitions)
	lacksPartitions := func(pod pinnedPod) bool {
		return pod.wantsPartitions && !r.makesPartitions(&pod)
	}
	return len(r.status.Failures) == 0 && !slices.ContainsFunc(r.goal.pods, lacksPartitions)
}

// reportPartitions blames a failure of idleCgroup on the containers that rely on it.
func (r *round) reportPartitions(partitions []partition) {
	var idleErr error
	for _, p := range slices.Backward(partitions) { // idleCgroup is the last
		switch {
		case p.Cgroup == idleCgroup && !p.cpus.IsEmpty():
			idleErr = p.err
		case p.hasIdleThreads:
			r.fail(Isolation, p.pod, p.Container.ID, cmp.Or(p.err, idleErr))
		default:
			r.fail(Isolation, p.pod, p.Container.ID, p.err)
		}
	}
}

// claimsOf returns the CPUs that each ancestor of the partitions has to list.
func claimsOf(partitions []partition) map[string]topology.Set {
	claims := map[string]topology.Set{}
	for _, p := range partitions {
		for dir := path.Dir(p.Cgroup); dir != cgroupDir; dir = path.Dir(dir) {
			claims[dir] = claims[dir].Union(p.cpus)
		}
	}
	return claims
}

func fromTheTop(claims map[string]topology.Set) []string {
	return slices.Sorted(maps.Keys(claims)) // a path sorts before those that begin with it
}

// lookAtClaim returns the change after which an ancestor lists its first CPUs and the given ones.
func (r *round) lookAtClaim(ctx context.Context, cgroup string, cpus topology.Set) (change, bool) {
	return r.lookAtSet(ctx, path.Join(cgroup, exclusiveFile), cpus.Union)
}

// takeCPUs leaves no cgroup with a CPU that is not to be its own.
func (r *round) takeCPUs(ctx context.Context, partitions []partition, claims map[string]topology.Set) {
	for i := range partitions {
		p := &partitions[i]
		changes := r.planTaking(ctx, p)
		r.apply(ctx, changes)
		p.err = cmp.Or(p.err, errorOf(changes))
	}
	var changes []change
	for _, cgroup := range slices.Backward(fromTheTop(claims)) {
		if c, exists := r.lookAtClaim(ctx, cgroup, claims[cgroup]); exists && c.err == nil {
			c.to = intersection(c.from, c.to)
			changes = append(changes, c)
		}
	}
	r.apply(ctx, changes) // giveCPUs tries again what has failed
}

// planTaking dissolves an invalid partition too, since only a new one can be valid again.
func (r *round) planTaking(ctx context.Context, p *partition) (changes []change) {
	kind, cpus := r.lookAtOwn(ctx, p.Cgroup, partitionFile), r.lookAtOwn(ctx, p.Cgroup, exclusiveFile)
	if isGone(kind.err) || isGone(cpus.err) {
		return nil
	}
	cpus.to = intersection(cpus.from, p.cpus.String())
	if cpus.to == "" || strings.Contains(kind.from, "invalid") {
		kind.to = member
	}
	return []change{kind, cpus}
}

func (r *round) giveCPUs(ctx context.Context, partitions []partition, claims map[string]topology.Set) {
	var changes []change
	for _, cgroup := range fromTheTop(claims) {
		if c, exists := r.lookAtClaim(ctx, cgroup, claims[cgroup]); exists {
			changes = append(changes, c)
		}
	}
	r.apply(ctx, changes)
	for _, c := range changes {
		if claims[path.Dir(c.file)].IsEmpty() {
			r.fail(Isolation, nil, "", c.err)
		}
	}
	for i := range partitions {
		if p := &partitions[i]; !p.cpus.IsEmpty() && p.err == nil {
			p.err = r.makePartition(ctx, p, changes)
		}
	}
}

// makePartition returns an ancestor's error only if the partition lacks CPUs. It may have been for another's sake.
func (r *round) makePartition(ctx context.Context, p *partition, claims []change) error {
	cpus, kind := r.lookAtOwn(ctx, p.Cgroup, exclusiveFile), r.lookAtOwn(ctx, p.Cgroup, partitionFile)
	cpus.to = p.cpus.String()
	kind.to = p.kind
	if cpus.to != cpus.from || kind.to != kind.from {
		r.clearEndedSiblings(ctx, p)
	}
	changes := []change{cpus, kind}
	r.apply(ctx, changes)
	effective, err := readSet(ctx, r.kernel, path.Join(p.Cgroup, exclusiveFile+".effective"))
	if isGone(err) {
		return nil
	}
	if !effective.Equal(p.cpus) {
		isAbove := func(c change) bool { return c.err != nil && strings.HasPrefix(p.Cgroup, path.Dir(c.file)+"/") }
		if i := slices.IndexFunc(claims, isAbove); i >= 0 {
			return claims[i].err
		}
		err = cmp.Or(err, lacksCPUs(p, effective))
	}
	return cmp.Or(errorOf(changes), err)
}

// clearEndedSiblings is for an earlier container of the pod, whose cgroup the runtime has yet to remove.
// A partition is invalid while a sibling names any of its CPUs.
func (r *round) clearEndedSiblings(ctx context.Context, p *partition) {
	names, _ := r.kernel.list(path.Dir(p.Cgroup)) // any failure here shows in the partition
	for _, name := range names {
		sibling := path.Join(path.Dir(p.Cgroup), name)
		if sibling == p.Cgroup {
			continue
		}
		cpus, _ := readSet(ctx, r.kernel, path.Join(sibling, cpusFile))
		if cpus.Intersects(p.cpus) && r.isEmpty(ctx, sibling) {
			_ = r.kernel.write(ctx, path.Join(sibling, cpusFile), "")
		}
	}
}

// lookAtOwn is look for a file of a partition.
func (r *round) lookAtOwn(ctx context.Context, cgroup, name string) change {
	file := path.Join(cgroup, name)
	current, err := r.kernel.read(ctx, file)
	return change{file: file, from: current, to: current, err: err}
}

// intersection takes lists of CPUs that the kernel or Berth has written.
func intersection(a, b string) string {
	first, _ := topology.ParseSet(a)
	second, _ := topology.ParseSet(b)
	return first.Intersect(second).String()
}
