package placement

// A node can admit pods in another order than a scheduler has planned them, and after more releases. With a hint,
// each pod gets the place that was planned for it all the same, so none takes another's.
//
// Anyone can write a hint. So it only narrows the pod's spec, and the usual search must arrive at it. It is never
// followed to a place that a pod gets only for lack of a better one. What is left depends on the other pods in one
// way alone: it must be free.

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/topology"
)

// A hint's text is its places in JSON, in the order in which the containers start. One that has nothing is left out.
type hint struct {
	places []hintedPlace
	// hasDevices is set if the devices are to be the very ones, too.
	hasDevices bool
}

type hintText struct {
	UID    types.UID     `json:"uid"`
	Places []hintedPlace `json:"places"`
}

type hintedPlace struct {
	// Container is empty for the pod-level allocation.
	Container string                       `json:"container,omitempty"`
	Nodes     topology.Set                 `json:"nodes,omitempty"`
	CPUs      topology.Set                 `json:"cpus,omitempty"`
	Mems      topology.Set                 `json:"mems,omitempty"`
	Devices   map[v1.ResourceName][]string `json:"devices,omitempty"`
}

// Hint returns the text that gets a pod its planned place whenever that is free, or "" if none does.
func (v View) Hint(planned *ledger.Pod) string {
	h := &hint{places: placesOf(planned), hasDevices: true}
	if len(h.places) == 0 || !v.planner.config.FollowHints {
		return ""
	}
	request := planned.Stripped(func(a *ledger.Assignment) { *a = ledger.Assignment{} })
	if v.newHintSolver().solveHinted(request, h, emptyMachine(v.snapshot.Usage())) == nil {
		return ""
	}
	text, err := json.Marshal(hintText{planned.UID, h.places})
	if err != nil || len(text) > podspec.MaxHint {
		return ""
	}
	return string(text)
}

// followHint returns the pod at its hinted place, or nil if it is to be planned afresh.
func (v View) followHint(request *ledger.Pod, others neighbours) (*ledger.Pod, ledger.HintOutcome) {
	var text hintText
	switch {
	case request.Hint == "":
		return nil, ""
	case !v.planner.config.FollowHints:
		return nil, ledger.HintsOff
	case len(request.Hint) > podspec.MaxHint || json.Unmarshal([]byte(request.Hint), &text) != nil:
		return nil, ledger.HintMalformed
	case text.UID != request.UID:
		return nil, ledger.HintForOtherPod
	}
	s := v.newHintSolver()
	if planned := s.solveHinted(request, &hint{places: text.Places, hasDevices: true}, others); planned != nil {
		return planned, ledger.HintFollowed
	}
	// A plugin may have preferred that device for another pod, which then has left one on the same NUMA node.
	if namesHeldDevice(text.Places, others.usage) {
		if planned := s.solveHinted(request, &hint{places: text.Places}, others); planned != nil {
			return planned, ledger.HintOtherDevices
		}
	}
	return nil, ledger.HintUnavailable
}

func (v View) newHintSolver() *solver {
	s := v.newSolver()
	s.budget.Settle = hintSteps
	s.budget.Stop = hintSteps
	return s
}

func (s *solver) solveHinted(request *ledger.Pod, h *hint, others neighbours) *ledger.Pod {
	g := admissionOf(request)
	g.hint = h
	result := s.solve(g, others)
	if !result.placed || !slices.EqualFunc(placesOf(result.planned), h.places, h.matches) || result.isLastResort() {
		return nil
	}
	return result.planned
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

func (h *hint) matches(got, want hintedPlace) bool {
	if got.Container != want.Container || len(got.Devices) != len(want.Devices) {
		return false
	}
	for resource, ids := range got.Devices {
		wanted := want.Devices[resource]
		if len(ids) != len(wanted) || h.hasDevices && !slices.Equal(ids, wanted) {
			return false
		}
	}
	return got.Nodes.Equal(want.Nodes) && got.CPUs.Equal(want.CPUs) && got.Mems.Equal(want.Mems)
}

func namesHeldDevice(places []hintedPlace, usage ledger.Usage) bool {
	for _, place := range places {
		for _, pool := range usage.Devices {
			if place.positionsIn(pool.Inventory).Intersects(pool.Held) {
				return true
			}
		}
	}
	return false
}

// placeOf returns an empty place for a part that the hint leaves out.
func (h *hint) placeOf(container string) *hintedPlace {
	for i := range h.places {
		if h.places[i].Container == container {
			return &h.places[i]
		}
	}
	return &hintedPlace{}
}

// total returns the nodes of all the places, for a pod that is aligned as one.
func (h *hint) total() *hintedPlace {
	total := &hintedPlace{}
	for _, place := range h.places {
		total.Nodes = total.Nodes.Union(place.Nodes)
		total.Mems = total.Mems.Union(place.Mems)
	}
	return total
}

// only passes on the offers of the place's nodes.
func (p *hintedPlace) only(take func(choice) bool) func(choice) bool {
	return func(where choice) (goOn bool) {
		if !where.nodes.Equal(p.Nodes) || !p.Mems.IsEmpty() && !where.mems.Equal(p.Mems) {
			return true
		}
		return take(where)
	}
}

func (p *hintedPlace) positionsIn(inventory *ledger.Inventory) (positions topology.Set) {
	for _, id := range p.Devices[inventory.Resource] {
		if at, listed := inventory.Position(id); listed {
			bitset.Add(&positions, at)
		}
	}
	return positions
}

func (a *attempt) withHintedDevices(place *hintedPlace, free freeResources) *freeResources {
	free.devices = slices.Clone(free.devices)
	for i, devices := range free.devices {
		free.devices[i].free = devices.free.Intersect(place.positionsIn(devices.Inventory))
	}
	return &free
}

// addHintedCPUs has the CPU manager take them, so that its options hold.
func (a *attempt) addHintedCPUs(to *ledger.Assignment, r *request, free *freeResources, where choice) (err error) {
	allowed := a.cpu.On(where.nodes, a.cpus)
	if a.cpu.AlignsBySocket() {
		allowed = a.cpu.SocketsOf(allowed)
	}
	if !r.hinted.CPUs.Within(allowed.Intersect(free.cpus)) {
		return cpumanager.ErrShortage
	}
	to.CPUs, err = a.takeCPUs(cpuPick{from: r.hinted.CPUs}, r.demand.CPUs)
	return err
}

// isLastResort reports whether a finished plan costs other pods more than it would on a node with room.
// Split memory counts too, since its shares depend on what is free.
func (a *attempt) isLastResort() bool {
	isSplit := func(part *ledger.Assignment) bool { return part.Shares != nil }
	if slices.ContainsFunc(a.planned.Assignments(), isSplit) {
		return true
	}
	return a.holdsExcessCPUsOrDevices() || a.holdsExcessMemory() || a.breaksUpCores()
}

// breaksUpCores allows the pod one core in part on each of its NUMA nodes, as packing does.
func (a *attempt) breaksUpCores() bool {
	cpus := a.planned.CPUs()
	return a.cpu.BrokenCores(cpus) > a.layout.NodesOf(cpus).Len()
}
