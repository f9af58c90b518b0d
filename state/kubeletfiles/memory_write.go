package kubeletfiles

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/topology"
)

// writeMemory includes each node's account, which the kubelet works out again at its start, and compares.
func writeMemory(s *ledger.Snapshot) ([]byte, error) {
	b := memoryBody{Policy: "None", Nodes: map[int]nodeAccount{}, Containers: byContainer[[]block]{}, Pods: map[types.UID]podBlocks{}}
	for _, memory := range s.Allocatable().Memory {
		b.Policy = "Static"
		for id := range memory.Nodes.All() {
			if b.Nodes[id].Types == nil {
				b.Nodes[id] = nodeAccount{Types: map[v1.ResourceName]typeAccount{}, Group: []int{id}}
			}
			allocatable := uint64(memory.PerNode[id])
			b.Nodes[id].Types[memory.Resource] = typeAccount{Total: uint64(memory.Total[id]), System: uint64(memory.Reserved[id]), Allocatable: allocatable, Free: allocatable}
		}
	}
	for _, pod := range granted(s) {
		if pod.PodLevel != nil && !pod.PodLevel.Mems.IsEmpty() {
			b.addPodLevel(pod)
		} else {
			b.addContainers(pod)
		}
	}
	oldest := b
	oldest.Pods = nil
	e, err := wrap(oldest, b, memoryTypeName)
	if err != nil {
		return nil, err
	}
	return json.Marshal(memoryFile{oldest, e})
}

// blocksOf has a block for each of the types, with its size from sizes.
func blocksOf(nodes topology.Set, types, sizes ledger.Amounts) (blocks []block) {
	for _, t := range types {
		blocks = append(blocks, block{Nodes: nodes.List(), Type: t.Resource, Size: uint64(sizes.Of(t.Resource))})
	}
	return blocks
}

// addContainers gives an init container only what the pod holds beyond its other containers, since
// the kubelet adds all blocks up.
func (b *memoryBody) addContainers(pod *ledger.Pod) {
	held := pod.Memory()
	for i := range pod.InitsLast() {
		c := &pod.Containers[i]
		var blocks []block
		for _, own := range c.AppendBlocks(nil, c.Demand.Memory) {
			left := &held[slices.IndexFunc(held, func(b ledger.Block) bool { return b.Nodes.Equal(own.Nodes) })].Amounts
			rest := left.Minus(own.Amounts)
			blocks = append(blocks, blocksOf(own.Nodes, c.Demand.Memory, left.Minus(rest))...)
			*left = rest
		}
		if blocks != nil {
			b.Containers.set(pod.UID, c.Name, b.charge(blocks))
		}
	}
}

// addPodLevel charges the pod's own blocks. Its containers' are parts of those, or its pool.
func (b *memoryBody) addPodLevel(pod *ledger.Pod) {
	whole := pod.PodLevel
	var blocks []block
	for _, own := range whole.AppendBlocks(nil, whole.Demand.Memory) {
		blocks = append(blocks, blocksOf(own.Nodes, whole.Demand.Memory, own.Amounts)...)
	}
	b.Pods[pod.UID] = podBlocks{b.charge(blocks)}
	for i, c := range pod.Containers {
		amounts := c.Demand.Memory
		if c.Mems.IsEmpty() {
			amounts = whole.Demand.Memory
			for j, other := range pod.Containers {
				if other.Kind != ledger.Init && pod.RunTogether(i, j) {
					amounts = amounts.Minus(other.Demand.Memory)
				}
			}
		}
		b.Containers.set(pod.UID, c.Name, blocksOf(whole.Mems, amounts, amounts))
	}
}

// charge enters the blocks in their nodes' accounts, filling those in order, and returns them.
func (b *memoryBody) charge(blocks []block) []block {
	for _, held := range blocks {
		for _, id := range held.Nodes {
			node := b.Nodes[id]
			if account, known := node.Types[held.Type]; known {
				part := min(held.Size, account.Free)
				account.Free, account.Held, held.Size = account.Free-part, account.Held+part, held.Size-part
				node.Types[held.Type] = account
			}
			node.Blocks, node.Group = node.Blocks+1, held.Nodes
			b.Nodes[id] = node
		}
	}
	return blocks
}
