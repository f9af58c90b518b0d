// Package binding makes the calls to device plugins that an admission and a container's start need. It holds no lock
// while it calls, and chooses nothing: the planner says what a plugin may choose from, and what follows from
// its answer.
package binding

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/clock"

	"github.com/berth/berth/internal/commit"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/plugins"
)

// A Binder is safe for concurrent use. All its exported fields are required.
type Binder struct {
	Store     *ledger.Store
	Committer *commit.Committer
	Plugins   *plugins.Registry
	BootID    string
	Clock     clock.PassiveClock
	// Interruption returns why a call was cut short, or nil if it was not.
	Interruption func(context.Context) error

	failedStarts failedStarts
}

// askPreference returns a preference without ids if the plugin has none, or if there is nothing to choose.
func (b *Binder) askPreference(
	ctx context.Context,
	pod *ledger.Pod,
	container string,
	resource v1.ResourceName,
) (preference placement.Preference, err error) {
	preference.Resource = resource
	view := b.Committer.View()
	pool, offered := view.Snapshot().Usage().Pool(resource)
	if !offered || !pool.Plugin.Prefers {
		return preference, nil
	}
	if choice, open := view.ChoiceFor(pod, container, resource); open {
		preference.IDs, err = b.Plugins.Preferred(ctx, pool.Plugin, choice)
	}
	return preference, err
}

func hasIDs(preference placement.Preference) bool { return len(preference.IDs) > 0 }

// allocate fills in a grant with the plugin's reply.
func (b *Binder) allocate(ctx context.Context, plugin ledger.Plugin, grant *ledger.DeviceGrant) (err error) {
	grant.BootID = b.BootID
	grant.PreStart = plugin.PreStart
	grant.Access, err = b.Plugins.Allocate(ctx, plugin, grant.IDs())
	return err
}

const pluginFailed = "the device plugin failed"

// refuse is always retryable: a plugin that is absent, slow or failing may come round.
func refuse(reason ledger.Reason, pod *ledger.Pod, key grantKey, detail string, cause error) *ledger.Refusal {
	refusal := &ledger.Refusal{
		Reason:    reason,
		Pod:       pod.String(),
		Class:     pod.ClassName(),
		Container: key.container,
		Detail:    detail,
		Err:       cause,
		Retryable: true,
	}
	if key.resource != "" {
		refusal.Resource = key.resource
		refusal.Requested = pod.Container(key.container).Demand.Devices.Of(key.resource)
	}
	return refusal
}
