package berth

import (
	"context"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/enforce"
)

// Runtime moves running containers. With one in its Config, a Node keeps every container that it knows
// of on its cpuset while Run runs.
type Runtime interface {
	// Move sets a container's cpuset. It returns nil only if that has taken effect, or the container is
	// gone; otherwise it is tried again. Calls for different containers can come at the same time.
	Move(ctx context.Context, move Move) error
}

// Move is a running container, and where it belongs.
type Move struct {
	RunningContainer
	// CPUs and Mems are its cpuset. An empty one is to be left as it is.
	CPUs, Mems cpuset.CPUSet
	// Exclusive is as in ContainerOptions.
	Exclusive bool
	// WholeCPUs is how many exclusive CPUs the container asks for, whether it has them or not.
	// If it has lost them, it needs its CFS quota back.
	WholeCPUs int
}

// PendingMoves returns the moves that the Runtime has yet to make. It is for a host that can have them
// made along with a container's creation, and never waits for one. Follow that with MoveAgain.
func (n *Node) PendingMoves() (moves []Move) {
	if n.enforcer != nil {
		for _, move := range n.enforcer.Pending() {
			moves = append(moves, n.moveOf(move))
		}
	}
	return moves
}

// MoveAgain says that containers may not be where they were last put, since the host has moved them by
// itself or an order may have been lost. The Runtime is told of each again. It never waits.
func (n *Node) MoveAgain(ids ...string) {
	if n.enforcer != nil && len(ids) > 0 {
		n.enforcer.Doubt(ids)
	}
}

func (n *Node) move(ctx context.Context, move enforce.Move) error {
	return n.config.Runtime.Move(ctx, n.moveOf(move))
}

func (n *Node) moveOf(m enforce.Move) Move {
	return Move{
		RunningContainer: m.RunningContainer,
		CPUs:             n.cpusets.convert(m.To.CPUs),
		Mems:             m.To.Mems.CPUSet(),
		Exclusive:        m.Exclusive,
		WholeCPUs:        m.WholeCPUs,
	}
}
