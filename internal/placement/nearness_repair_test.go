package placement_test

import (
	"testing"

	"k8s.io/klog/v2"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

func TestARepairFindsCPUsNearTheMemory(t *testing.T) {
	ctx := klog.NewContext(t.Context(), klog.Logger{})
	config := testnode.Config(t, topology.Synthetic{Sockets: 2, NodesPerSocket: 2, CoresPerCache: 4, MemoryPerNode: 8 << 30})
	config.Alignment.Policy = topology.PolicyBestEffort
	config.CPU.Reserved = cpuset.New(0, 4, 8)
	node, err := berth.Open(ctx, config)
	expect.NoError(t, err)
	_, err = node.Admit(ctx, testpod.New("p", "cpu=4 memory=1Gi"))
	expect.NoError(t, err)
	expect.NoError(t, node.Close())

	// The pod is on node 3, whose CPUs are now all reserved. Node 2 is in the same socket.
	config.CPU.Reserved = cpuset.New(12, 13, 14, 15)
	c := testnode.Run(t, config).Snapshot().Pod("p").Containers[0]
	if c.CPUs.String() != "8-11" || c.Mems.String() != "3" {
		t.Errorf("got the CPUs %v and memory on %v, want 8-11 and 3", c.CPUs, c.Mems)
	}
}
