package isolation

import (
	"context"
	"path"
	"strings"

	"github.com/berth/berth/topology"
)

// notePodsCgroup is for the times when no pinned container runs, and so none shows where the pods' cgroups are.
func (r *round) notePodsCgroup(cgroup string) {
	if r.config.PartitionsByDefault && r.journal.PodsCgroup != cgroup && strings.HasPrefix(cgroup, cgroupDir+"/") {
		r.journal.PodsCgroup = cgroup
		r.journal.isDirty = true
	}
}

// qosCgroup returns the parent of the pods of one QoS class.
func qosCgroup(pods, class string) string {
	if prefix, isSlice := strings.CutSuffix(path.Base(pods), ".slice"); isSlice {
		return path.Join(pods, prefix+"-"+class+".slice")
	}
	return path.Join(pods, class)
}

// matchConfinement keeps Burstable and BestEffort pods in the shared pool while any exclusive CPU lacks its partition.
// That holds for a pod that starts while the host is away, too.
func (r *round) matchConfinement(ctx context.Context, hasAllPartitions bool) {
	if r.journal.PodsCgroup == "" {
		return
	}
	var allowed topology.Set
	if !hasAllPartitions && r.isVersion2(ctx) {
		allowed = r.goal.shared
	}
	var changes []change
	for _, class := range []string{"burstable", "besteffort"} {
		file := path.Join(qosCgroup(r.journal.PodsCgroup, class), cpusFile)
		if _, isChanged := r.journal.Settings[file]; !isChanged && allowed.IsEmpty() {
			continue
		}
		if c, exists := r.lookAtConfinement(ctx, file, allowed); exists {
			changes = append(changes, c)
		}
	}
	r.apply(ctx, changes)
	if err := errorOf(changes); err != nil {
		r.status.Failures = append(r.status.Failures, Failure{Field: Isolation, Err: err, isDefault: !allowed.IsEmpty()})
	} else if r.goal.pods == nil {
		r.journal.PodsCgroup = ""
		r.journal.isDirty = true
	}
}

// lookAtConfinement takes an empty first value for all CPUs, which means the same.
// The kernel does not let a cgroup with processes go back to an empty list.
func (r *round) lookAtConfinement(ctx context.Context, file string, allowed topology.Set) (change, bool) {
	all, err := readSet(ctx, r.kernel, cpuDir+"/possible")
	if err != nil {
		return change{err: err}, true
	}
	c, exists := r.lookAtSet(ctx, file, func(first topology.Set) topology.Set {
		if first.IsEmpty() {
			first = all
		}
		if !first.Intersects(allowed) {
			return first
		}
		return first.Intersect(allowed)
	})
	if exists && c.err == nil && *c.first == "" {
		c.first = new(all.String())
	}
	return c, exists
}

// isVersion2 is false under cgroup v1, where a cpuset cannot be narrower than its children's.
func (r *round) isVersion2(ctx context.Context) bool {
	_, err := r.kernel.read(ctx, cgroupDir+"/cgroup.controllers")
	return err == nil
}
