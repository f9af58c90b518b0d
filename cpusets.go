package berth

import (
	"sync/atomic"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth/topology"
)

// cpusetCache remembers its last conversion. A cpuset.CPUSet is a map, which is slow to make, and hundreds of
// containers in a row get the same shared pool. It is safe for concurrent use.
type cpusetCache struct{ last atomic.Pointer[conversion] }

type conversion struct {
	from topology.Set
	to   cpuset.CPUSet
}

func (c *cpusetCache) convert(cpus topology.Set) cpuset.CPUSet {
	last := c.last.Load()
	if last == nil || !last.from.Equal(cpus) {
		last = &conversion{from: cpus, to: cpus.CPUSet()}
		c.last.Store(last)
	}
	return last.to
}
