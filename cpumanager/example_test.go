package cpumanager_test

import (
	"errors"
	"fmt"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/topology"
)

func Example() {
	machine, err := topology.Synthetic{CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}.Build()
	if err != nil {
		panic(err)
	}
	manager, err := cpumanager.New(machine, cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 2, Options: cpumanager.Options{FullPCPUsOnly: true}})
	if err != nil {
		panic(err)
	}
	free := manager.Allocatable()
	for _, count := range []int{4, 1} {
		taken, err := manager.Take(free, count)
		if errors.Is(err, cpumanager.ErrWholeCores) {
			fmt.Println(count, "would split a core")
			continue
		}
		free = free.Minus(taken) // the manager remembers nothing
		fmt.Println("took", taken, "and left", free)
	}
	// Output:
	// took 1-2,5-6 and left 3,7
	// 1 would split a core
}
