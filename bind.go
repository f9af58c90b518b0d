package berth

import (
	"context"
	"errors"
	"slices"

	"github.com/berth/berth/internal/ledger"
)

// errOutdated is wrapped by a refusal that a new plan may get round.
var errOutdated = errors.New("the plan is out of date")

// bind asks the plugins for their preferences, then has them allocate. It holds no lock while it
// calls. It returns a copy of the reserved pod with the replies.
func (n *Node) bind(ctx context.Context, pod *ledger.Pod, basis ledger.Usage) (*ledger.Pod, error) {
	planned := pod
	pod, err := n.followPreferences(ctx, planned, basis)
	if err == nil && pod != planned {
		pod, err = n.followDevices(ctx, pod)
	}
	if err != nil {
		return nil, err
	}
	pod = pod.Clone()
	for i := range pod.Containers {
		c := &pod.Containers[i]
		for k := range c.Devices {
			pool, _ := basis.Pool(c.Devices[k].Resource)
			if err := n.allocate(ctx, pool.Plugin, &c.Devices[k]); err != nil {
				return nil, n.bindFailure(ctx, pod, c, &c.Devices[k], basis, err)
			}
		}
	}
	return pod, nil
}

// allocate fills in a grant with the plugin's reply.
func (n *Node) allocate(ctx context.Context, plugin ledger.Plugin, grant *ledger.DeviceGrant) (err error) {
	grant.BootID, grant.PreStart = n.bootID, plugin.PreStart
	grant.Access, err = n.plugins.Allocate(ctx, plugin, grant.IDs())
	return err
}

// bindFailure explains a failed call. If the plugin has been replaced or a device has failed since
// the plan, that is the likelier cause, and a new plan is worth making.
func (n *Node) bindFailure(ctx context.Context, pod *ledger.Pod, c *ledger.Container, grant *ledger.DeviceGrant, basis ledger.Usage, cause error) error {
	if err := n.interruption(ctx); err != nil {
		return err
	}
	if refusal := outdated(pod, basis, n.Snapshot().Usage()); refusal != nil {
		return refusal
	}
	return pluginRefusal(ledger.UnexpectedAdmissionError, pod, c, grant, "the device plugin failed", cause)
}

// outdated returns a refusal if a plugin or a device is no longer as the plan found it.
func outdated(pod *ledger.Pod, basis, now ledger.Usage) *Refusal {
	for i := range pod.Containers {
		c := &pod.Containers[i]
		for k := range c.Devices {
			grant := &c.Devices[k]
			planned, _ := basis.Pool(grant.Resource)
			pool, _ := now.Pool(grant.Resource)
			if pool.Plugin != planned.Plugin {
				return pluginRefusal(ledger.UnexpectedAdmissionError, pod, c, grant, "the device plugin restarted during the admission", errOutdated)
			}
			if at := slices.IndexFunc(grant.Devices, func(d ledger.Device) bool { return !offers(pool, d) }); at >= 0 {
				detail := "device " + grant.Devices[at].ID + " failed or moved during the admission"
				return pluginRefusal(ledger.UnexpectedAdmissionError, pod, c, grant, detail, errOutdated)
			}
		}
	}
	return nil
}

// offers reports whether the device is listed as healthy, and on the same nodes.
func offers(pool ledger.DevicePool, device ledger.Device) bool {
	at, listed := pool.Position(device.ID)
	return listed && pool.Healthy.Has(at) && pool.Devices[at].Nodes.Equal(device.Nodes)
}

// lostReservation is for an admission that a reconfiguration has overtaken. A release also cancels it.
func lostReservation(pod *ledger.Pod) *Refusal {
	return &Refusal{
		Reason:    ledger.UnexpectedAdmissionError,
		Pod:       pod.String(),
		Class:     pod.Policy().Name,
		Detail:    "the node changed during the admission",
		Err:       errOutdated,
		Retryable: true,
	}
}

// pluginRefusal is always retryable: a plugin that is absent, slow or failing may come round.
func pluginRefusal(reason ledger.Reason, pod *ledger.Pod, c *ledger.Container, grant *ledger.DeviceGrant, detail string, cause error) *Refusal {
	return &Refusal{
		Reason:    reason,
		Pod:       pod.String(),
		Class:     pod.Policy().Name,
		Container: c.Name,
		Detail:    detail,
		Err:       cause,
		Retryable: true,
		Shortfall: ledger.Shortfall{Resource: grant.Resource, Requested: int64(len(grant.Devices))},
	}
}
