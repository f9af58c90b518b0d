package model_test

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// addHint gives half of the new pods a hint, and checks what that does to the pod's plan.
// Once the pod is admitted, checkClass judges its place as any other.
func (h *history) addHint(manifest *v1.Pod) {
	view := h.node.View()
	if h.oneIn(4) {
		h.oldView = view
	}
	kind, hint := pick(h, "planned", "stale", "copied", "forged", "random"), ""
	switch {
	case h.oneIn(2):
	case kind == "planned":
		hint = h.hintOn(view, manifest)
	case kind == "stale":
		hint = h.hintOn(h.oldView, manifest)
	case kind == "copied":
		hint = h.lastHint
	case kind == "forged":
		hint = h.forgedHint(view, manifest)
	default:
		hint = h.randomHint(manifest)
	}
	if hint == "" {
		return
	}
	h.note("  ", kind, "hint", hint)
	h.lastHint = hint

	plain := h.fit(view, manifest)
	manifest.Annotations[planner.HintAnnotation] = hint
	hinted := h.fit(view, manifest)
	followed := hinted.Grant.FollowsHint()
	mustBeIgnored := !h.config.FollowHints || kind == "copied"
	switch {
	case mustBeIgnored && (followed || describe(hinted) != describe(plain)):
		h.fail(fmt.Sprintf("the hint is not ignored: it gets %s, and without it %s", describe(hinted), describe(plain)))
	case !mustBeIgnored && kind == "planned" && (!followed || describe(hinted) != describe(plain)):
		h.fail(fmt.Sprintf("the hint is not followed: it gets %s, and not %s", describe(hinted), describe(plain)))
	case plain.Refusal == nil && hinted.Refusal != nil:
		h.fail(fmt.Sprint("the hint has the pod refused: ", hinted.Refusal))
	}
}

// hintOn plans as a scheduler does. It has a hint also where the node would not follow one.
func (h *history) hintOn(view *planner.View, manifest *v1.Pod) string {
	config := view.Config()
	if !config.FollowHints {
		return h.hintOnEmpty(config, view, manifest)
	}
	return view.Hint(h.fit(view, manifest).Grant)
}

// forgedHint is well formed and names the pod, but is planned without the pod's class, under other policies.
func (h *history) forgedHint(view *planner.View, manifest *v1.Pod) string {
	config := view.Config()
	config.Classes = class.Config{}
	config.Alignment.Policy = pick(h, topology.PolicyNone, topology.PolicyRestricted, config.Alignment.Policy)
	config.Alignment.Scope = pick(h, topology.ScopeContainer, topology.ScopePod)
	return h.hintOnEmpty(config, view, manifest)
}

// hintOnEmpty plans on a node that follows hints, has the view's devices, and has no pods.
func (h *history) hintOnEmpty(config planner.Config, view *planner.View, manifest *v1.Pod) string {
	config.FollowHints = true
	empty, err := planner.New(config)
	h.must(err)
	var parts ledger.Parts
	for _, pool := range view.Snapshot().Usage().Devices {
		parts.Inventories = append(parts.Inventories, pool.Inventory)
	}
	empty, err = empty.Assemble(parts)
	h.must(err)
	return empty.Hint(h.fit(empty, manifest).Grant)
}

// randomHint names the pod, and has any CPUs, NUMA nodes and devices in about the amounts that it asks for.
func (h *history) randomHint(manifest *v1.Pod) string {
	request, err := ledger.NewPod(manifest)
	h.must(err)
	nodes := pick(h, "0", "1", "0-1")
	machine := h.config.Machine
	cpus := map[string]cpuset.CPUSet{"0": machine.Nodes[0].CPUs, "1": machine.Nodes[1].CPUs, "0-1": machine.CPUs}[nodes].List()
	h.Shuffle(len(cpus), func(i, j int) { cpus[i], cpus[j] = cpus[j], cpus[i] })
	placeOf := func(container string, d ledger.Demand) string {
		text := fmt.Sprintf(`{"container":%q,"nodes":%q,"cpus":%q`, container, nodes, cpuset.New(cpus[:d.CPUs]...))
		if len(d.Memory) > 0 && h.config.Memory.Policy != "" {
			text += fmt.Sprintf(`,"mems":%q`, pick(h, nodes, nodes, "0", "1"))
		}
		var devices []string
		if d.Devices.Of(gpu) > 0 {
			devices = append(devices, fmt.Sprintf(`%q:["gpu%d-%d"]`, gpu, h.gpuSeries, h.IntN(4)))
		}
		if d.Devices.Of(nic) > 0 {
			devices = append(devices, fmt.Sprintf(`%q:["nic%d"]`, nic, h.IntN(4)))
		}
		return text + `,"devices":{` + strings.Join(devices, ",") + "}}"
	}
	var places []string
	if request.PodLevel != nil {
		places = append(places, placeOf("", request.PodLevel.Demand))
	}
	for _, c := range request.Containers {
		if !c.Demand.IsZero() {
			places = append(places, placeOf(c.Name, c.Demand))
		}
	}
	text := fmt.Sprintf(`{"uid":%q,"places":[%s]}`, manifest.UID, strings.Join(places, ","))
	if h.oneIn(5) {
		return text[:h.IntN(len(text))]
	}
	return text
}
