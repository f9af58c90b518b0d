package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/ledger"
)

// Renew prepares again those of a container's claims that have not been in this boot, and returns the
// CDI devices of them all. It needs no word from the API server.
//
// A driver is not asked twice in one boot, since it may refuse: a network driver's NIC is inside the sandbox by then.
func (m *Manager) Renew(ctx context.Context, pod *ledger.Pod, c *ledger.Container) (cdiDevices []string, err error) {
	if m.config.Claims == nil {
		return nil, nil
	}
	claims, err := claimsOf(m.store.Snapshot(), pod.UID, c)
	if err != nil {
		return nil, err
	}
	due := joining{Manager: m, request: &ledger.Pod{UID: pod.UID}}
	doubtful := due
	for _, claim := range claims {
		user := claim.User(pod.UID)
		inUse := claim.Phase == ledger.ClaimPrepared && user != nil && user.Ready
		switch {
		case !inUse || m.config.BootID == "":
			due.wanted = append(due.wanted, claim)
		case claim.BootID == "": // as after an import
			doubtful.wanted = append(doubtful.wanted, claim)
		case claim.BootID != m.config.BootID:
			due.wanted = append(due.wanted, claim)
		}
	}
	if err := due.run(ctx); err != nil {
		return nil, err
	}
	if err := doubtful.run(ctx); errors.Is(err, dra.ErrNoDriver) || ctx.Err() != nil && err != nil {
		return nil, err
	} else if err != nil {
		klog.FromContext(ctx).V(2).Info("Relying on claims that were prepared in an unknown boot", "pod", pod.String(), "cause", err)
	}
	for _, ref := range c.Claims {
		if claim := m.store.Snapshot().ClaimFor(pod.UID, ref); claim != nil {
			for _, device := range claim.Devices(ref.Request) {
				cdiDevices = append(cdiDevices, device.CDIDevices...)
			}
		}
	}
	return cdiDevices, nil
}

// claimsOf returns each of a container's claims once.
func claimsOf(s *ledger.Snapshot, pod types.UID, c *ledger.Container) (claims []*ledger.Claim, _ error) {
	for _, ref := range c.Claims {
		claim := s.ClaimFor(pod, ref)
		if claim == nil {
			return nil, fmt.Errorf("claim %q has not been prepared for the pod", ref.Name)
		}
		if !slices.Contains(claims, claim) {
			claims = append(claims, claim)
		}
	}
	return claims, nil
}
