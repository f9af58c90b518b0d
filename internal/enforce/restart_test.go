package enforce_test

import (
	"context"
	"fmt"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
)

// oneContainer is a host and a runtime with one running container.
type oneContainer struct {
	mu   sync.Mutex
	cpus cpuset.CPUSet
}

func (c *oneContainer) ActivePods(context.Context) ([]types.UID, error) { return []types.UID{"a"}, nil }

func (c *oneContainer) RunningContainers(context.Context) ([]berth.RunningContainer, error) {
	return []berth.RunningContainer{{Pod: "a", Name: "c0", ID: "1"}}, nil
}

func (c *oneContainer) Move(_ context.Context, move berth.Move) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cpus = move.CPUs
	return nil
}

// settled returns the container's CPUs once the node has nothing more to do.
func (c *oneContainer) settled(t *testing.T, node *berth.Node) string {
	t.Helper()
	expect.NoError(t, node.RemoveStaleState(t.Context(), c))
	expect.Eventually(t, "the moves", func() bool {
		return len(node.PendingMoves()) == 0 && !node.Snapshot().Unpinning()
	})
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.cpus.String()
}

func TestAnUnpinnedContainerGetsTheCPUsThatComeBackAfterARestart(t *testing.T) {
	for _, whileStopped := range []bool{true, false} {
		t.Run(fmt.Sprint("while stopped: ", whileStopped), func(t *testing.T) {
			container := &oneContainer{}
			shape := testnode.Small
			shape.Offline = cpuset.New(7, 15)
			config := testnode.Config(t, shape)
			config.Runtime = container
			node := testnode.Run(t, config)
			_, err := node.Admit(t.Context(), testpod.New("a", "cpu=2 memory=1Gi"))
			expect.NoError(t, err)
			expect.Equal(t, container.settled(t, node), "1,9")
			config.CPU = cpumanager.Config{}
			config.Memory = memorymanager.Config{}
			_, err = node.Reconfigure(t.Context(), config)
			expect.NoError(t, err)
			expect.Equal(t, container.settled(t, node), "0-6,8-14")
			expect.NoError(t, node.Close())

			grown := config
			grown.Machine = testnode.Config(t, testnode.Small).Machine
			if whileStopped {
				node = testnode.Run(t, grown)
			} else {
				node = testnode.Run(t, config)
				expect.Equal(t, container.settled(t, node), "0-6,8-14")
				_, err = node.Reconfigure(t.Context(), grown)
				expect.NoError(t, err)
			}
			expect.Equal(t, container.settled(t, node), "0-15")
		})
	}
}

// After the restart the container is only told its memory nodes, which leaves its CPUs as they were.
func TestAMoveWithoutCPUsDoesNotCountAsAMoveToAllOfThem(t *testing.T) {
	shape := testnode.Small
	shape.Offline = cpuset.New(7, 15)
	config, m := testnode.Config(t, shape), &mover{}
	config.Runtime = m
	r := testnode.Open(t, config)
	r.MustAdmit("a", "cpu=500m memory=1Gi")
	r.MustStart("a", "1")
	r.Setup.CPU = cpumanager.Config{}
	_, err := r.Reconfigure(t.Context(), r.Setup)
	expect.NoError(t, err)
	expect.Eventually(t, "the end of the unpinning", func() bool { return !r.Snapshot().Unpinning() })
	r.Stop()

	r = testnode.Open(t, r.Setup)
	r.MustSweep(testnode.Listing("a").Runs("a", "1"))
	settle(r)
	expect.Equal(t, m.take(), "1:/0")
	_, err = r.Reconfigure(t.Context(), testnode.SmallConfig(t))
	expect.NoError(t, err)
	settle(r)
	expect.Equal(t, m.take(), "1:0-15/0")
}
