package main

import (
	"cmp"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cmd/berth/internal/manifests"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/planner"
)

// planNotes say what a plan leaves out. The reply has a verdict for each pod, and the view may be nil.
func planNotes(pods []*v1.Pod, reply *berthv1.FitResponse, view *planner.View) []string {
	if len(pods) == 0 {
		return []string{"there are no pods to place"}
	}
	notes := sets.New(unknownDevices(pods, reply.GetState())...)
	nodeNames := sets.New[string]()
	for i, verdict := range reply.GetVerdicts() {
		pod := pods[i]
		nodeNames.Insert(pod.Spec.NodeName)
		if len(verdict.GetPlaces()) == 0 {
			continue
		}
		if name := pod.Annotations[class.Annotation]; name != "" && verdict.GetClass() == "" {
			notes.Insert(fmt.Sprintf("the class %.100q is ignored, since none is defined; see --berth-config", name))
		}
		hasCPUs := func(place *berthv1.Place) bool { return place.GetCpus() != "" }
		why := manifests.WhyUnpinned(pod, view == nil || view.Config().PodLevelResourceManagers)
		if why != "" && !slices.ContainsFunc(verdict.GetPlaces(), hasCPUs) {
			notes.Insert(fmt.Sprintf("%s/%s gets no CPUs of its own: %s", pod.Namespace, workloadName(pod), why))
		}
	}
	if nodeNames.Delete("").Len() > 1 {
		notes.Insert(fmt.Sprintf("the pods are from %d nodes, and are all placed on one", nodeNames.Len()))
	}
	return sets.List(notes)
}

// workloadName is the same for all replicas.
func workloadName(pod *v1.Pod) string { return cmp.Or(pod.GenerateName, pod.Name) }

func unknownDevices(pods []*v1.Pod, node *berthv1.State) (notes []string) {
	unknown := sets.New[string]()
	for _, pod := range pods {
		request, err := ledger.NewPod(pod)
		if err != nil {
			continue
		}
		for _, c := range request.Containers {
			for _, devices := range c.Demand.Devices {
				unknown.Insert(string(devices.Resource))
			}
		}
	}
	for _, numaNode := range node.GetCapacity().GetNodes() {
		for _, amount := range numaNode.GetDevices() {
			unknown.Delete(amount.GetResourceName())
		}
	}
	for _, name := range sets.List(unknown) {
		notes = append(
			notes, name+" is not placed, since no plugin lists its devices here; --machine can describe some",
		)
	}
	return notes
}
