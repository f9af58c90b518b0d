// Package testdriver is a DRA driver for tests, built on the real kubeletplugin library. It keeps a
// log of its calls and of the containers that use its claims, and judges the node by that alone.
package testdriver

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/kubernetes"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"
)

// Call is a moment at which a Hook runs.
type Call string

// The driver acts between a call's two moments.
const (
	Prepare    Call = "prepare"
	Prepared   Call = "prepared"
	Unprepare  Call = "unprepare"
	Unprepared Call = "unprepared"
)

// Hook can hold a call up, or fail it.
type Hook func(context.Context, Call) error

// Driver outlives its servers, as a real one's devices do.
type Driver struct {
	Name   string
	Health chan kubeletplugin.DeviceHealthReport

	registrations atomic.Int64

	mu   sync.Mutex
	hook Hook
	log  []event
}

type event struct {
	what   string
	claims []string
}

// New returns a driver that does not serve yet.
func New(name string) *Driver {
	return &Driver{Name: name, Health: make(chan kubeletplugin.DeviceHealthReport)}
}

// Serve puts a registration socket in the registry folder, and the service's in a folder beside it.
func (d *Driver) Serve(ctx context.Context, client kubernetes.Interface, registry string, options ...kubeletplugin.Option) (*kubeletplugin.Helper, error) {
	data := filepath.Join(filepath.Dir(registry), "plugins", d.Name)
	if err := errors.Join(os.MkdirAll(data, 0o750), os.MkdirAll(registry, 0o750)); err != nil {
		return nil, err
	}
	return kubeletplugin.Start(ctx, d, append([]kubeletplugin.Option{
		kubeletplugin.DriverName(d.Name), kubeletplugin.KubeClient(client), kubeletplugin.NodeName("node"), kubeletplugin.Serialize(false),
		kubeletplugin.RegistrarDirectoryPath(registry), kubeletplugin.PluginDataDirectoryPath(data), kubeletplugin.GRPCInterceptor(d.countRegistrations),
	}, options...)...)
}

// Registrations counts the times that a node has accepted the driver. The library's own account is not
// safe to read while it serves.
func (d *Driver) Registrations() int64 { return d.registrations.Load() }

func (d *Driver) countRegistrations(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	if status, ok := request.(*registration.RegistrationStatus); ok && status.GetPluginRegistered() {
		d.registrations.Add(1)
	}
	return handler(ctx, request)
}

// SetHook replaces the hook. Nil means none.
func (d *Driver) SetHook(hook Hook) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.hook = hook
}

func (d *Driver) act(ctx context.Context, before, after Call, claims []string) error {
	d.mu.Lock()
	hook := d.hook
	d.mu.Unlock()
	if hook == nil {
		hook = func(context.Context, Call) error { return nil }
	}
	if err := hook(ctx, before); err != nil {
		return err
	}
	slices.Sort(claims)
	d.Note(string(before), claims...)
	return hook(ctx, after)
}

// PrepareResourceClaims gives each device the CDI id driver/device=name.
func (d *Driver) PrepareResourceClaims(ctx context.Context, claims []*resourceapi.ResourceClaim) (map[types.UID]kubeletplugin.PrepareResult, error) {
	var uids []string
	results := map[types.UID]kubeletplugin.PrepareResult{}
	for _, claim := range claims {
		var result kubeletplugin.PrepareResult
		for _, r := range claim.Status.Allocation.Devices.Results {
			if r.Driver == d.Name {
				result.Devices = append(result.Devices, kubeletplugin.Device{
					Requests: []string{r.Request}, PoolName: r.Pool, DeviceName: r.Device, ShareID: r.ShareID, CDIDeviceIDs: []string{d.Name + "/device=" + r.Device},
				})
			}
		}
		uids, results[claim.UID] = append(uids, string(claim.UID)), result
	}
	return results, d.act(ctx, Prepare, Prepared, uids)
}

// UnprepareResourceClaims implements kubeletplugin.DRAPlugin.
func (d *Driver) UnprepareResourceClaims(ctx context.Context, claims []kubeletplugin.NamespacedObject) (map[types.UID]error, error) {
	var uids []string
	results := map[types.UID]error{}
	for _, claim := range claims {
		uids, results[claim.UID] = append(uids, string(claim.UID)), nil
	}
	return results, d.act(ctx, Unprepare, Unprepared, uids)
}

// HandleError implements kubeletplugin.DRAPlugin.
func (d *Driver) HandleError(_ context.Context, err error, message string) {
	d.Note("error", message, err.Error())
}

// WatchHealthStatus passes on what is sent to Health.
func (d *Driver) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case report := <-d.Health:
			select {
			case <-ctx.Done():
			case reports <- report:
			}
		}
	}
}

// Note adds to the log. A test notes "start" and "stop" for each container on a claim.
func (d *Driver) Note(what string, claims ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.log = append(d.log, event{what, claims})
}

// Log returns a text such as "prepare a b; unprepare a".
func (d *Driver) Log() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	var lines []string
	for _, e := range d.log {
		lines = append(lines, e.what+" "+strings.Join(e.claims, " "))
	}
	return strings.Join(lines, "; ")
}

// Forget empties the log.
func (d *Driver) Forget() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.log = nil
}

// Judge returns the claims that are left prepared, or an error if a container ever ran on one that was not.
func (d *Driver) Judge() (left []string, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	prepared, running := sets.New[string](), map[string]int{}
	for i, e := range d.log {
		for _, claim := range e.claims {
			switch e.what {
			case string(Prepare):
				prepared.Insert(claim)
			case string(Unprepare):
				prepared.Delete(claim)
			case "start":
				running[claim]++
			case "stop":
				running[claim]--
			}
			if running[claim] > 0 && !prepared.Has(claim) {
				return nil, fmt.Errorf("at line %d of the log, a container runs on the unprepared claim %s", i+1, claim)
			}
		}
	}
	return sets.List(prepared), nil
}
