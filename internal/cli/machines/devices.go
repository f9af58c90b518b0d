package machines

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/cli/capture"
	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// Hardware is a machine with what its device plugins would offer.
type Hardware struct {
	Machine *topology.Machine
	Devices []*ledger.Inventory
}

// Device is one as a file lists it.
type Device struct {
	ID        document.Text `json:"id"`
	NUMA      []int         `json:"numa"`
	Unhealthy bool          `json:"unhealthy"`
	PCI       string        `json:"pci"`
}

// Load reads a description that may have devices, or takes the hardware of a capture. An error names the file.
func Load(file string) (Hardware, error) {
	return document.Load(file, func(text []byte) (Hardware, error) { return parseHardware(text, filepath.Dir(file)) })
}

// errNotAMachine has the way out for those who have tried the output of lstopo or lscpu, which lacks too much.
var errNotAMachine = errors.New(`that is not a machine's description or a capture. hwloc's XML and lscpu's output are not ` +
	`read: run "berth capture --sysfs / node.json" on the machine, or give --sysfs the archive of hwloc-gather-topology`)

func parseHardware(text []byte, dir string) (h Hardware, err error) {
	keys, err := keysOf(text)
	if err != nil {
		return h, fmt.Errorf("%w; %w", clip.Error(err), errNotAMachine)
	}
	if keys["kind"] != nil {
		return ofCapture(text)
	}
	devices := keys["devices"]
	delete(keys, "devices")
	if len(keys) > 0 && !slices.ContainsFunc(slices.Collect(maps.Keys(keys)), document.HasField[machineFields]) {
		return h, errNotAMachine
	}
	rest, err := json.Marshal(keys)
	if err != nil {
		return h, err
	}
	if h, err = parse(rest, dir); err != nil || devices == nil {
		return h, err
	}
	described, err := parseResources(devices, h.Machine)
	if err != nil {
		return h, fmt.Errorf("devices: %w", err)
	}
	h.replaceDevices(described)
	return h, nil
}

func keysOf(text []byte) (map[string]json.RawMessage, error) {
	documents, err := document.SplitStrict(text)
	if err != nil {
		return nil, err
	}
	if len(documents) != 1 {
		return nil, fmt.Errorf("the file has %d documents, and a machine is one", len(documents))
	}
	return document.DecodeStrict[map[string]json.RawMessage](documents[0])
}

// replaceDevices keeps a capture's resources that are not described.
func (h *Hardware) replaceDevices(described []*ledger.Inventory) {
	h.Devices = slices.DeleteFunc(h.Devices, func(captured *ledger.Inventory) bool {
		return slices.ContainsFunc(described, func(other *ledger.Inventory) bool { return other.Resource == captured.Resource })
	})
	h.Devices = append(h.Devices, described...)
	slices.SortFunc(h.Devices, func(a, b *ledger.Inventory) int { return cmp.Compare(a.Resource, b.Resource) })
}

func ofCapture(text []byte) (Hardware, error) {
	view, err := capture.Parse(text)
	if err != nil {
		return Hardware{}, err
	}
	h := Hardware{Machine: view.Config().Machine}
	for _, pool := range view.Snapshot().Usage().Devices {
		h.Devices = append(h.Devices, pool.Inventory)
	}
	return h, nil
}

// CheckResource refuses a name that no plugin could register.
func CheckResource(name v1.ResourceName) error {
	return plugin.Endpoint{Resource: name, Versions: []string{api.Version}}.Validate()
}

func parseResources(raw json.RawMessage, machine *topology.Machine) (all []*ledger.Inventory, err error) {
	resources, err := document.DecodeStrict[map[v1.ResourceName]json.RawMessage](raw)
	if err != nil {
		return nil, err
	}
	if len(resources) > ledger.MaxResources {
		return nil, fmt.Errorf("beyond the limit of %d resources", ledger.MaxResources)
	}
	room := ledger.MaxDevices
	for _, name := range slices.Sorted(maps.Keys(resources)) {
		if err := CheckResource(name); err != nil {
			return nil, err
		}
		inventory, err := parseResource(name, resources[name], machine, room)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		room -= len(inventory.Devices)
		all = append(all, inventory)
	}
	return all, nil
}

func parseResource(
	name v1.ResourceName, raw json.RawMessage, machine *topology.Machine, room int,
) (*ledger.Inventory, error) {
	devices, err := listOf(name, raw, machine, room)
	if err != nil {
		return nil, err
	}
	layout := topology.NewLayout(machine)
	offers := make([]ledger.Offer, len(devices))
	for i, device := range devices {
		if offers[i], err = device.offer(machine); err != nil {
			return nil, fmt.Errorf("device %d: %w", i+1, err)
		}
		offers[i].Infer(layout, nil)
	}
	return ledger.NewInventory(name, ledger.Plugin{Instance: 1}, offers)
}

// listOf takes a list, or a count for each NUMA node that has CPUs. There is room for so many more devices.
func listOf(name v1.ResourceName, raw json.RawMessage, machine *topology.Machine, room int) ([]Device, error) {
	if raw[0] == '[' {
		return document.DecodeStrict[[]Device](raw)
	}
	each, err := document.DecodeStrict[struct {
		PerNode count `json:"perNode"`
	}](raw)
	if err != nil || each.PerNode == 0 {
		return nil, errors.Join(errors.New("must be such as {perNode: 4}, or a list of devices"), err)
	}
	if int(each.PerNode) > room/len(machine.Nodes) {
		return nil, fmt.Errorf("beyond the limit of %d devices in all", ledger.MaxDevices)
	}
	var devices []Device
	digits := len(fmt.Sprint(int(each.PerNode)*len(machine.Nodes) - 1))
	for _, node := range machine.Nodes {
		for i := 0; i < int(each.PerNode) && !node.CPUs.IsEmpty(); i++ {
			id := fmt.Sprintf("%s%0*d", path.Base(string(name)), digits, len(devices))
			devices = append(devices, Device{ID: document.Text(id), NUMA: []int{node.ID}})
		}
	}
	return devices, nil
}

func (d Device) offer(machine *topology.Machine) (offer ledger.Offer, err error) {
	if d.ID == "" {
		return offer, errors.New("id: required")
	}
	offer.ID = string(d.ID)
	offer.Healthy = !d.Unhealthy
	for _, id := range d.NUMA {
		if id < 0 || !machine.NodeIDs().Has(id) {
			return offer, fmt.Errorf("numa: %d is not among the machine's %v", id, machine.NodeIDs())
		}
		bitset.Add(&offer.Nodes, id)
	}
	if d.PCI != "" {
		offer.PCI, err = topology.ParsePCIPath(d.PCI)
	}
	return offer, err
}
