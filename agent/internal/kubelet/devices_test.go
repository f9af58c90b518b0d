package kubelet

import (
	"io/fs"
	"testing"
	"testing/fstest"

	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/topology"
)

func TestADeviceOnABusThatIsNewerThanTheMachineIsLocated(t *testing.T) {
	const address, path = "0000:11:00.1", "pci0000:00/0000:00:01.0/0000:11:00.1"
	machine := berthtest.Machine()
	machine.Root = fstest.MapFS{
		"sys/bus/pci/devices/" + address: {Mode: fs.ModeSymlink, Data: []byte("../../../devices/" + path)},
	}
	entries := []*api.ContainerDevices{{ResourceName: "example.com/vf", DeviceIds: []string{address}}}
	grants := Grants(entries, ledger.Allocatable{Machine: machine, Layout: topology.NewLayout(machine)})
	expect.Equal(t, grants[0].Devices[0].PCI, path)
}
