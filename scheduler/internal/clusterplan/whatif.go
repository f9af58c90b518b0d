package clusterplan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/snapshot"
	"github.com/berth/berth/topology"
)

// WithPolicies returns the request for nodes that have always had other CPU, memory and topology policies.
// Their pods are placed again, the oldest first.
func (r Request) WithPolicies(policies planner.Config) (Request, error) {
	return r.withViews(func(view *planner.View) (*planner.View, error) {
		config := view.Config()
		config.CPU = policies.CPU
		config.Memory = policies.Memory
		config.Alignment = policies.Alignment
		config.PodLevelResourceManagers = policies.PodLevelResourceManagers
		if config.KubeletDevices.Policy != "" && policies.Alignment.Policy != topology.PolicyNone {
			config.KubeletDevices = policies.Alignment
		}
		return withoutPods(view, config)
	})
}

// WithClasses returns the request for nodes on which Berth has other classes. Their pods stay where they are.
func (r Request) WithClasses(classes class.Config) (Request, error) {
	return r.withViews(func(view *planner.View) (*planner.View, error) {
		config := view.Config()
		config.Classes = classes
		config.StockKubelet = false
		empty, err := planner.New(config)
		if err != nil {
			return nil, err
		}
		parts := ledger.Parts{Inventories: inventoriesOf(view)}
		for _, pod := range view.Snapshot().Pods() {
			parts.Pods = append(parts.Pods, pod.Clone())
			parts.Presences = append(parts.Presences, pod.Presence())
		}
		return empty.Assemble(parts)
	})
}

func (r Request) withViews(change func(*planner.View) (*planner.View, error)) (_ Request, err error) {
	changed := func(node *snapshot.Node) (*snapshot.Node, error) {
		if node == nil || node.View == nil {
			return node, nil
		}
		other := *node
		if other.View, err = change(node.View); err != nil {
			return nil, fmt.Errorf("on node %s: %w", cmp.Or(node.Name, "new-1"), err)
		}
		return &other, nil
	}
	if r.NewNode, err = changed(r.NewNode); err != nil || r.Cluster == nil {
		return r, err
	}
	cluster := *r.Cluster
	cluster.Nodes = slices.Clone(cluster.Nodes)
	for i, node := range cluster.Nodes {
		if cluster.Nodes[i], err = changed(node); err != nil {
			return r, err
		}
	}
	r.Cluster = &cluster
	return r, nil
}

// AnyView returns that of the new nodes, or else of one of the cluster's. It returns nil if there is none.
func (r Request) AnyView() *planner.View {
	nodes := []*snapshot.Node{r.NewNode}
	if r.Cluster != nil {
		nodes = append(nodes, r.Cluster.Nodes...)
	}
	for _, node := range nodes {
		if node != nil && node.View != nil {
			return node.View
		}
	}
	return nil
}
