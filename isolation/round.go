package isolation

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/topology"
)

// roundTimeout is for systemd and irqbalance.
const roundTimeout = 5 * time.Second

// memory is what one round tells the next. A new process can do without it.
type memory struct {
	// emptySince has the containers that have been started, and have not been seen in their cgroups.
	emptySince map[berth.RunningContainer]time.Time
	// refused are the writes to interrupts that cannot be moved, by file.
	refused map[string]change
	// sent is what each irqbalance was last told.
	sent map[string]string
}

func newMemory() memory { return memory{refused: map[string]change{}, sent: map[string]string{}} }

// A round compares every setting with the goal, and writes those that differ.
type round struct {
	*Reconciler
	goal   goal
	status Status
	// isolated are the CPUs in the boot argument isolcpus=domain.
	isolated topology.Set
}

func (r *Reconciler) reconcile(ctx context.Context, goal goal, starts []start) *Status {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	if !r.journal.isLoaded {
		boot, _ := r.kernel.read(ctx, bootIDFile) // every Linux has it
		if err := r.journal.load(boot); err != nil {
			klog.FromContext(ctx).Error(err, "The first values of the kernel's settings are lost")
		}
	}
	round := &round{Reconciler: r, goal: goal}
	hasAllPartitions := round.matchPartitions(ctx, starts)
	round.matchConfinement(ctx, hasAllPartitions)
	round.matchWakeLatencies(ctx)
	round.matchInterrupts(ctx)
	_ = r.journal.save() // only entries that are needless by now are left to save
	r.logChanges(ctx, &round.status)
	r.status.Store(&round.status)
	return &round.status
}

func (r *Reconciler) logChanges(ctx context.Context, next *Status) {
	last := r.status.Load().Failures
	for _, f := range next.Failures {
		isKnown := slices.ContainsFunc(last, func(old Failure) bool { return old.uid == f.uid && old.Field == f.Field })
		if !isKnown {
			klog.FromContext(ctx).Info("A setting of the kernel does not hold", "field", f.Field, "pod", f.Pod, "cause", f.Err)
		}
	}
}

// fail records an error, if there is one. The pod is nil for a setting that none needs.
func (r *round) fail(field Field, pod *pinnedPod, containerID string, err error) {
	if err == nil {
		return
	}
	failure := Failure{Field: field, Err: err, containerID: containerID}
	if pod != nil {
		failure.Pod = pod.name
		failure.uid = pod.uid
		failure.isDefault = field == Isolation && pod.isolation == ""
	}
	r.status.Failures = append(r.status.Failures, failure)
}

// A change is a write that is due.
type change struct {
	file, from, to string
	// first is for the journal. It is nil for a file that needs no entry there.
	first *string
	err   error
}

// isGone is true for a cgroup or an interrupt that has been removed, also while its file was open.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENODEV) }

// look returns a change that changes nothing yet, with the file's first value. It returns false if the file is gone.
func (r *round) look(ctx context.Context, file string) (change, bool) {
	current, err := r.kernel.read(ctx, file)
	if isGone(err) {
		r.journal.forget(file)
		return change{}, false
	}
	first := current
	if known, exists := r.journal.Settings[file]; exists && slices.Contains(known.Written, current) {
		first = known.First
	}
	return change{file: file, from: current, to: current, first: &first, err: err}, true
}

// lookAtSet is look for a list of CPUs, with the value that want makes of the first one.
func (r *round) lookAtSet(ctx context.Context, file string, want func(first topology.Set) topology.Set) (change, bool) {
	c, exists := r.look(ctx, file)
	if !exists || c.err != nil {
		return c, exists
	}
	first, err := topology.ParseSet(*c.first)
	if err != nil {
		c.err = fmt.Errorf("%s: %w", file, err)
		return c, true
	}
	c.to = want(first).String()
	return c, true
}

// changedFiles returns those in the journal that begin and end so.
func (r *round) changedFiles(prefix, suffix string) []string {
	files := slices.Sorted(maps.Keys(r.journal.Settings))
	return slices.DeleteFunc(files, func(file string) bool {
		return !strings.HasPrefix(file, prefix) || !strings.HasSuffix(file, suffix)
	})
}

// apply makes the changes in order, and sets the error of each that fails. Their first values are on the disk before that.
func (r *round) apply(ctx context.Context, changes []change) {
	for _, c := range changes {
		r.record(c)
	}
	unsaved := r.journal.save()
	for i := range changes {
		c := &changes[i]
		undoes := c.first != nil && c.to == *c.first
		switch {
		case c.err != nil:
			continue
		case c.to == c.from:
		case unsaved != nil && !undoes && c.to != "" && c.to != member: // a full disk keeps nothing from being undone
			c.err = unsaved
		default:
			c.err = r.write(ctx, c.file, c.to)
		}
		if undoes && c.err == nil {
			r.journal.forget(c.file)
		}
	}
}

func (r *round) record(c change) {
	if c.first == nil || c.err != nil || c.to == c.from || c.to == *c.first {
		return
	}
	next := setting{First: *c.first, Written: []string{c.from, c.to}}
	if known := r.journal.Settings[c.file]; known.First != next.First || !slices.Equal(known.Written, next.Written) {
		r.journal.Settings[c.file] = next
		r.journal.isDirty = true
	}
}

// write reads the value back, since the kernel accepts some that it does not act on.
func (r *round) write(ctx context.Context, file, value string) error {
	err := r.kernel.write(ctx, file, value)
	var result string
	if err == nil {
		result, err = r.kernel.read(ctx, file)
	}
	switch {
	case isGone(err):
		return nil
	case err == nil && result != value:
		return fmt.Errorf("%s has %q after a write of %q", file, result, value)
	default:
		return err
	}
}

func errorOf(changes []change) error {
	for _, c := range changes {
		if c.err != nil {
			return c.err
		}
	}
	return nil
}
