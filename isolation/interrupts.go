package isolation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/berth/berth/topology"
)

const (
	// defaultAffinityFile is for the interrupts that drivers add. It has a mask, and moves no existing one.
	defaultAffinityFile = irqDir + "/default_smp_affinity"
	affinityName        = "smp_affinity_list"
	// maxNamed keeps a failure short enough for an Event.
	maxNamed = 8
)

var errNoAccess = errors.New("an earlier process has moved interrupts, and this one cannot write " + irqDir)

// A detour is where interrupts may go.
type detour struct {
	away, online topology.Set
	// refuge is for an interrupt that has no other CPU left.
	refuge topology.Set
}

func (d detour) affinityFor(first topology.Set) topology.Set {
	if rest := first.Minus(d.away); !first.Intersects(d.away) || rest.Intersects(d.online) {
		return rest
	}
	return d.refuge
}

// matchInterrupts sees to irqbalance first, which would otherwise move interrupts back.
func (r *round) matchInterrupts(ctx context.Context) {
	// Without this, each file would seem gone, and its first value would be forgotten.
	if len(r.changedFiles(irqDir, "")) > 0 && r.support[Interrupts]() != nil {
		r.fail(Interrupts, nil, "", errNoAccess)
		return
	}
	d := detour{online: r.goal.online}
	var pods []*pinnedPod
	for i := range r.goal.pods {
		if pod := &r.goal.pods[i]; pod.interruptsAway && r.canServe(Interrupts, pod) {
			pods = append(pods, pod)
			d.away = d.away.Union(pod.cpus)
		}
	}
	banned, bansErr := r.matchBans(ctx, d.away)
	defaultErr := r.matchDefaultAffinity(ctx, &d, banned)
	stuck, err := r.matchAffinities(ctx, d)
	err = cmp.Or(bansErr, defaultErr, err)
	if pods == nil {
		r.fail(Interrupts, nil, "", cmp.Or(err, errorOf(stuck)))
	}
	for _, pod := range pods {
		r.fail(Interrupts, pod, "", cmp.Or(err, r.nameStuck(ctx, stuck, pod.cpus)))
	}
}

// matchDefaultAffinity also chooses the detour's refuge. That respects what the administrator has banned.
func (r *round) matchDefaultAffinity(ctx context.Context, d *detour, banned topology.Set) error {
	if _, isChanged := r.journal.Settings[defaultAffinityFile]; !isChanged && d.away.IsEmpty() {
		return nil
	}
	c, exists := r.look(ctx, defaultAffinityFile)
	if !exists || c.err != nil {
		return cmp.Or(c.err, fmt.Errorf("%s: %w", defaultAffinityFile, fs.ErrNotExist))
	}
	first, err := topology.ParseMask(*c.first)
	if err != nil {
		return fmt.Errorf("%s: %w", defaultAffinityFile, err)
	}
	usual := first.Intersect(d.online).Minus(banned)
	for _, refuge := range []topology.Set{usual.Minus(r.goal.held), usual, d.online.Minus(banned), d.online} {
		if d.refuge.IsEmpty() {
			d.refuge = refuge.Minus(d.away)
		}
	}
	c.to = maskLike(*c.first, d.affinityFor(first))
	changes := []change{c}
	r.apply(ctx, changes)
	return errorOf(changes)
}

// maskLike writes as many digits as the kernel has in another mask, so that no CPU is named that cannot exist.
func maskLike(model string, cpus topology.Set) string {
	mask := []byte(model)
	cpu := 0
	for i := range slices.Backward(mask) {
		if mask[i] == ',' {
			continue
		}
		digit := 0
		for bit := range 4 {
			if cpus.Has(cpu + bit) {
				digit |= 1 << bit
			}
		}
		mask[i] = "0123456789abcdef"[digit]
		cpu += 4
	}
	return string(mask)
}

// matchAffinities returns the changes that have failed.
func (r *round) matchAffinities(ctx context.Context, d detour) (stuck []change, err error) {
	files, err := r.affinityFiles(d)
	var changes []change
	for _, file := range files {
		c, exists := r.lookAtSet(ctx, file, d.affinityFor)
		refused, wasRefused := r.memory.refused[file]
		switch {
		case !exists:
		case wasRefused && refused.from == c.from && c.to != c.from:
			stuck = append(stuck, refused)
		default:
			changes = append(changes, c)
		}
	}
	r.apply(ctx, changes)
	for _, c := range changes {
		if isUnmovable(c.err) {
			c.err = lastingError{c.err}
			r.memory.refused[c.file] = c
			r.journal.forget(c.file)
		}
		if c.err != nil {
			stuck = append(stuck, c)
		}
	}
	if d.away.IsEmpty() {
		clear(r.memory.refused)
	}
	return stuck, err
}

// affinityFiles has those in the journal too, so that the entries of removed interrupts are dropped.
func (r *round) affinityFiles(d detour) ([]string, error) {
	files := r.changedFiles(irqDir, affinityName)
	if d.away.IsEmpty() {
		return files, nil
	}
	names, err := r.kernel.list(irqDir)
	for _, name := range names {
		file := path.Join(irqDir, name, affinityName)
		if _, isChanged := r.journal.Settings[file]; isNumber(name) && !isChanged {
			files = append(files, file)
		}
	}
	return files, err
}

func isNumber(text string) bool {
	_, err := strconv.Atoi(text)
	return err == nil
}

// isUnmovable is true for an interrupt that the kernel manages, or that belongs to one CPU.
// Linux 6.1 answers EIO, and later versions make the file read-only.
func isUnmovable(err error) bool {
	return errors.Is(err, syscall.EIO) || errors.Is(err, fs.ErrPermission)
}

// nameStuck returns nil if none of those interrupts is delivered to the CPUs. It is a lasting error if all of theirs are.
func (r *round) nameStuck(ctx context.Context, stuck []change, cpus topology.Set) error {
	var names []string
	for _, c := range stuck {
		name, isInUse := r.nameOfInterrupt(path.Dir(c.file))
		if !isInUse || !r.isDeliveredTo(ctx, c, cpus) {
			continue
		}
		if !isUnmovable(c.err) {
			return fmt.Errorf("interrupt %s: %w", name, c.err)
		}
		names = append(names, name)
	}
	if names == nil {
		return nil
	}
	if len(names) > maxNamed {
		names = append(names[:maxNamed], fmt.Sprintf("and %d more", len(names)-maxNamed))
	}
	return lastingError{fmt.Errorf("these interrupts cannot be moved: %s", strings.Join(names, ", "))}
}

// isDeliveredTo goes by the effective affinity, where the kernel shows that. Under isolcpus=managed_irq it is narrower.
func (r *round) isDeliveredTo(ctx context.Context, c change, cpus topology.Set) bool {
	effective, err := readSet(ctx, r.kernel, path.Join(path.Dir(c.file), "effective_affinity_list"))
	if err != nil {
		effective, _ = topology.ParseSet(c.from) // lookAtSet has checked it
	}
	return effective.Intersects(cpus)
}

// nameOfInterrupt returns a text such as "41 (nvme0q3)". An interrupt's folder has a folder for each handler.
func (r *round) nameOfInterrupt(dir string) (name string, isInUse bool) {
	entries, _ := r.kernel.list(dir) // one that is gone has none
	handlers := slices.DeleteFunc(entries, func(entry string) bool {
		return strings.Contains(entry, "affinity") || entry == "node" || entry == "spurious"
	})
	return fmt.Sprintf("%s (%s)", path.Base(dir), strings.Join(handlers, ", ")), len(handlers) > 0
}
