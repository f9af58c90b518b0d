package berth

import (
	"context"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// Pin gives an admitted pod the exclusive CPUs and the pinned memory that it asks for and lacks, since it was
// displaced, or admitted under the policy none. All that it holds stays. What there is no room for stays
// unpinned, and that is no error.
func (n *Node) Pin(ctx context.Context, uid types.UID) (Grant, error) {
	pod, err := n.committer.ChangePod(ctx, &ledger.Pod{UID: uid}, func(v placement.View) (*ledger.Pod, error) {
		if err := v.Snapshot().Accepts(uid); err != nil {
			return nil, err
		}
		return v.Pin(v.Snapshot().Pod(uid)), nil
	})
	return n.grantOf(pod), err
}
