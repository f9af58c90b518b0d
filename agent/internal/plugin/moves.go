package plugin

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/containerd/nri/pkg/api"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// confinable is what NRI's adjustments and updates have in common.
type confinable interface {
	SetLinuxCPUSetCPUs(string)
	SetLinuxCPUSetMems(string)
	SetLinuxCPUQuota(int64)
}

// listOf is cpus.String() without the sorting, which adds up over the moves of a full node.
func listOf(cpus cpuset.CPUSet) string { return topology.SetOf(cpus).String() }

func (p *Plugin) confine(target confinable, to berth.Move) {
	if !to.CPUs.IsEmpty() {
		target.SetLinuxCPUSetCPUs(listOf(to.CPUs))
	}
	if !to.Mems.IsEmpty() {
		target.SetLinuxCPUSetMems(to.Mems.String())
	}
	if quota := p.quotaAfter(to); quota != 0 {
		target.SetLinuxCPUQuota(quota)
	}
}

func (p *Plugin) updateFor(move berth.Move) *api.ContainerUpdate {
	update := &api.ContainerUpdate{ContainerId: move.ID}
	p.confine(update, move)
	return update
}

// pendingUpdates go in a reply, which is the only way to have them made before a creation. The runtime
// does not say how they went, so the node makes each move by itself too.
func (h *handlers) pendingUpdates(except string) (updates []*api.ContainerUpdate) {
	if h.movesOverCRIOnly() {
		return nil
	}
	var ids []string
	for _, move := range h.node.PendingMoves() {
		mayHang := !h.traits.takesReplies && h.mayBeStopping(move.Pod)
		if move.ID == except || mayHang || h.isInPlace(move) || !h.noteReplied(move) {
			continue
		}
		update := h.updateFor(move)
		update.SetIgnoreFailure()
		updates = append(updates, update)
		ids = append(ids, move.ID)
	}
	h.node.MoveAgain(ids...)
	return updates
}

func (h *handlers) movesOverCRIOnly() bool { return !h.traits.takesReplies && h.hasCRI() }

func (h *handlers) movesInRepliesOnly() bool { return !h.traits.takesUnasked && !h.hasCRI() }

// mayBeStopping is true unless a pod is known not to be deleted. It cannot know of an eviction or a failed probe.
func (p *Plugin) mayBeStopping(uid types.UID) bool {
	if manifest := p.config.Specs.Get(uid); manifest != nil {
		return manifest.DeletionTimestamp != nil
	}
	pod := p.node.Snapshot().Pod(uid)
	return pod == nil || pod.Phase() == state.Terminating || !p.config.Specs.Complete() || !pod.IsTrackedOnly()
}

// noteReplied records that a reply carries a move. It returns false if the container has stopped.
func (p *Plugin) noteReplied(move berth.Move) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.containers[move.ID]
	if c == nil {
		return false
	}
	c.isUntouched = false
	if c.started {
		c.replied = &move
	}
	return true
}

// noteUpdate records that a container is being updated, and any size that the update has.
func (p *Plugin) noteUpdate(update container) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.containers[update.ID]; c != nil {
		c.isUntouched = false
		c.size.cpus = cmp.Or(update.size.cpus, c.size.cpus)
		c.size.memory = cmp.Or(update.size.memory, c.size.memory)
	}
}

// isInPlace reports whether the runtime and the kernel agree that a container has been at the move's place since the
// plugin connected. Such a container is not updated: with crun, any update takes away the devices that a hook has added.
func (p *Plugin) isInPlace(move berth.Move) bool {
	c, _ := p.containerState(move.ID)
	isPlace := func(cpus, mems string) bool {
		return cpus == move.CPUs.String() && (move.Mems.IsEmpty() || mems == move.Mems.String())
	}
	if !c.isUntouched || !isPlace(c.found.GetCpus(), c.found.GetMems()) {
		return false
	}
	cgroup, err := p.config.Cgroups.Container(c.cgroupsPath)
	cpus, mems, cpusetErr := cgroup.Cpuset()
	hasQuota, quotaErr := cgroup.HasQuota()
	if cmp.Or(err, cpusetErr, quotaErr) != nil || !isPlace(cpus.String(), mems.String()) {
		return false
	}
	quota := p.quotaAfter(move)
	return quota == 0 || hasQuota == (quota > 0) && hasQuota == (c.found.GetQuota().GetValue() > 0)
}

// doubtReplies forgets what replies have moved. The runtime drops one if a later plugin fails the creation,
// and says nothing of an update that has failed.
func (p *Plugin) doubtReplies() {
	p.mu.Lock()
	var ids []string
	for id, c := range p.containers {
		c.replied = nil
		ids = append(ids, id)
	}
	p.mu.Unlock()
	p.node.MoveAgain(ids...)
}

// awaitNeighbours stands in for updates in a reply. The moves cannot end while a handler runs, so it
// fails the creation of a pinned container, which the kubelet tries again. Like a node, it gives up on
// neighbours that have not moved within the time-out.
func (h *handlers) awaitNeighbours(uid types.UID) error {
	pod := h.node.Snapshot().Pod(uid)
	if !h.movesOverCRIOnly() || pod == nil || pod.CPUs().IsEmpty() {
		return nil
	}
	waiting := slices.ContainsFunc(h.node.PendingMoves(), func(move berth.Move) bool {
		manifest := h.config.Specs.Get(move.Pod)
		return move.Pod != uid && (manifest == nil || manifest.DeletionTimestamp == nil)
	})
	h.mu.Lock()
	defer h.mu.Unlock()
	if !waiting {
		delete(h.waitingSince, uid)
		return nil
	}
	if h.waitingSince[uid].IsZero() {
		h.waitingSince[uid] = time.Now()
	}
	if time.Since(h.waitingSince[uid]) < berth.DefaultMoveTimeout {
		return errors.New("other containers are still leaving the pod's CPUs")
	}
	return nil
}

// belongsElsewhere returns a container's place, if the ledger has other CPUs for it than the given ones.
func (p *Plugin) belongsElsewhere(c berth.RunningContainer, cpus string) (berth.Move, bool) {
	s := p.node.Snapshot()
	pod := s.Pod(c.Pod)
	if cpus == "" || pod == nil || s.Incomplete() {
		return berth.Move{}, false
	}
	to := p.node.CurrentOptions(c.Pod, c.Name)
	if to.CPUs.IsEmpty() || listOf(to.CPUs) == cpus {
		return berth.Move{}, false
	}
	return berth.Move{RunningContainer: c, CPUs: to.CPUs, Mems: to.Mems, Exclusive: to.Exclusive}, true
}

// containerState returns a copy, and false if the container has stopped.
func (p *Plugin) containerState(id string) (container, bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if c := p.containers[id]; c != nil {
		return *c, true
	}
	return container{}, false
}

// mover is the node's Runtime.
type mover struct{ *Plugin }

func (m mover) Move(ctx context.Context, move berth.Move) error {
	// The state comes first: an update to a container in mid-start can succeed without effect.
	c, alive := m.containerState(move.ID)
	if !alive || c.started && m.isInPlace(move) {
		return nil
	}
	m.noteUpdate(container{RunningContainer: move.RunningContainer})
	var err error
	switch runtime := m.connection.Load(); {
	case runtime == nil:
		err = errDisconnected
	case runtime.takesUnasked:
		err = m.updateUnasked(ctx, runtime, move)
	case m.hasCRI():
		err = m.updateOverCRI(ctx, move)
	case c.replied == nil || !isSameMove(*c.replied, move):
		err = errors.New("without CRI, it waits for the runtime's next event")
	}
	if err == nil && !c.started {
		return errors.New("it has not started yet")
	}
	return err
}

func isSameMove(a, b berth.Move) bool {
	return a.CPUs.Equals(b.CPUs) && a.Mems.Equals(b.Mems) && a.Exclusive == b.Exclusive
}
