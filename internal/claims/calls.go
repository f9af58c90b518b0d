package claims

import (
	"context"
	"errors"
	"fmt"
	"slices"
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
}

var (
	prepareCall   = operation{"NodePrepareResources", func(d ledger.ClaimDriver) bool { return d.SkipPrepare }, callPrepare}
	unprepareCall = operation{"NodeUnprepareResources", func(d ledger.ClaimDriver) bool { return d.SkipUnprepare }, callUnprepare}
)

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

// A settler records what a claim's drivers have answered, and ends its being busy.
type settler func(ctx context.Context, uid types.UID, byDriver map[string]outcome) error

// perform returns when ctx ends, but its calls go on. Cancelling one does not stop the driver, and the
// next call for the claim could then overtake it.
func (m *Manager) perform(ctx context.Context, op operation, claims []*ledger.Claim, settle settler) error {
	done := make(chan error, 1)
	m.mu.Lock()
	running := m.running
	if running == nil || running.Err() != nil {
		m.mu.Unlock()
		return m.callDrivers(ctx, op, claims, settle) // none is connected
	}
	m.tasks.Go(func() { done <- m.callDrivers(klog.NewContext(running, klog.FromContext(ctx)), op, claims, settle) })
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
func (m *Manager) callDrivers(ctx context.Context, op operation, claims []*ledger.Claim, settle settler) error {
	type answer struct {
		driver   string
		outcomes map[types.UID]outcome
	}
	batches, awaited := op.batches(claims), map[types.UID]int{}
	answers := make(chan answer, len(batches))
	for driver, batch := range batches {
		for _, claim := range batch {
			awaited[claim.UID]++
		}
		go func() { answers <- answer{driver, m.callDriver(ctx, op, driver, batch)} }()
	}
	for _, claim := range claims {
		for _, driver := range claim.Drivers {
			if op.skips(driver) {
				m.store.Emit(ledger.Event{Kind: ledger.DriverSkipped, Peer: driver.Name, Method: op.method})
			}
		}
	}
	var errs []error
	results := map[types.UID]map[string]outcome{}
	for open := slices.Clone(claims); ; {
		open = slices.DeleteFunc(open, func(claim *ledger.Claim) bool {
			if len(results[claim.UID]) < awaited[claim.UID] {
				return false
			}
			errs = append(errs, settle(ctx, claim.UID, results[claim.UID]))
			return true
		})
		if len(open) == 0 {
			return errors.Join(errs...)
		}
		a := <-answers
		for uid, o := range a.outcomes {
			if results[uid] == nil {
				results[uid] = map[string]outcome{}
			}
			results[uid][a.driver], errs = o, append(errs, o.err)
		}
	}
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
