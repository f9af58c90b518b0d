package berth

import (
	"context"
	"fmt"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
)

// Track is for a pod that must run although it cannot be admitted now, because its manifest is not known
// yet or it does not fit. It holds nothing, and its containers are kept in the shared pool; prepare them with
// PrepareUndeclared. A later Admit places it while it runs, unless it needs devices.
//
// It works on a full disk too. For a known pod it does nothing, except to take back its release.
// It waits for an admission of the pod that is under way, since that may fail.
func (n *Node) Track(ctx context.Context, uid types.UID, name types.NamespacedName) error {
	if uid == "" || !utf8.ValidString(string(uid)+name.String()) {
		return fmt.Errorf("%w %q: its UID is empty, or its metadata is not valid UTF-8", ErrInvalidPod, name)
	}
	for {
		changed := n.Changed()
		admitting := false
		err := n.store.Update(ctx, func(tx *ledger.Tx) error {
			known := tx.Pod(uid)
			admitting = known != nil && known.Phase() == ledger.Admitting
			return tx.Track(uid, name)
		})
		if err != nil || !admitting {
			return err
		}
		select {
		case <-changed:
		case <-n.lifetime.Done():
			return ErrClosed
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
