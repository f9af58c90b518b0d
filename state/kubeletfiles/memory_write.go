package kubeletfiles

import (
	"encoding/json"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

// writeMemory includes each node's account, which the kubelet works out again at its start, and compares.
func writeMemory(s *state.Snapshot) ([]byte, error) {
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
func blocksOf(nodes topology.Set, types, sizes state.Amounts) (blocks []block) {
	for _, t := range types {
		blocks = append(blocks, block{Nodes: nodes.List(), Type: t.Resource, Size: uint64(sizes.Of(t.Resource))})
	}
	return blocks
}

// addContainers gives an init container only what the pod holds beyond its other containers, since
// the kubelet adds all blocks up.
func (b *memoryBody) addContainers(pod *state.Pod) {
	for _, held := range pod.Memory() {
		left := held.Amounts
		for i := range pod.InitsLast() {
			if c := &pod.Containers[i]; c.Mems.Equal(held.Nodes) {
				rest := left.Minus(c.Demand.Memory)
				blocks := blocksOf(c.Mems, c.Demand.Memory, left.Minus(rest))
				b.Containers.set(pod.UID, c.Name, b.charge(blocks))
				left = rest
			}
		}
	}
}

// addPodLevel charges the pod's own blocks. Its containers' are parts of those, or its pool.
func (b *memoryBody) addPodLevel(pod *state.Pod) {
	whole := pod.PodLevel
	b.Pods[pod.UID] = podBlocks{b.charge(blocksOf(whole.Mems, whole.Demand.Memory, whole.Demand.Memory))}
	for i, c := range pod.Containers {
		amounts := c.Demand.Memory
		if c.Mems.IsEmpty() {
			amounts = whole.Demand.Memory
			for j, other := range pod.Containers {
				if other.Kind != state.Init && pod.RunTogether(i, j) {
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
