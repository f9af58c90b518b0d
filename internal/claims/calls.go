package claims

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/dra/v1"

	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/ledger"
)

// maxClaimReply bounds what is stored of one driver for one claim, since every pod waits for that write.
const maxClaimReply = 1 << 20

// An outcome is what one driver made of one claim.
type outcome struct {
	devices []ledger.ClaimDevice
	err     error
}

// An operation is one of a driver's two methods.
type operation struct {
	method string
	skips  func(ledger.ClaimDriver) bool
	call   func(context.Context, api.DRAPluginClient, []*api.Claim) (map[types.UID]outcome, error)
	// settle changes a copy of a claim to what its drivers have answered. It returns nil if the claim is to go.
	settle func(m *Manager, claim *ledger.Claim, byDriver map[string]outcome) *ledger.Claim
}

var (
	prepareCall   = operation{"NodePrepareResources", skipsPrepare, callPrepare, (*Manager).prepared}
	unprepareCall = operation{"NodeUnprepareResources", skipsUnprepare, callUnprepare, (*Manager).unprepared}
)

func skipsPrepare(driver ledger.ClaimDriver) bool   { return driver.SkipPrepare }
func skipsUnprepare(driver ledger.ClaimDriver) bool { return driver.SkipUnprepare }

func callPrepare(ctx context.Context, client api.DRAPluginClient, claims []*api.Claim) (map[types.UID]outcome, error) {
	reply, err := client.NodePrepareResources(ctx, &api.NodePrepareResourcesRequest{Claims: claims})
	outcomes := map[types.UID]outcome{}
	for uid, result := range reply.GetClaims() {
		o := outcome{err: errorOf(result.GetError())}
		if size := proto.Size(result); size > maxClaimReply {
			o.err = fmt.Errorf("a reply of %d bytes is beyond the limit of %d MiB", size, maxClaimReply>>20)
		}
		for _, d := range result.GetDevices() {
			o.devices = append(o.devices, ledger.ClaimDevice{
				Pool: d.GetPoolName(), Name: d.GetDeviceName(), ShareID: d.GetShareId(), Requests: d.GetRequestNames(), CDIDevices: d.GetCdiDeviceIds(),
			})
		}
		outcomes[types.UID(uid)] = o
	}
	return outcomes, err
}

func callUnprepare(ctx context.Context, client api.DRAPluginClient, claims []*api.Claim) (map[types.UID]outcome, error) {
	reply, err := client.NodeUnprepareResources(ctx, &api.NodeUnprepareResourcesRequest{Claims: claims})
	outcomes := map[types.UID]outcome{}
	for uid, result := range reply.GetClaims() {
		outcomes[types.UID(uid)] = outcome{err: errorOf(result.GetError())}
	}
	return outcomes, err
}

func errorOf(text string) error {
	if text == "" {
		return nil
	}
	return errors.New(clip.Text(text, clip.MaxCause))
}

// batches groups claims by the drivers that the operation must call.
func (op operation) batches(claims []*ledger.Claim) map[string][]*ledger.Claim {
	batches := map[string][]*ledger.Claim{}
	for _, claim := range claims {
		for _, driver := range claim.Drivers {
			if !op.skips(driver) {
				batches[driver.Name] = append(batches[driver.Name], claim)
			}
		}
	}
	return batches
}

// perform returns when ctx ends, but its calls go on. Cancelling one does not stop the driver, and the
// next call for the claim could then overtake it.
func (m *Manager) perform(ctx context.Context, op operation, claims []*ledger.Claim) error {
	done := make(chan error, 1)
	m.mu.Lock()
	running := m.running
	if running == nil || running.Err() != nil {
		m.mu.Unlock()
		return m.callDrivers(ctx, op, claims) // none is connected
	}
	m.tasks.Go(func() { done <- m.callDrivers(klog.NewContext(running, klog.FromContext(ctx)), op, claims) })
	m.mu.Unlock()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// callDrivers makes one call to each, all at once. It settles each claim as soon as its own drivers
// have answered, so that a slow driver holds up no pod that does not need it.
func (m *Manager) callDrivers(ctx context.Context, op operation, claims []*ledger.Claim) error {
	var calls sync.WaitGroup
	answers := map[string]func() map[types.UID]outcome{}
	for driver, batch := range op.batches(claims) {
		answer := sync.OnceValue(func() map[types.UID]outcome { return m.callDriver(ctx, op, driver, batch) })
		answers[driver] = answer
		calls.Go(func() { answer() })
	}
	errs := make([]error, len(claims))
	for i, claim := range claims {
		calls.Go(func() {
			byDriver := map[string]outcome{}
			for _, driver := range claim.Drivers {
				if op.skips(driver) {
					m.store.Emit(ledger.Event{Kind: ledger.DriverSkipped, Peer: driver.Name, Method: op.method})
					continue
				}
				byDriver[driver.Name] = answers[driver.Name]()[claim.UID]
				errs[i] = errors.Join(errs[i], byDriver[driver.Name].err)
			}
			errs[i] = errors.Join(errs[i], m.settle(ctx, op, claim.UID, byDriver))
		})
	}
	calls.Wait()
	return errors.Join(errs...)
}

// settle ends a claim's being busy, even if ctx has ended: nobody else may touch the claim until then.
func (m *Manager) settle(ctx context.Context, op operation, uid types.UID, byDriver map[string]outcome) error {
	return m.change(context.WithoutCancel(ctx), "note "+op.method, func(s *ledger.Snapshot) ([]swap, error) {
		read := s.Claim(uid)
		next := read.Clone()
		next.Busy = false
		return []swap{{read, op.settle(m, next, byDriver)}}, nil
	}, nil)
}

// callDriver returns an outcome for each of the claims, and for no other.
func (m *Manager) callDriver(ctx context.Context, op operation, driver string, claims []*ledger.Claim) map[types.UID]outcome {
	var replied map[types.UID]outcome
	err := dra.ErrNoDriver
	if in := m.instance(driver); in != nil {
		var named []*api.Claim
		for _, claim := range claims {
			named = append(named, &api.Claim{Namespace: claim.Namespace, Uid: string(claim.UID), Name: claim.Name})
		}
		began := time.Now()
		deadline := began.Add(m.config.Timeout)
		call, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		if replied, err = op.call(call, in.client, named); err != nil && !time.Now().Before(deadline) {
			err = fmt.Errorf("%w within %v", dra.ErrTimeout, m.config.Timeout)
		}
		m.store.Emit(ledger.Event{Kind: ledger.DriverCalled, Peer: driver, Method: "/" + in.service + "/" + op.method, Duration: time.Since(began), Err: err})
	}
	outcomes := make(map[types.UID]outcome, len(claims))
	for _, claim := range claims {
		o, mentioned := replied[claim.UID]
		if err != nil {
			o.err = err
		} else if !mentioned {
			o.err = errors.New("the reply leaves the claim out")
		}
		if o.err != nil {
			o.err = fmt.Errorf("claim %v: %s of driver %s: %w", claim, op.method, driver, o.err)
		}
		outcomes[claim.UID] = o
	}
	return outcomes
}
