package clusterplan

// A pod can name what a plan knows nothing of. Each function here either leaves such a thing out and says that it is
// not judged, or finds that the pod would never reach the scheduler.

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/scheduler/internal/simulate"
)

// replaceNodeName keeps a pod to the node that its author has named. A pod that was listed from a cluster is placed anew.
func (p *plan) replaceNodeName(w *workload) {
	spec := &w.Pod.Spec
	switch {
	case spec.NodeName == "" || !w.Pod.CreationTimestamp.IsZero():
	case p.Cluster == nil:
		w.NotJudged = append(w.NotJudged, "its nodeName")
	default:
		spec.Affinity = daemonutil.ReplaceDaemonSetPodNodeNameNodeAffinity(spec.Affinity, spec.NodeName)
	}
	spec.NodeName = ""
}

// checkClasses is for the classes without which the API server refuses a pod.
func (p *plan) checkClasses(w *workload) {
	spec := &w.Pod.Spec
	isNamed := func(class nodev1.RuntimeClass) bool { return class.Name == *spec.RuntimeClassName }
	switch {
	case p.Cluster == nil:
	case spec.PriorityClassName != "" && spec.Priority == nil:
		w.fault = fmt.Sprintf("its PriorityClass %s does not exist", spec.PriorityClassName)
	case spec.RuntimeClassName != nil && !slices.ContainsFunc(slices.Concat(p.start.RuntimeClasses, p.Input.RuntimeClasses), isNamed):
		w.fault = fmt.Sprintf("its RuntimeClass %s does not exist", *spec.RuntimeClassName)
	}
}

// checkSelectors finds the required terms that would match nothing in a plan, and so would seem to be met.
func (p *plan) checkSelectors(w *workload) {
	keys := sets.New[string]()
	add := func(selector *metav1.LabelSelector, more ...[]string) {
		keys.Insert(slices.Concat(more...)...)
		if selector != nil {
			keys.Insert(slices.Collect(maps.Keys(selector.MatchLabels))...)
			for _, expression := range selector.MatchExpressions {
				keys.Insert(expression.Key)
			}
		}
	}
	for _, constraint := range w.Pod.Spec.TopologySpreadConstraints {
		if constraint.WhenUnsatisfiable == v1.DoNotSchedule {
			add(constraint.LabelSelector, constraint.MatchLabelKeys)
		}
	}
	for _, term := range requiredTerms(w.Pod.Spec.Affinity) {
		add(term.LabelSelector, term.MatchLabelKeys, term.MismatchLabelKeys)
		if p.Cluster == nil && term.TopologyKey != v1.LabelHostname && p.NewNode.Labels[term.TopologyKey] == "" {
			w.NotJudged = append(w.NotJudged, fmt.Sprintf("its affinity by %s, a label that the new nodes lack", term.TopologyKey))
		}
	}
	for _, key := range sets.List(keys) {
		if manifests.IsUnknownLabel(key) {
			w.NotJudged = append(w.NotJudged, fmt.Sprintf("its selector for %s, a label that a controller gives its pods", key))
		}
	}
}

func requiredTerms(affinity *v1.Affinity) (terms []v1.PodAffinityTerm) {
	if affinity != nil && affinity.PodAffinity != nil {
		terms = append(terms, affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	if affinity != nil && affinity.PodAntiAffinity != nil {
		terms = append(terms, affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution...)
	}
	return terms
}

func (p *plan) noteOtherControllers(w *workload) {
	spec := &w.Pod.Spec
	if spec.SchedulerName != simulate.SchedulerName {
		const form = "the plan holds for pods with schedulerName: berth-scheduler. Set that, unless %.100s has Berth's plugin"
		p.notices.Insert(fmt.Sprintf(form, spec.SchedulerName))
	}
	if w.IsQueued || len(spec.SchedulingGates) > 0 {
		p.notices.Insert("pods that wait for Kueue or behind scheduling gates are placed as if they had been let through")
		spec.SchedulingGates = nil
	}
}

// dropUnknownVolumes leaves out those that a provisioner has yet to make, and without a cluster all claimed ones.
func (p *plan) dropUnknownVolumes(w *workload) {
	w.Pod.Spec.Volumes = slices.DeleteFunc(w.Pod.Spec.Volumes, func(volume v1.Volume) bool {
		isUnknown := volume.Ephemeral != nil
		if claim := volume.PersistentVolumeClaim; claim != nil {
			isUnknown = p.Cluster == nil || p.newVolumes.Has(types.NamespacedName{Namespace: w.Pod.Namespace, Name: claim.ClaimName})
		}
		if isUnknown {
			w.NotJudged = append(w.NotJudged, fmt.Sprintf("its volume %s, which does not exist yet", volume.Name))
		}
		return isUnknown
	})
}

// checkClaims leaves the claims out if nothing is known of any DRA devices.
func (p *plan) checkClaims(w *workload) {
	spec := &w.Pod.Spec
	if p.Cluster == nil && p.NewNode.Slices == nil {
		for _, claim := range spec.ResourceClaims {
			w.NotJudged = append(w.NotJudged, fmt.Sprintf("its claim %s, since the input has no ResourceSlice", claim.Name))
		}
		spec.ResourceClaims = nil
	}
	for _, claim := range spec.ResourceClaims {
		if claim.ResourceClaimName == nil && p.templateOf(w.Pod, claim) == nil {
			w.fault = fmt.Sprintf("the ResourceClaimTemplate of its claim %s does not exist", claim.Name)
		}
	}
}
