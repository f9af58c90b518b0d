package devicemanager_test

import (
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

func Example() {
	node0, node1 := topology.SetOf(cpuset.New(0)), topology.SetOf(cpuset.New(1))
	inventory, err := state.NewInventory("example.com/gpu", state.Plugin{Instance: 1}, []state.Offer{
		{Device: state.Device{ID: "gpu0", Nodes: node0}, Healthy: true},
		{Device: state.Device{ID: "gpu1", Nodes: node1}, Healthy: false},
		{Device: state.Device{ID: "gpu2", Nodes: node1}, Healthy: true},
	})
	if err != nil {
		panic(err)
	}
	pool := state.DevicePool{Inventory: inventory} // a snapshot's Usage has one for each resource
	for _, device := range devicemanager.Take(nil, inventory, pool.Free(), node1, 1) {
		fmt.Println(device.ID, "on NUMA node", device.Nodes)
	}
	// Output: gpu2 on NUMA node 1
}
