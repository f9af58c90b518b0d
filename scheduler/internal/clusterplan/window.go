package clusterplan

// This file says which nodes the scheduler gets to choose among for a pod, and adds nodes when those run out.

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/scheduler/internal/simulate"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// window is how many new nodes the scheduler chooses among: the first so many that are not full.
// Otherwise the time for each pod would grow with the number of nodes.
const window = 24

// sampledNodes is the size of a cluster from which the scheduler looks at only some nodes for each pod.
const sampledNodes = 100

// addNodes gives the pass the cluster's nodes, and the new ones that it starts with.
func (r *pass) addNodes(ctx context.Context) error {
	for _, node := range r.start.Nodes {
		r.nodes = append(r.nodes, r.scheduler.Node(node.Name))
		if err := r.placeDaemons(ctx, node.Name, comesFirst); err != nil {
			return err
		}
	}
	if err := r.restock(ctx, r.newNodes); err != nil {
		return err
	}
	for range r.newNodes {
		if err := r.takeSpare(ctx); err != nil {
			return err
		}
		r.useSpare()
	}
	return nil
}

// restock must be called only while there is no stock and no spare.
func (r *pass) restock(ctx context.Context, count int) error {
	nodes := make([]*snapshot.Node, count)
	for i := range nodes {
		nodes[i] = copyOf(r.NewNode, r.newNodeName(r.usedNodes()+i+1))
		r.stock = append(r.stock, nodes[i].Name)
	}
	return r.scheduler.AddNodes(ctx, nodes)
}

// takeSpare adds nodes in growing batches, unless an empty node could change where a pod may go.
func (r *pass) takeSpare(ctx context.Context) error {
	if len(r.stock) == 0 {
		batch := 1 + r.usedNodes()/window
		if batch > 1 && slices.ContainsFunc(r.workloads, followsOtherPods) {
			batch = 1
		}
		if err := r.restock(ctx, batch); err != nil {
			return err
		}
	}
	r.spare, r.stock = r.stock[0], r.stock[1:]
	return r.placeDaemons(ctx, r.spare, comesFirst)
}

func (r *pass) useSpare() {
	r.nodes = append(r.nodes, r.scheduler.Node(r.spare))
	r.spare = ""
}

// place tries the nodes that there are, and then a new one.
func (r *pass) place(ctx context.Context, w *workload, pod *v1.Pod) error {
	err := r.placeOnNodes(ctx, w, pod)
	if !errors.Is(err, simulate.ErrUnschedulable) || r.NewNode == nil || r.order != asGiven {
		return err
	}
	if r.spare == "" {
		if err := r.takeSpare(ctx); err != nil {
			return err
		}
	}
	if err := r.try(ctx, w, pod, sets.New(r.spare)); err != nil {
		r.hasHadSpare = true
		return err
	}
	r.useSpare()
	return nil
}

func (r *pass) placeOnNodes(ctx context.Context, w *workload, pod *v1.Pod) error {
	hasSkipped := r.full[w.shape] > 0
	for r.full[w.shape] < len(r.nodes) {
		among, end := r.nextWindow(w)
		if among == nil || among.Len() > 0 {
			if err := r.try(ctx, w, pod, among); !errors.Is(err, simulate.ErrUnschedulable) {
				return err
			}
		}
		r.full[w.shape] = end
	}
	if w.followsOthers && hasSkipped {
		return r.try(ctx, w, pod, namesOf(r.nodes))
	}
	return simulate.ErrUnschedulable
}

// nextWindow returns the nodes to try, and the index after the last of them. The first window also has all the
// cluster's nodes. It returns no set if that would have every node, so that the scheduler goes through them in its own
// order. In a set, their order is random.
func (r *pass) nextWindow(w *workload) (among sets.Set[string], end int) {
	from := r.full[w.shape]
	if from == 0 && r.usedNodes() <= window && r.spare == "" && len(r.stock) == 0 {
		if r.order == shuffled && len(r.nodes) < sampledNodes {
			return namesOf(r.nodes), len(r.nodes)
		}
		return nil, len(r.nodes)
	}
	end = max(from, len(r.start.Nodes))
	among = namesOf(r.nodes[from:end])
	for most := among.Len() + window; end < len(r.nodes) && among.Len() < most; end++ {
		if !isSurelyFull(r.nodes[end], w.requests) {
			among.Insert(r.nodes[end].Node().Name)
		} else if among.Len() == 0 {
			r.full[w.shape] = end + 1
		}
	}
	return among, end
}

func namesOf(nodes []fwk.NodeInfo) sets.Set[string] {
	names := make(sets.Set[string], len(nodes))
	for _, node := range nodes {
		names.Insert(node.Node().Name)
	}
	return names
}

// A need is a pod's request for one resource.
type need struct {
	name   v1.ResourceName
	amount int64
}

func requestsOf(pod *v1.Pod) (requests []need) {
	for name, amount := range totals.Requests(pod) {
		requests = append(requests, need{name, amount})
	}
	return requests
}

// isSurelyFull only saves asking the scheduler about a node whose totals are used up.
func isSurelyFull(node fwk.NodeInfo, requests []need) bool {
	has, used := node.GetAllocatable(), node.GetRequested()
	return slices.ContainsFunc(requests, func(r need) bool {
		switch r.name {
		case v1.ResourcePods:
			return len(node.GetPods()) >= has.GetAllowedPodNumber()
		case v1.ResourceCPU:
			return r.amount > has.GetMilliCPU()-used.GetMilliCPU()
		case v1.ResourceMemory:
			return r.amount > has.GetMemory()-used.GetMemory()
		default:
			all := has.GetScalarResources()[r.name] // without any, DRA may back the resource
			return all > 0 && r.amount > all-used.GetScalarResources()[r.name]
		}
	})
}
