package berth

import (
	"context"
	"fmt"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/state"
)

// Track is for a pod that must run although it cannot be admitted now, because its manifest is not known
// yet or it does not fit. It holds nothing, and its containers are kept in the shared pool; prepare them with
// PrepareUndeclared. A later Admit places it while it runs, unless it needs devices.
//
// It works on a full disk too. For a known pod it does nothing, except to take back its release.
func (n *Node) Track(ctx context.Context, uid types.UID, name types.NamespacedName) error {
	if uid == "" || !utf8.ValidString(string(uid)+name.String()) {
		return fmt.Errorf("%w %q: its UID is empty, or its metadata is not valid UTF-8", ErrInvalidPod, name)
	}
	return n.store.Update(ctx, func(tx *state.Tx) error { return tx.Track(uid, name) })
}
