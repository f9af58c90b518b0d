package planner

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/viewpb"
	"github.com/berth/berth/state"
)

// HintAnnotation is where an admission looks for the result of [View.Hint]. It follows that if the place is free
// and the pod's policy allows it, and otherwise plans afresh.
const HintAnnotation = state.HintAnnotation

// MaxHint is the length of the longest hint.
const MaxHint = placement.MaxHint

// Hint returns the annotation's value that gets a pod this grant whenever that is free, whatever else the node
// holds by then. It is empty for a place that the pod gets only for lack of a better one, such as a misaligned one,
// and on a stock kubelet.
func (v *View) Hint(pod *v1.Pod, grant Grant) string {
	request, err := state.NewPod(pod)
	if err != nil || grant.pod == nil {
		return ""
	}
	return placement.View(*v).Hint(request, grant.pod)
}

// FollowsHint reports whether the grant is just what the pod's [HintAnnotation] says.
func (g Grant) FollowsHint() bool { return g.pod != nil && g.pod.Hint != "" }

// ForScheduling returns what a scheduler needs of the view, which changes only when the room on the node does.
// It has the pods' UIDs, but not their names, their containers' names or their phases, nor the pods that ask for
// nothing.
func (v *View) ForScheduling() (*View, error) {
	message := encodeView(v)
	message.Pods = slices.DeleteFunc(message.Pods, func(pod *viewpb.Pod) bool {
		return !pod.GetPartial() && pod.GetPodLevel() == nil && !slices.ContainsFunc(pod.GetContainers(), isInUse)
	})
	for _, pod := range message.GetPods() {
		pod.Namespace = ""
		pod.Name = ""
		pod.Priority = 0
		pod.Phase = int32(state.Active)
		pod.Running = nil
		pod.Unverified = false
		containers := newAliases("c%d")
		outside := newAliases("claim-%d")
		for _, c := range pod.GetContainers() {
			containers.replace(&c.Name)
			for _, device := range c.GetOutside() {
				outside.replace(&device.Name)
			}
		}
	}
	return decodeView(message)
}

func isInUse(c *viewpb.Part) bool {
	asks := c.GetDemandedCpus() > 0 || len(c.GetDemandedMemory())+len(c.GetDemandedDevices()) > 0
	return asks || len(c.GetLeavingCpus())+len(c.GetLeavingMemory()) > 0
}

// OnStockKubelet is for a view that has been assembled from a stock kubelet's podresources. It sets
// Config.StockKubelet, and adds what plain init containers are likely to hold, which that service does not show.
// The estimate is best when a pod is new, so pass the last result, if there is one.
func (v *View) OnStockKubelet(last *View) (*View, error) {
	config := placement.Config(v.Config())
	config.StockKubelet = true
	config.Classes = class.Config{}
	p, err := placement.New(config)
	if err != nil {
		return nil, err
	}
	var before *state.Snapshot
	if last != nil {
		before = last.Snapshot()
	}
	return new(View(p.At(p.At(v.Snapshot()).WithUnseen(before)))), nil
}
