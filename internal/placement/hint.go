package placement

// A node can admit pods in another order than a scheduler has planned them, and after more releases. With a hint,
// each pod gets the place that was planned for it all the same, so none takes another's.
//
// A node that follows hints trusts the scheduler's choice among the places that a pod's policy allows. So a hint
// only narrows the usual search to one place, and gets a pod nothing that its policy forbids.

import (
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/topology"
)

// A hint is the value of the annotation, and the procedure that follows it.
type hint struct {
	ownProcedure

	UID types.UID `json:"uid"`
	// Places are in the order in which the containers start. A container that holds nothing is left out.
	Places []hintedPlace `json:"places"`
	// anyDevices lets other devices stand in for the hinted ones.
	anyDevices bool
}

type hintedPlace struct {
	// Container is empty for the pod-level allocation.
	Container string                       `json:"container,omitempty"`
	Nodes     topology.Set                 `json:"nodes,omitempty"`
	CPUs      topology.Set                 `json:"cpus,omitempty"`
	Mems      topology.Set                 `json:"mems,omitempty"`
	Devices   map[v1.ResourceName][]string `json:"devices,omitempty"`
}

// Hint returns the text that gets a pod its planned place whenever that is free, or "" if none does. Split memory
// has none, since its shares depend on what is free at the admission.
func (v View) Hint(planned *ledger.Pod) string {
	if v.planner.foreseesKubelet() {
		planned = v.planner.asTheAgentSeesIt(planned)
	}
	h := &hint{UID: planned.UID, Places: placesOf(planned)}
	if len(h.Places) == 0 || !v.planner.config.FollowHints || hasShares(planned) {
		return ""
	}
	text, err := json.Marshal(h)
	request := planned.Stripped(func(a *ledger.Assignment) { *a = ledger.Assignment{} })
	if err != nil || len(text) > podspec.MaxHint || v.solveHinted(request, h, emptyMachine(v.snapshot.Usage())) == nil {
		return ""
	}
	return string(text)
}

// followHint returns the pod at its hinted place, or nil if it is to be planned afresh.
func (v View) followHint(request *ledger.Pod, others neighbours) (*ledger.Pod, ledger.HintOutcome) {
	if request.Hint == "" {
		return nil, ""
	}
	h := &hint{}
	switch {
	case !v.planner.config.FollowHints:
		return nil, ledger.HintsOff
	case len(request.Hint) > podspec.MaxHint || json.Unmarshal([]byte(request.Hint), h) != nil:
		return nil, ledger.HintMalformed
	case h.UID != request.UID:
		return nil, ledger.HintForOtherPod
	}
	if planned := v.solveHinted(request, h, others); planned != nil {
		return planned, ledger.HintFollowed
	}
	// A plugin may have preferred that device for another pod, which then has left one on the same NUMA node.
	if h.anyDevices = h.namesHeldDevice(others.usage); h.anyDevices {
		if planned := v.solveHinted(request, h, others); planned != nil {
			return planned, ledger.HintOtherDevices
		}
	}
	return nil, ledger.HintUnavailable
}

// solveHinted has a budget of its own, so that a hint cannot cost a pod its place.
func (v View) solveHinted(request *ledger.Pod, h *hint, others neighbours) *ledger.Pod {
	s := v.planner.newSolver(topology.Budget{Settle: hintSteps, Stop: hintSteps, Interrupt: v.interrupt})
	g := admissionOf(request)
	g.hint = h
	result := s.solve(g, others)
	if !result.placed || !slices.EqualFunc(placesOf(result.planned), h.Places, h.matches) {
		return nil
	}
	if h.anyDevices && result.holdsExcessDevices() {
		return nil // a fresh plan looks for devices that its init containers can reuse
	}
	return result.planned
}

func (h *hint) narrowSpec(s *spec) {
	s.procedure = h
	if s.cpu.Options().AlignBySocket {
		s.cpuRange = cpusInSockets
	}
	if !s.strict() {
		s.Alignment.Scope = topology.ScopeContainer // best-effort may have placed each container by itself
	}
}

// offer makes only the hinted offer. Under a strict policy, the usual search must come up with it.
func (h *hint) offer(c *chooser) bool {
	place := h.placeOf(c.request.name)
	mems := c.memory.Mems(place.Mems)
	if !c.strict() {
		hasRoom := len(c.request.demand.Memory) == 0 || c.newMemoryQuery(c.request, c.free).Allows(mems)
		return !hasRoom || !place.Nodes.Within(c.nodes) || c.take(choice{nodes: place.Nodes, mems: mems, reach: c.nodes})
	}
	take := c.take
	c.within = place.Nodes
	c.take = func(where choice) (goOn bool) { return !where.nodes.Equal(place.Nodes) || take(where) }
	return h.ownProcedure.offer(c)
}

func (h *hint) narrow(s *assigner) {
	place := h.placeOf(s.request.name)
	s.free.cpus = s.free.cpus.Intersect(place.CPUs)
	if h.anyDevices {
		return
	}
	s.free.devices = slices.Clone(s.free.devices)
	for i, devices := range s.free.devices {
		s.free.devices[i].positions = devices.positions.Intersect(place.positionsIn(devices.Inventory))
	}
}

func (*hint) looksBack() bool { return false }

func (h *hint) finish(_ *solver, a *attempt) {
	if h.anyDevices {
		a.pairing.afterPlan(a)
	}
}

// placeOf returns an empty place for a container that the hint leaves out. A pod that is aligned as one, and has no
// allocation of its own, goes on the nodes of its containers.
func (h *hint) placeOf(container string) (place hintedPlace) {
	for _, hinted := range h.Places {
		if hinted.Container == container {
			return hinted
		}
		if container == "" {
			place.Nodes = place.Nodes.Union(hinted.Nodes)
		}
	}
	return place
}

func (h *hint) matches(got, want hintedPlace) bool {
	sameIDs := func(a, b []string) bool { return len(a) == len(b) && (h.anyDevices || slices.Equal(a, b)) }
	samePlace := got.Nodes.Equal(want.Nodes) && got.CPUs.Equal(want.CPUs) && got.Mems.Equal(want.Mems)
	return got.Container == want.Container && samePlace && maps.EqualFunc(got.Devices, want.Devices, sameIDs)
}

func (h *hint) namesHeldDevice(usage ledger.Usage) bool {
	for _, place := range h.Places {
		for _, pool := range usage.Devices {
			if place.positionsIn(pool.Inventory).Intersects(pool.Held) {
				return true
			}
		}
	}
	return false
}

func placesOf(pod *ledger.Pod) (places []hintedPlace) {
	add := func(container string, a *ledger.Assignment) {
		place := hintedPlace{Container: container, Nodes: a.Nodes, CPUs: a.CPUs, Mems: a.Mems}
		for _, grant := range a.Devices {
			if place.Devices == nil {
				place.Devices = map[v1.ResourceName][]string{}
			}
			place.Devices[grant.Resource] = grant.IDs()
		}
		if len(place.CPUs)+len(place.Mems)+len(place.Devices) > 0 {
			places = append(places, place)
		}
	}
	if pod.PodLevel != nil {
		add("", &pod.PodLevel.Assignment)
	}
	for i := range pod.Containers {
		add(pod.Containers[i].Name, &pod.Containers[i].Assignment)
	}
	return places
}

func (p hintedPlace) positionsIn(inventory *ledger.Inventory) (positions topology.Set) {
	for _, id := range p.Devices[inventory.Resource] {
		if at, listed := inventory.Position(id); listed {
			bitset.Add(&positions, at)
		}
	}
	return positions
}
