package kubeletfiles

import (
	"fmt"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

const memoryTypeName = "MemoryManagerCheckpoint"

type memoryFile struct {
	memoryBody
	envelope
}

type memoryBody struct {
	Policy     string                  `json:"policyName"`
	Nodes      map[int]nodeAccount     `json:"machineState"`
	Containers byContainer[[]block]    `json:"entries,omitempty"`
	Pods       map[types.UID]podBlocks `json:"podEntries,omitempty"`
}

type nodeAccount struct {
	Blocks int                             `json:"numberOfAssignments"`
	Types  map[v1.ResourceName]typeAccount `json:"memoryMap"`
	Group  []int                           `json:"cells"`
}

type typeAccount struct {
	Total       uint64 `json:"total"`
	System      uint64 `json:"systemReserved"`
	Allocatable uint64 `json:"allocatable"`
	Held        uint64 `json:"reserved"`
	Free        uint64 `json:"free"`
}

type podBlocks struct {
	Blocks []block `json:"memoryBlocks,omitempty"`
}

type block struct {
	Nodes []int           `json:"numaAffinity"`
	Type  v1.ResourceName `json:"type"`
	Size  uint64          `json:"size"`
}

func (b memoryBody) hasPodLevel() bool { return len(b.Pods) > 0 }

func (b memoryBody) dump(podLevel bool) string {
	text := "PolicyName:(string)" + b.Policy + " MachineState:(state.NUMANodeMap)" + dumpNullable(b.Nodes, nodeAccount.dump) +
		" Entries:(state.ContainerMemoryAssignments)" + b.Containers.dump(dumpBlocks)
	if podLevel {
		text += " PodEntries:(state.PodMemoryAssignments)" +
			dumpMap(b.Pods, func(p podBlocks) string { return "{MemoryBlocks:([]state.Block)" + dumpBlocks(p.Blocks) + "}" })
	}
	return text
}

func (n nodeAccount) dump() string {
	return fmt.Sprintf("<*>{NumberOfAssignments:(int)%d MemoryMap:(map[v1.ResourceName]*state.MemoryTable)%s Cells:([]int)%s}",
		n.Blocks, dumpNullable(n.Types, typeAccount.dump), dumpList(n.Group, plain))
}

func (t typeAccount) dump() string {
	return fmt.Sprintf("<*>{TotalMemSize:(uint64)%d SystemReserved:(uint64)%d Allocatable:(uint64)%d Reserved:(uint64)%d Free:(uint64)%d}",
		t.Total, t.System, t.Allocatable, t.Held, t.Free)
}

func dumpBlocks(blocks []block) string {
	return dumpList(blocks, func(b block) string {
		return fmt.Sprintf("{NUMAAffinity:([]int)%s Type:(v1.ResourceName)%s Size:(uint64)%d}", dumpList(b.Nodes, plain), b.Type, b.Size)
	})
}

func readMemory(data []byte, into *holdings) (flaw, err error) {
	file, err := document.DecodeStrict[memoryFile](data)
	if err != nil {
		return nil, err
	}
	b, flaw, err := unwrap(file.memoryBody, file.envelope, memoryTypeName)
	if err != nil {
		return nil, err
	}
	for uid, containers := range b.Containers {
		for _, name := range sortedKeys(containers) {
			c := into.container(uid, name)
			if c.Nodes, c.Demand.Memory, err = sum(containers[name]); err != nil {
				return nil, fmt.Errorf("container %s of pod %s: %w", name, uid, err)
			}
			// An init container whose memory has been handed on has empty blocks, and holds none.
			if len(c.Demand.Memory) > 0 {
				c.Mems = c.Nodes
				c.Shares = sharesOf(containers[name], c.Mems)
			}
		}
	}
	for uid, entry := range b.Pods {
		whole := into.podLevel(uid)
		if whole.Mems, whole.Demand.Memory, err = sum(entry.Blocks); err != nil {
			return nil, fmt.Errorf("pod %s: %w", uid, err)
		}
		whole.Shares = sharesOf(entry.Blocks, whole.Mems)
	}
	return flaw, nil
}

// sharesOf returns nil unless the blocks are of split memory, as Berth writes that: each on one of several nodes.
func sharesOf(blocks []block, nodes topology.Set) (shares []ledger.Share) {
	if nodes.Len() < 2 || slices.ContainsFunc(blocks, func(b block) bool { return len(b.Nodes) != 1 }) {
		return nil
	}
	for id := range nodes.All() {
		own := slices.DeleteFunc(slices.Clone(blocks), func(b block) bool { return b.Nodes[0] != id })
		_, memory, _ := sum(own) // it has passed all the blocks
		shares = append(shares, ledger.Share{Node: id, Memory: memory})
	}
	return shares
}

func sum(blocks []block) (nodes topology.Set, amounts ledger.Amounts, err error) {
	for _, b := range blocks {
		if b.Size > math.MaxInt64/ledger.MaxPods || slices.ContainsFunc(b.Nodes, func(id int) bool { return id < 0 || id >= topology.MaxNodes }) {
			return nil, nil, fmt.Errorf("%d bytes on the NUMA nodes %v is impossible", b.Size, b.Nodes)
		}
		if nodes = nodes.Union(bitset.Of(b.Nodes...)); b.Size > 0 {
			amounts = amounts.Plus(ledger.Amounts{{Resource: b.Type, Quantity: int64(b.Size)}})
		}
	}
	return nodes, amounts, nil
}
