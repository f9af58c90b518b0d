package manifests

// A listing from a cluster has a Deployment, its ReplicaSets and their pods. This file counts each pod once.

import (
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/berth/berth/internal/podspec"
)

// A key names an object.
type key struct {
	kind            schema.GroupKind
	namespace, name string
}

func (k key) String() string {
	kind := k.kind.String()
	if isBuiltIn(k.kind.Group) {
		kind = k.kind.Kind
	}
	return fmt.Sprintf("%.100s %s/%s", kind, k.namespace, k.name)
}

// A source is what is kept of an object that makes pods, or is one.
type source struct {
	where string
	key   key
	// owners may have made it.
	owners    []key
	workloads []*Workload
}

// An autoscaler keeps at least so many replicas of its target.
type autoscaler struct {
	target      key
	minReplicas int
}

func (s *podSource) key(kind schema.GroupKind) key { return key{kind, s.Namespace, s.Name} }

func (s *podSource) owners() []key {
	ref := metav1.GetControllerOf(s)
	if ref == nil {
		return nil
	}
	// A Deployment's ReplicaSet has its name and the template's hash.
	deployment, _ := strings.CutSuffix(ref.Name, "-"+s.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if ref.Kind != "ReplicaSet" || deployment == ref.Name {
		deployment = ""
	}
	return []key{
		{deploymentKind, s.Namespace, deployment},
		{leaderSetKind, s.Namespace, s.Labels[leaderSetLabel]},
		{jobSetKind, s.Namespace, s.Labels[jobSetLabel]},
		{kindNamed(ref.APIVersion, ref.Kind), s.Namespace, ref.Name},
	}
}

func kindNamed(apiVersion, kind string) schema.GroupKind {
	return canonical(schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind())
}

// chooseWorkloads takes the last mention of each object, and lets an object stand for those that it has made.
func (r *reader) chooseWorkloads() error {
	last := map[key]int{}
	for i, s := range r.sources {
		last[s.key] = i
	}
	for _, a := range r.autoscalers {
		if at, isThere := last[a.target]; isThere {
			r.sources[at].scaleUpTo(a.minReplicas)
		}
	}
	isThere := func(k key) bool { _, found := last[k]; return found }
	hasPods := func(w *Workload) bool { return w.Replicas > 0 }
	var batch podspec.Batch
	room := r.MaxPods
	for i, s := range r.sources {
		switch owner := slices.IndexFunc(s.owners, isThere); {
		case last[s.key] != i:
			r.notice(s.where, fmt.Sprintf("skipping %s, which comes again later", s.key))
			continue
		case owner >= 0:
			r.notice(s.where, fmt.Sprintf("skipping %s, which is counted with %s", s.key, s.owners[owner]))
			continue
		case !slices.ContainsFunc(s.workloads, hasPods):
			r.notice(s.where, fmt.Sprintf("skipping %s, which has no replicas now", s.key))
		}
		for _, w := range s.workloads {
			if w.Replicas > room {
				return fmt.Errorf("%s: its %d pods go beyond the limit of %d in a plan", s.where, w.Replicas, r.MaxPods)
			}
			if err := batch.Add(w.Pod, w.size, w.Replicas); err != nil {
				return fmt.Errorf("%s: %w", s.where, err)
			}
			room -= w.Replicas
			if hasPods(w) {
				r.Workloads = append(r.Workloads, w)
			}
		}
	}
	sortByCreation(r.Workloads)
	return nil
}

// scaleUpTo leaves a workload without replicas alone, as an autoscaler does.
func (s source) scaleUpTo(replicas int) {
	if w := s.workloads[0]; w.IsSpread && w.Replicas > 0 {
		w.Replicas = max(w.Replicas, replicas)
	}
}

// sortByCreation puts pods from a cluster in the order in which their node got them; kubectl lists them by name.
// The others keep their places.
func sortByCreation(workloads []*Workload) {
	var places []int
	var created []*Workload
	for i, w := range workloads {
		if !w.Pod.CreationTimestamp.IsZero() {
			places = append(places, i)
			created = append(created, w)
		}
	}
	slices.SortStableFunc(created, func(a, b *Workload) int {
		return a.Pod.CreationTimestamp.Compare(b.Pod.CreationTimestamp.Time)
	})
	for i, place := range places {
		workloads[place] = created[i]
	}
}
