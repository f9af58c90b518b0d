package placement

import (
	"errors"
	"slices"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
)

// MaxUnsuitable is the most NUMA nodes that a verdict lists as unsuitable.
const MaxUnsuitable = 128

// Fit returns Admit's answer as a verdict. It judges the empty machine and each candidate node within a
// budget of their own.
func (v View) Fit(request *ledger.Pod, candidates []int) (ledger.Verdict, error) {
	request, refusal := v.prepared(request)
	if refusal != nil {
		fitsNowhere := func(int) bool { return false }
		verdict := ledger.Verdict{Refusal: refusal, Unsuitable: unsuitable(request, candidates, fitsNowhere)}
		return verdict, nil //nolint:nilerr // a refusal is a verdict
	}
	pod, err := v.Admit(request)
	verdict := ledger.Verdict{Pod: pod, EverFits: true}
	switch {
	case err == nil:
		verdict.Nodes = v.planner.NodesOf(pod)
	case errors.As(err, &verdict.Refusal):
		verdict.EverFits = v.newSolver().mayFitWhenEmpty(request, v.snapshot.Usage())
	default:
		return ledger.Verdict{}, err
	}
	verdict.Unsuitable = unsuitable(request, candidates, func(node int) bool { return v.fitsOn(request, node) })
	return verdict, nil
}

// mayFitWhenEmpty takes every device for healthy, and the pod for free to go anywhere.
func (s *solver) mayFitWhenEmpty(request *ledger.Pod, usage ledger.Usage) bool {
	anywhere := *request
	anywhere.Within = nil
	result := s.solve(admissionOf(&anywhere), emptyMachine(usage))
	return result.placed || result.mayHavePlace()
}

// emptyMachine has the same devices, all healthy and free.
func emptyMachine(usage ledger.Usage) (empty neighbours) {
	for _, pool := range usage.Devices {
		mended := *pool.Inventory
		mended.Healthy = bitset.Below(len(pool.Devices))
		empty.usage.Devices = append(empty.usage.Devices, ledger.DevicePool{Inventory: &mended})
	}
	return empty
}

// unsuitable always judges and keeps the selected node. A scheduler that is not told that its choice
// is doomed makes it again for ever (kubernetes#120871).
func unsuitable(request *ledger.Pod, candidates []int, fitsOn func(node int) bool) (nodes []int) {
	selected := request.Within.Max()
	if selected >= 0 && !fitsOn(selected) {
		nodes = append(nodes, selected)
	}
	for _, node := range slices.Compact(slices.Sorted(slices.Values(candidates))) {
		if len(nodes) == MaxUnsuitable {
			break
		}
		if (selected < 0 || node != selected) && !fitsOn(node) {
			nodes = append(nodes, node)
		}
	}
	slices.Sort(nodes)
	return nodes
}

// fitsOn reports whether one NUMA node can hold the whole pod now.
func (v View) fitsOn(request *ledger.Pod, node int) bool {
	if !v.planner.layout.Nodes().Has(node) || v.interrupted() || v.obstacle(request, false) != nil {
		return false
	}
	confined := *request
	confined.Within = bitset.Of(node)
	return v.newSolver().solve(admissionOf(&confined), v.othersThan(request)).placed
}
