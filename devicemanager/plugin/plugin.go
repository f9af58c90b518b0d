// Package plugin has what a host needs to connect a berth.Node to device plugins (deviceplugin/v1beta1).
package plugin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// ErrTimeout is wrapped by the error of a call that a plugin did not answer in time.
var ErrTimeout = errors.New("no answer")

// Config says how plugins are found. The zero value finds none, but a host can still register them.
type Config struct {
	// Dir is where plugins register on kubelet.sock; a kubelet uses /var/lib/kubelet/device-plugins.
	// The other sockets there are deleted at the start, which is how plugins notice a restart.
	Dir string
	// WatchDir is watched for the sockets of plugins that use pluginregistration/v1; a kubelet uses
	// /var/lib/kubelet/plugins_registry. Leave it empty if the host has a watcher of its own.
	WatchDir string
	// Timeout is the deadline of each call to a plugin. The default is 30 s.
	Timeout time.Duration
	// Locator, if set, is asked where each device is on the PCI tree. Without its answer, an id that is a PCI
	// address or an NVIDIA GPU's UUID is looked up where the machine was discovered.
	Locator Locator
}

// Validate names the field that is not allowed.
func (c Config) Validate() error {
	if c.Timeout < 0 {
		return fmt.Errorf("Timeout: %v is negative", c.Timeout)
	}
	return nil
}

// A Locator is a host's own way to find devices whose ids are neither PCI addresses nor NVIDIA's UUIDs.
type Locator interface {
	// LocateDevice returns a device's PCI address, or its path below /sys/devices, or else nothing. It is asked
	// about each device of each list, within 2 s for them all, and from several goroutines.
	LocateDevice(ctx context.Context, resource v1.ResourceName, id string) string
}

// Endpoint is a plugin as it introduces itself.
type Endpoint struct {
	Resource v1.ResourceName
	Socket   string   // the path on which it serves the DevicePlugin service
	Versions []string // of that service
}

// Validate refuses a resource name that is not an extended resource's, and unsupported versions.
func (e Endpoint) Validate() error {
	name := string(e.Resource)
	if !strings.Contains(name, "/") || strings.Contains(name, v1.ResourceDefaultNamespacePrefix) ||
		strings.HasPrefix(name, v1.DefaultResourceRequestsPrefix) || len(content.IsLabelKey(v1.DefaultResourceRequestsPrefix+name)) > 0 {
		return fmt.Errorf("resource name %.300q is invalid: it must be like vendor.example/device, outside kubernetes.io", name)
	}
	if !slices.Contains(e.Versions, api.Version) {
		return fmt.Errorf("the plugin for %s has the API versions %.40q, and only %s is supported", name, e.Versions, api.Version)
	}
	return nil
}
