package kubeletfiles

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/allocreply"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

type deviceFile struct {
	Data     deviceBody
	Checksum uint32
}

type deviceBody struct {
	Grants  []deviceGrant                `json:"PodDeviceEntries"`
	Healthy map[v1.ResourceName][]string `json:"RegisteredDevices"`
}

type deviceGrant struct {
	Pod       types.UID        `json:"PodUID"`
	Container string           `json:"ContainerName"`
	Resource  v1.ResourceName  `json:"ResourceName"`
	ByNode    map[int][]string `json:"DeviceIDs"` // a device is under each of its nodes, or under ledger.NoNode
	Reply     []byte           `json:"AllocResp"` // protobuf
}

func dumpIDs(ids []string) string { return dumpList(ids, plain) }

func (b deviceBody) checksum() uint32 {
	grants := dumpList(b.Grants, func(g deviceGrant) string {
		return fmt.Sprintf("{PodUID:(string)%s ContainerName:(string)%s ResourceName:(string)%s DeviceIDs:(checkpoint.DevicesPerNUMA)%s AllocResp:([]uint8)%s}",
			g.Pod, g.Container, g.Resource, dumpNullable(g.ByNode, dumpIDs), dumpList(g.Reply, plain))
	})
	return checksum("(checkpoint.checkpointData){PodDeviceEntries:([]checkpoint.PodDevicesEntry)" + grants +
		" RegisteredDevices:(map[string][]string)" + dumpNullable(b.Healthy, dumpIDs) + "}")
}

func readDevices(data []byte, into *holdings) (flaw, err error) {
	file, err := document.DecodeStrict[deviceFile](data)
	if err != nil {
		return nil, err
	}
	if file.Data.checksum() != file.Checksum {
		return nil, errChecksum
	}
	into.resources = sortedKeys(file.Data.Healthy)
	slices.SortStableFunc(file.Data.Grants, func(a, b deviceGrant) int { return cmp.Compare(a.Resource, b.Resource) })
	for _, g := range file.Data.Grants {
		var reply api.ContainerAllocateResponse
		if err := proto.Unmarshal(g.Reply, &reply); err != nil {
			return nil, fmt.Errorf("container %s of pod %s: %w", g.Container, g.Pod, err)
		}
		// The file does not say in which boot the plugin replied.
		grant := ledger.DeviceGrant{Resource: g.Resource, Devices: g.devices(), Access: allocreply.Access(&reply), BootID: ledger.UnknownBoot}
		if c := into.container(g.Pod, g.Container); len(grant.Devices) > 0 {
			c.Devices = append(c.Devices, grant)
			c.Demand.Devices = c.Demand.Devices.Plus(ledger.Amounts{{Resource: g.Resource, Quantity: int64(len(grant.Devices))}})
		}
	}
	return nil, nil
}

func (g deviceGrant) devices() (devices []ledger.Device) {
	nodes := map[string]topology.Set{}
	for node, ids := range g.ByNode {
		var on topology.Set
		if node >= 0 && node < topology.MaxNodes {
			on = topology.NewSet(node)
		}
		for _, id := range ids {
			nodes[id] = nodes[id].Union(on)
		}
	}
	for _, id := range sortedKeys(nodes) {
		devices = append(devices, ledger.Device{ID: id, Nodes: nodes[id]})
	}
	return devices
}

func writeDevices(s *ledger.Snapshot) ([]byte, error) {
	b := deviceBody{Healthy: map[v1.ResourceName][]string{}}
	for _, pool := range s.Usage().Devices {
		ids := make([]string, 0, pool.Healthy.Len())
		for at := range pool.Healthy.All() {
			ids = append(ids, pool.Devices[at].ID)
		}
		b.Healthy[pool.Resource] = ids
	}
	for _, pod := range granted(s) {
		for _, c := range pod.Containers {
			for _, grant := range c.Devices {
				reply, err := proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, allocreply.Reply(grant.Access))
				if err != nil {
					return nil, err
				}
				b.Grants = append(b.Grants, deviceGrant{pod.UID, c.Name, grant.Resource, byNode(grant.Devices), reply})
			}
		}
	}
	return json.Marshal(deviceFile{b, b.checksum()})
}

func byNode(devices []ledger.Device) map[int][]string {
	ids := map[int][]string{}
	for _, device := range devices {
		if device.NamedNodes().IsEmpty() {
			ids[ledger.NoNode] = append(ids[ledger.NoNode], device.ID)
		}
		for node := range device.NamedNodes().All() {
			ids[node] = append(ids[node], device.ID)
		}
	}
	return ids
}
