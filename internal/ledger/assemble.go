package ledger

import "fmt"

// Presence is what the tracker knows of a pod, which the checkpoint does not store.
type Presence struct {
	Phase Phase
	// Running names the containers that may be running.
	Running []string
	// Unverified is as [Pod.IsUnverified].
	Unverified bool
}

// Parts are what a snapshot for planning is made of.
type Parts struct {
	// Revision is the snapshot's, or if it is 0, that is 1.
	Revision    uint64
	Allocatable Allocatable
	Incomplete  bool
	Inventories []*Inventory
	// Pods are in the order of their admission. Presences has one for each.
	Pods      []*Pod
	Presences []Presence
}

// Assemble returns a snapshot that belongs to no store, or an error if the parts break an invariant.
// The parts belong to it from then on.
func Assemble(parts Parts) (*Snapshot, error) {
	if len(parts.Presences) != len(parts.Pods) {
		return nil, fmt.Errorf("%d presences for %d pods", len(parts.Presences), len(parts.Pods))
	}
	tx := &Tx{Snapshot: &Snapshot{allocatable: parts.Allocatable, incomplete: parts.Incomplete}}
	tx.revision = max(parts.Revision, 1)
	for _, inventory := range parts.Inventories {
		tx.SetInventory(inventory)
	}
	for i, pod := range parts.Pods {
		if pod != nil && tx.Pod(pod.UID) != nil {
			return nil, fmt.Errorf("the UID of pod %v is repeated", pod)
		}
		if err := tx.holdWith(pod, parts.Presences[i]); err != nil {
			return nil, err
		}
	}
	if err := tx.checkDevices(); err != nil {
		return nil, err
	}
	if err := tx.checkLives(); err != nil {
		return nil, err
	}
	return tx.Snapshot, nil
}

func (tx *Tx) holdWith(pod *Pod, presence Presence) error {
	if pod == nil || presence.Phase < Admitting || presence.Phase > Terminating {
		return fmt.Errorf("a pod is nil, or has the unknown phase %d", presence.Phase)
	}
	pod.Order = 0
	pod.life = life{phase: presence.Phase, unverified: presence.Unverified}
	for _, container := range presence.Running {
		pod.life.runs = append(pod.life.runs, run{container: container})
	}
	return tx.hold(pod)
}

// Presence returns what the tracker knows of the pod.
func (p *Pod) Presence() Presence {
	presence := Presence{Phase: p.life.phase, Unverified: p.life.unverified}
	for _, r := range p.life.runs {
		presence.Running = append(presence.Running, r.container)
	}
	return presence
}
