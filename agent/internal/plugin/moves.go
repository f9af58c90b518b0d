package plugin

import (
	"context"
	"errors"

	"github.com/containerd/nri/pkg/api"

	"github.com/berth/berth"
)

// confinable is what NRI's adjustments and updates have in common.
type confinable interface {
	SetLinuxCPUSetCPUs(string)
	SetLinuxCPUSetMems(string)
	SetLinuxCPUQuota(int64)
}

func confine(target confinable, to berth.Move) {
	if !to.CPUs.IsEmpty() {
		target.SetLinuxCPUSetCPUs(to.CPUs.String())
	}
	if !to.Mems.IsEmpty() {
		target.SetLinuxCPUSetMems(to.Mems.String())
	}
	if to.Exclusive {
		target.SetLinuxCPUQuota(noQuota)
	}
}

func updateFor(move berth.Move) *api.ContainerUpdate {
	update := &api.ContainerUpdate{ContainerId: move.ID}
	confine(update, move)
	return update
}

// pendingUpdates go in a reply, which is the only way to have them made before a creation. The runtime
// does not say how they went, so the node sends each by itself too.
func (p *Plugin) pendingUpdates(except string) (updates []*api.ContainerUpdate) {
	var ids []string
	for _, move := range p.node.PendingMoves() {
		if alive, _ := p.stateOf(move.ID); alive && move.ID != except {
			update := updateFor(move)
			update.SetIgnoreFailure()
			updates, ids = append(updates, update), append(ids, move.ID)
		}
	}
	p.node.MoveAgain(ids...)
	return updates
}

func (p *Plugin) stateOf(id string) (alive, started bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c := p.containers[id]
	return c != nil, c != nil && c.started
}

// mover is the node's Runtime.
type mover struct{ *Plugin }

func (m mover) Move(ctx context.Context, move berth.Move) error {
	// The state comes first: an update to a container in mid-start can succeed without effect.
	alive, started := m.stateOf(move.ID)
	if !alive {
		return nil
	}
	runtime := m.connection.Load()
	if runtime == nil {
		return errDisconnected
	}
	result := make(chan error, 1)
	go func() { // the call takes no context, and ends with the connection
		failed, err := runtime.UpdateContainers([]*api.ContainerUpdate{updateFor(move)})
		if err == nil && len(failed) > 0 {
			err = errors.New("the runtime could not update it")
		} else if err == nil && !started {
			err = errors.New("it has not started yet")
		}
		result <- err
	}()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
