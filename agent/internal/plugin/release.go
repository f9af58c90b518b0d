package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/placement"
)

const (
	// releaseTimeout is for one container. CRI-O does not update a container during its graceful stop.
	releaseTimeout = 10 * time.Second
	releaseRetry   = 250 * time.Millisecond
	releasesAtOnce = 8
)

// Release gives the kernel its settings back, each container all CPUs and memory nodes, and each pinned pod its CFS quotas.
// Call it after Run, when the node has left its pool. It goes through CRI, since the plugin is disconnected by then.
//
// The ledger stays as it is, so an agent that comes back puts each pod where it was.
func (p *Plugin) Release(ctx context.Context) error {
	// A container in a partition could not have all CPUs, and so the kernel's settings go first.
	return errors.Join(p.isolation.Release(ctx), p.releaseContainers(ctx))
}

func (p *Plugin) releaseContainers(ctx context.Context) error {
	if p.config.CRI == nil {
		return errors.New("containers cannot be released without --runtime-socket")
	}
	// A runtime that was away may be back. Another runtime would list no containers, and all would seem well.
	if err := p.criError(); err != nil && status.Code(err) != codes.Unavailable {
		return err
	}
	running, err := p.config.CRI.RunningContainers(ctx)
	if err != nil {
		return err
	}
	pending := p.node.PendingMoves()
	failures := make([]error, len(running))
	var group errgroup.Group
	group.SetLimit(releasesAtOnce)
	for i, c := range running {
		isPending := slices.ContainsFunc(pending, func(move berth.Move) bool { return move.ID == c.ID })
		if isPending || p.isConfined(c) {
			group.Go(func() error {
				failures[i] = p.releaseContainer(ctx, c)
				return nil
			})
		}
	}
	_ = group.Wait() // the failures are in the slice
	for uid, sandbox := range p.liveSandboxes() {
		if needsNoQuota(p.node.Snapshot().Pod(uid)) {
			failures = append(failures, p.writePodQuota(ctx, sandbox, false))
		}
	}
	return errors.Join(failures...)
}

// isConfined is false for a container that needs no update. With crun, any update takes away the devices of a hook.
func (p *Plugin) isConfined(c berth.RunningContainer) bool {
	s := p.node.Snapshot()
	place := p.node.CurrentOptions(c.Pod, c.Name)
	lacksCPUs := !place.CPUs.IsEmpty() && !place.CPUs.Equals(s.Allocatable().Online.CPUSet())
	return s.Incomplete() || lacksCPUs || !place.Mems.IsEmpty() || place.Exclusive
}

// releaseContainer tries again, since an update of a container that is just starting can have no effect.
func (p *Plugin) releaseContainer(ctx context.Context, c berth.RunningContainer) error {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	s := p.node.Snapshot()
	move := berth.Move{RunningContainer: c, CPUs: s.Allocatable().Online.CPUSet(), Mems: s.Allocatable().MemoryNodes.CPUSet()}
	pod := s.Pod(c.Pod)
	if pod != nil && pod.Container(c.Name) != nil && (pod.Unpinned || placement.IsExclusive(pod, c.Name)) {
		move.WholeCPUs = pod.Container(c.Name).Demand.CPUs
	}
	for {
		err := p.updateOverCRI(ctx, move)
		if err == nil || status.Code(err) == codes.NotFound {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("release container %s (%s): %w", c.Name, c.ID, err)
		case <-time.After(releaseRetry):
		}
	}
}
