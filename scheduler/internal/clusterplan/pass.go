package clusterplan

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/scheduler/internal/diagnosis"
	"github.com/berth/berth/scheduler/internal/simulate"
)

// An order is one in which the workloads' pods can reach the scheduler.
type order int

const (
	asGiven order = iota
	reversed
	// shuffled mixes the workloads' pods, and has the scheduler see the nodes in a random order, which breaks its ties.
	shuffled
)

// A setUp is what differs between passes. Only a pass in the given order adds nodes to those that it starts with.
type setUp struct {
	newNodes int
	order    order
	// isPacking is set if the pass is to find the fewest nodes.
	isPacking bool
	// packed is the first pass, if this one is to leave out the pods that it could not place.
	packed *pass
}

// A pass places all the workloads once.
type pass struct {
	*plan
	setUp

	scheduler *simulate.Scheduler
	// nodes are the cluster's, and then the new ones.
	nodes []fwk.NodeInfo
	// stock are further new nodes that the scheduler has, and on which no pod has been tried.
	stock []string
	// spare is a new node that has been taken for a pod, and has refused it. It is not among the nodes.
	spare       string
	hasHadSpare bool
	// full counts, for each shape, the first nodes that have refused it.
	full     map[string]int
	outcomes map[*workload]*outcome
	random   *rand.Rand

	placed, pods int
}

// An outcome is what has become of a workload's pods.
type outcome struct {
	// wanted leaves out the pods for which the first pass has found no node.
	wanted int
	placed []Pod
	// refused counts the others. The causes are those of one of them.
	refused int
	causes  []diagnosis.Cause
}

func (p *plan) run(ctx context.Context, given setUp) (*pass, error) {
	p.passes++
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start := p.start
	if !p.spreadsByDefault(given) {
		start.ReplicaSets = nil
	}
	s, err := simulate.Start(ctx, &start)
	if err != nil {
		return nil, err
	}
	r := &pass{plan: p, setUp: given, scheduler: s, full: map[string]int{}, outcomes: map[*workload]*outcome{}}
	r.random = rand.New(rand.NewPCG(uint64(p.passes), 0))
	for _, w := range p.workloads {
		r.outcomes[w] = firstOutcome(w, given.packed)
		r.pods += r.outcomes[w].wanted
	}
	if err := r.addNodes(ctx); err != nil {
		return nil, err
	}
	if err := r.placeUnbound(ctx); err != nil {
		return nil, err
	}
	if err := r.placeWorkloads(ctx); err != nil {
		return nil, err
	}
	for _, node := range r.nodes {
		if err := r.placeDaemons(ctx, node.Node().Name, followsOtherPods); err != nil {
			return nil, err
		}
	}
	r.scheduler = nil // the outcomes outlive it
	return r, nil
}

// spreadsByDefault is false where a pass can do without that score, which counts all pods for each one that is placed.
func (p *plan) spreadsByDefault(given setUp) bool {
	isSmall := len(p.start.Nodes)+given.newNodes <= window
	return isSmall && !given.isPacking || p.Cluster != nil && given.order == asGiven
}

func firstOutcome(w *workload, packed *pass) *outcome {
	switch {
	case w.fault != "":
		return &outcome{refused: w.Replicas, causes: []diagnosis.Cause{{Reason: w.fault}}}
	case w.OnEveryNode:
		return &outcome{}
	case packed == nil || w.followsOthers:
		return &outcome{wanted: w.Replicas}
	default:
		before := packed.outcomes[w]
		return &outcome{wanted: len(before.placed), refused: before.refused, causes: before.causes}
	}
}

// placeUnbound puts the cluster's pending pods first. It skips those that the real scheduler has found no node for.
func (r *pass) placeUnbound(ctx context.Context) error {
	isHeld := func(c v1.PodCondition) bool { return c.Type == v1.PodScheduled && c.Status == v1.ConditionFalse }
	for _, pod := range r.start.Unbound {
		if pod.DeletionTimestamp != nil || slices.ContainsFunc(pod.Status.Conditions, isHeld) {
			continue
		}
		if _, err := r.scheduler.Schedule(ctx, pod, nil); err != nil && !errors.Is(err, simulate.ErrUnschedulable) {
			return err
		}
	}
	return nil
}

// placeWorkloads goes round the workloads for as long as any pod finds a node. After a refusal, a workload stays in
// the queue only if it follows other pods.
func (r *pass) placeWorkloads(ctx context.Context) error {
	queue := slices.Clone(r.workloads)
	if r.order == reversed {
		slices.Reverse(queue)
		slices.SortStableFunc(queue, byPriority)
	}
	for before := -1; r.placed > before; {
		before = r.placed
		if r.order == shuffled {
			r.random.Shuffle(len(queue), func(i, j int) { queue[i], queue[j] = queue[j], queue[i] })
		}
		var next []*workload
		for _, w := range queue {
			err := r.placeReplicas(ctx, w)
			isRefused := errors.Is(err, simulate.ErrUnschedulable)
			if err != nil && !isRefused {
				return err
			}
			if o := r.outcomes[w]; len(o.placed) < o.wanted && (!isRefused || w.followsOthers) {
				next = append(next, w)
			}
		}
		queue = next
	}
	for _, o := range r.outcomes {
		o.refused += max(o.wanted-len(o.placed), 0)
	}
	return nil
}

// placeReplicas stops at the first that is refused, since the others would be too.
func (r *pass) placeReplicas(ctx context.Context, w *workload) error {
	o := r.outcomes[w]
	until := o.wanted
	if left := o.wanted - len(o.placed); r.order == shuffled && left > 0 {
		until -= r.random.IntN(left)
	}
	for len(o.placed) < until {
		pod, err := r.replica(ctx, r.scheduler, w, len(o.placed))
		if err == nil {
			err = r.place(ctx, w, pod)
		}
		if errors.Is(err, simulate.ErrUnschedulable) && r.order == asGiven {
			return cmp.Or(r.diagnose(ctx, pod, o), err)
		} else if err != nil {
			return err
		}
		r.placed++
		r.Progress(r.passes, r.placed, r.pods)
	}
	return nil
}

// diagnose asks about an empty new node if there is one, since more of those can be had.
func (r *pass) diagnose(ctx context.Context, pod *v1.Pod, o *outcome) error {
	if r.spare == "" {
		d, err := r.scheduler.Diagnose(ctx, pod, nil)
		o.causes = diagnosis.CausesOf(d)
		return err
	}
	d, err := r.scheduler.Diagnose(ctx, pod, sets.New(r.spare))
	if err == nil {
		o.causes = diagnosis.CausesOnEmptyNode(ctx, d)
	}
	return err
}

func (r *pass) try(ctx context.Context, w *workload, pod *v1.Pod, among sets.Set[string]) error {
	binding, err := r.scheduler.Schedule(ctx, pod, among)
	if err == nil {
		r.outcomes[w].placed = append(r.outcomes[w].placed, r.describe(w, pod, binding))
	}
	return err
}

// usedNodes counts the new nodes that the pass has had, without the spare.
func (r *pass) usedNodes() int { return len(r.nodes) - len(r.start.Nodes) }
