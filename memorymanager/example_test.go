package memorymanager_test

import (
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

func Example() {
	machine, err := topology.Synthetic{Sockets: 2, MemoryPerNode: 8 << 30}.Build()
	if err != nil {
		panic(err)
	}
	reserved := []memorymanager.Reservation{{Node: 0, Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("2Gi")}}}
	manager, err := memorymanager.New(machine, memorymanager.Config{Policy: memorymanager.PolicyStatic, Reserved: reserved})
	if err != nil {
		panic(err)
	}
	layout := topology.NewLayout(machine)
	var held state.MemoryGroups // a snapshot's Usage has these
	for _, gib := range []int64{4, 7, 12} {
		query, search := topology.Query{Open: layout.Nodes()}, layout.NewSearch()
		manager.Constrain(&query, state.Amounts{{Resource: v1.ResourceMemory, Quantity: gib << 30}}, held)
		fmt.Println(gib, "GiB would go on", search.Narrowest(&query))
	}
	// Output:
	// 4 GiB would go on 0
	// 7 GiB would go on 1
	// 12 GiB would go on 0-1
}
