package berth

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/state"
)

// Pin gives an admitted pod the exclusive CPUs or the pinned memory that it asks for and has none of,
// since it was displaced, or admitted under the policy none. All that it holds stays. A pod that lacks
// neither, has no room, or would empty the shared pool is left as it is, and that is no error.
func (n *Node) Pin(ctx context.Context, uid types.UID) (Grant, error) {
	var pod *state.Pod
	err := n.store.Update(ctx, func(tx *state.Tx) error {
		if err := tx.Accepts(uid); err != nil {
			return err
		}
		pod = tx.Pod(uid)
		pinned := n.planner().Pinned(tx.Snapshot, pod)
		if pinned == nil {
			return nil
		}
		pod = pinned
		return tx.Grant(pod)
	})
	if err != nil {
		return Grant{}, err
	}
	return Grant{pod}, nil
}
