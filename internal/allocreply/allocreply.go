// Package allocreply converts a device plugin's reply to Allocate to and from the ledger's form.
package allocreply

import (
	"maps"
	"slices"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/internal/ledger"
)

// Access returns the ledger's form of a reply.
func Access(reply *api.ContainerAllocateResponse) ledger.DeviceAccess {
	access := ledger.DeviceAccess{Env: sortedPairs(reply.GetEnvs()), Annotations: sortedPairs(reply.GetAnnotations())}
	for _, m := range reply.GetMounts() {
		access.Mounts = append(access.Mounts, ledger.Mount{ContainerPath: m.GetContainerPath(), HostPath: m.GetHostPath(), ReadOnly: m.GetReadOnly()})
	}
	for _, d := range reply.GetDevices() {
		access.DeviceNodes = append(access.DeviceNodes, ledger.DeviceNode{ContainerPath: d.GetContainerPath(), HostPath: d.GetHostPath(), Permissions: d.GetPermissions()})
	}
	for _, d := range reply.GetCdiDevices() {
		access.CDIDevices = append(access.CDIDevices, d.GetName())
	}
	return access
}

func sortedPairs(values map[string]string) (pairs []ledger.KeyValue) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		pairs = append(pairs, ledger.KeyValue{Key: key, Value: values[key]})
	}
	return pairs
}

// Reply is the reverse of Access.
func Reply(access ledger.DeviceAccess) *api.ContainerAllocateResponse {
	reply := &api.ContainerAllocateResponse{Envs: asMap(access.Env), Annotations: asMap(access.Annotations)}
	for _, m := range access.Mounts {
		reply.Mounts = append(reply.Mounts, &api.Mount{ContainerPath: m.ContainerPath, HostPath: m.HostPath, ReadOnly: m.ReadOnly})
	}
	for _, d := range access.DeviceNodes {
		reply.Devices = append(reply.Devices, &api.DeviceSpec{ContainerPath: d.ContainerPath, HostPath: d.HostPath, Permissions: d.Permissions})
	}
	for _, name := range access.CDIDevices {
		reply.CdiDevices = append(reply.CdiDevices, &api.CDIDevice{Name: name})
	}
	return reply
}

func asMap(pairs []ledger.KeyValue) map[string]string {
	values := map[string]string{}
	for _, pair := range pairs {
		values[pair.Key] = pair.Value
	}
	return values
}
