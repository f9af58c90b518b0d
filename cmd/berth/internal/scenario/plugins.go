package scenario

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/cli/machines"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

const (
	// pluginDeadline is what a hung plugin costs in a replay.
	pluginDeadline = time.Second
	// listDeadline only keeps a broken replay from hanging.
	listDeadline = time.Minute
)

// locator has the PCI paths of each resource's latest list.
type locator struct {
	mu    sync.Mutex
	paths map[v1.ResourceName]pathsByID
}

type pathsByID map[string]topology.PCIPath

func (l *locator) set(resource v1.ResourceName, paths pathsByID) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.paths[resource] = paths
}

func (l *locator) LocateDevice(_ context.Context, resource v1.ResourceName, id string) string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.paths[resource][id])
}

func parseDevices(argument json.RawMessage, _ string) (step, error) {
	fields, err := document.DecodeStrict[map[string][]machines.Device](argument)
	if err != nil {
		return step{}, err
	}
	resources := slices.Sorted(maps.Keys(fields))
	lists := make([][]*api.Device, len(resources))
	paths := make([]pathsByID, len(resources))
	for i, resource := range resources {
		paths[i] = pathsByID{}
		if err := machines.CheckResource(v1.ResourceName(resource)); err != nil {
			return step{}, err
		}
		if len(fields[resource]) > ledger.MaxDevices {
			return step{}, fmt.Errorf("%s: beyond the limit of %d devices", resource, ledger.MaxDevices)
		}
		for k, f := range fields[resource] {
			if f.ID == "" {
				return step{}, fmt.Errorf("%s[%d].id: required", resource, k)
			}
			if f.PCI != "" {
				if paths[i][string(f.ID)], err = topology.ParsePCIPath(f.PCI); err != nil {
					return step{}, fmt.Errorf("%s[%d].pci: %w", resource, k, err)
				}
			}
			device := berthtest.Device(string(f.ID), f.NUMA...)
			if f.Unhealthy {
				device.Health = api.Unhealthy
			}
			lists[i] = append(lists[i], device)
		}
	}
	return step{subject: strings.Join(resources, ", "), run: func(ctx context.Context, w *world) error {
		for i, resource := range resources {
			w.locator.set(v1.ResourceName(resource), paths[i])
			if err := w.sendDevices(ctx, v1.ResourceName(resource), lists[i]); err != nil {
				return fmt.Errorf("%s: %w", resource, err)
			}
		}
		return nil
	}}, nil
}

func parsePlugin(argument json.RawMessage, _ string) (step, error) {
	f, err := document.DecodeStrict[struct {
		Resource v1.ResourceName `json:"resource"`
		Allocate string          `json:"allocate"`
		Prefer   []document.Text `json:"prefer"`
	}](argument)
	if err != nil {
		return step{}, err
	}
	if err := machines.CheckResource(f.Resource); err != nil {
		return step{}, fmt.Errorf("resource: %w", err)
	}
	preferred := stringsOf(f.Prefer)
	behaviour := berthtest.PluginBehavior{
		Prefer: func(context.Context, *api.ContainerPreferredAllocationRequest) ([]string, error) {
			return preferred, nil
		},
	}
	switch f.Allocate {
	case "", "ok":
	case "fail":
		behaviour.Allocate = func(context.Context, []string) (*api.AllocateResponse, error) {
			return nil, errors.New("failing, as the scenario says")
		}
	case "hang":
		behaviour.Allocate = func(ctx context.Context, _ []string) (*api.AllocateResponse, error) {
			<-ctx.Done()
			return nil, ctx.Err()
		}
	default:
		return step{}, fmt.Errorf(`allocate: %q is not one of ["ok" "fail" "hang"]`, f.Allocate)
	}
	return step{subject: string(f.Resource), run: func(_ context.Context, w *world) error {
		if w.behaviours[f.Resource] = behaviour; w.plugins[f.Resource] != nil {
			w.plugins[f.Resource].SetBehavior(behaviour)
		}
		return nil
	}}, nil
}

// sendDevices returns once the node has the list.
func (w *world) sendDevices(ctx context.Context, resource v1.ResourceName, devices []*api.Device) error {
	ctx, cancel := context.WithTimeout(ctx, listDeadline)
	defer cancel()
	before, _ := w.node.Snapshot().Usage().Pool(resource)
	if p := w.plugins[resource]; p != nil {
		p.SetDevices(devices)
	} else if err := w.startPlugin(ctx, resource, devices); err != nil {
		return err
	}
	for {
		changed := w.node.DevicesChanged()
		if pool, offered := w.node.Snapshot().Usage().Pool(resource); offered && pool.Connected() && pool.Inventory != before.Inventory {
			return nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (w *world) startPlugin(ctx context.Context, resource v1.ResourceName, devices []*api.Device) error {
	socket := filepath.Join(w.dir, fmt.Sprintf("%d.sock", len(w.plugins)))
	p, err := berthtest.StartPlugin(ctx, berthtest.PluginConfig{
		StaysAway: true, // a scenario says when it comes back
		Resource:  string(resource), Socket: socket, Devices: devices, Prefers: true, Behavior: w.behaviours[resource],
	})
	if err != nil {
		return err
	}
	w.plugins[resource] = p
	return w.node.RegisterDevicePlugin(ctx, plugin.Endpoint{Resource: resource, Socket: socket, Versions: []string{api.Version}})
}
