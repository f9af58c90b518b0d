package planner_test

import (
	"context"
	"fmt"
	"log"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// How many pods of 6 CPUs does this machine hold?
func Example() {
	view, err := planner.New(planner.Config{
		Machine:   berthtest.Machine(),
		CPU:       cpumanager.Config{Policy: cpumanager.PolicyStatic, Reserved: cpuset.New(0, 8)},
		Alignment: topology.Alignment{Policy: topology.PolicySingleNUMANode},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, name := range []string{"a", "b", "c"} {
		pod, err := berthtest.Pod(name, "cpu=6 memory=1Gi")
		if err != nil {
			log.Fatal(err)
		}
		view, err = view.With(context.Background(), pod)
		if err != nil {
			fmt.Println(err)
			return
		}
		fmt.Println(name, view.Snapshot().Pod(pod.UID).CPUs())
	}
	// Output:
	// a 1-3,9-11
	// b 4-6,12-14
	// TopologyAffinityError: pod default/c, container c0: cannot be aligned under single-numa-node: no set of 1 NUMA node has enough cpu free; cpu: 6 requested, free 0 on node 0, 2 on node 1
}
