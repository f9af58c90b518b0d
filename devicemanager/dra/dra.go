// Package dra has what a host needs to connect a berth.Node to DRA drivers, and to align pods with their claims.
package dra

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	api "k8s.io/kubelet/pkg/apis/dra/v1"
	"k8s.io/kubelet/pkg/apis/dra/v1beta1"

	"github.com/berth/berth/internal/podspec"
)

// The faults of a claim or a driver, to test for with errors.Is.
var (
	ErrUnallocated = podspec.ErrUnallocated
	ErrNotReserved = podspec.ErrNotReserved
	// ErrReplaced: the node still has another claim of that name, or another allocation of this one.
	ErrReplaced = errors.New("it has been replaced, and its predecessor is still in use on this node")
	// ErrNoDriver: the driver is not registered, or cannot be reached.
	ErrNoDriver = errors.New("not connected")
	// ErrTimeout: the driver did not answer in time.
	ErrTimeout = errors.New("no answer")
)

// DefaultGoneAfter is the default of Config.GoneAfter, and the kubelet's.
const DefaultGoneAfter = 30 * time.Second

// Claims reads ResourceClaims. A client-go host passes the call on to the API server: a cache can
// show an allocation that has been undone.
type Claims interface {
	ResourceClaim(ctx context.Context, namespace, name string) (*resourceapi.ResourceClaim, error)
}

// Config says where claims and drivers come from. Without Claims, pods' claims are not Berth's
// business, and are ignored.
type Config struct {
	Claims Claims
	// WatchDir is watched for drivers' registration sockets; a kubelet uses
	// /var/lib/kubelet/plugins_registry. Leave it empty if the host has a watcher of its own.
	WatchDir string
	// Timeout is the deadline of each call to a driver. The default is 45 s.
	Timeout time.Duration
	// DriverGone, if set, is called once a driver has been away for GoneAfter, so that the host can
	// delete its ResourceSlices. It is tried until it succeeds; ctx ends if the driver comes back.
	DriverGone func(ctx context.Context, driver string) error
	GoneAfter  time.Duration
	// BootID tells a restart from a reboot. A berth.Node fills it in from its machine.
	BootID string
}

// Validate names the field that is not allowed.
func (c Config) Validate() error {
	switch {
	case c.Timeout < 0:
		return fmt.Errorf("Timeout: %v is negative", c.Timeout)
	case c.GoneAfter < 0:
		return fmt.Errorf("GoneAfter: %v is negative", c.GoneAfter)
	}
	return nil
}

// Endpoint is a driver as it introduces itself.
type Endpoint struct {
	Driver   string
	Socket   string   // the path on which it serves
	Services []string // such as v1.DRAPlugin
}

// Validate refuses a name that is no driver's, and unsupported versions.
func (e Endpoint) Validate() error {
	switch {
	case len(validation.IsDNS1123Subdomain(strings.ToLower(e.Driver))) > 0:
		return fmt.Errorf("driver name %.300q is invalid: it must be like gpu.vendor.example", e.Driver)
	case e.Socket == "":
		return fmt.Errorf("driver %s has no socket", e.Driver)
	case !slices.Contains(e.Services, api.DRAPluginService) && !slices.Contains(e.Services, v1beta1.DRAPluginService):
		return fmt.Errorf("driver %s has the services %.40q, and needs %s or %s", e.Driver, e.Services, api.DRAPluginService, v1beta1.DRAPluginService)
	}
	return nil
}
