package manifests

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
)

// queueLabel is on a job that Kueue keeps suspended until there is quota for it.
const queueLabel = "kueue.x-k8s.io/queue-name"

// A Workload is some pods that are alike: those of one object, or of one of its roles, such as a job's workers.
type Workload struct {
	// Pod has only what bears on a place, and the workload's own name. Replica makes the pods from it.
	Pod      *v1.Pod
	Replicas int
	// OnEveryNode is set for a DaemonSet, and IsSpread for the kinds whose replicas the scheduler spreads by default.
	OnEveryNode, IsSpread bool
	// IsQueued is set if Kueue says when the pods start.
	IsQueued bool
	// NotJudged says what the pods will have that Pod lacks. NotScheduled is the same for what only a scheduler heeds.
	NotJudged, NotScheduled []string

	isNumbered bool
	// size is that of the pod's JSON.
	size int
}

// String returns namespace/name.
func (w *Workload) String() string { return w.Pod.Namespace + "/" + w.Pod.Name }

// Replica returns one of the pods, which shares all but its name and UID with the others.
func (w *Workload) Replica(number int) *v1.Pod {
	pod := *w.Pod
	pod.UID = types.UID(fmt.Sprint(pod.UID, " ", number))
	if w.isNumbered || number > 0 {
		pod.Name = fmt.Sprint(pod.Name, "-", number)
	}
	return &pod
}

func (r *reader) addWorkloads(o object) error {
	kind := canonical(o.GroupKind())
	s, err := kinds[kind](o)
	if err != nil {
		return err
	}
	s.Namespace = cmp.Or(s.Namespace, r.Namespace)
	if s.Name == "" && s.GenerateName != "" {
		s.Name = fmt.Sprint(s.GenerateName, len(r.sources))
	}
	if s.roles == nil {
		r.NotJudged = append(r.NotJudged, fmt.Sprintf("%s: %s has no pod template that is known", o.where, s.key(kind)))
		return nil
	}
	if s.Name == "" {
		return errors.New("metadata.name: required")
	}
	if slices.ContainsFunc(s.roles, s.hasMisplacedClass) {
		const rule = ", which counts only among the annotations of a pod or its template"
		s.notices = append(s.notices, "ignoring "+class.Annotation+rule)
	}
	for _, text := range s.notices {
		r.notice(o.where, text)
	}
	added := source{where: o.where, key: s.key(kind), owners: s.owners()}
	for i := range s.roles {
		w, err := s.workload(kind, i)
		if err != nil {
			return err
		}
		if err := r.kept.Add(w.Pod, w.size, 1); err != nil {
			return err
		}
		added.workloads = append(added.workloads, w)
	}
	r.sources = append(r.sources, added)
	return nil
}

func (s *podSource) hasMisplacedClass(r role) bool {
	const key = class.Annotation
	return r.template.Annotations[key] == "" && cmp.Or(s.Annotations[key], s.Labels[key], r.template.Labels[key]) != ""
}

func (s *podSource) workload(kind schema.GroupKind, index int) (*Workload, error) {
	r := s.roles[index]
	if r.replicas < 0 {
		return nil, fmt.Errorf("%d replicas is negative", r.replicas)
	}
	w := &Workload{
		Pod:         podOf(r),
		Replicas:    int(r.replicas),
		OnEveryNode: kind == daemonSetKind,
		IsSpread:    r.isSpread,
		IsQueued:    s.Labels[queueLabel] != "",
		isNumbered:  kind != podKind && kind != daemonSetKind,
	}
	if s.hasEnded || s.isSuspended && !w.IsQueued {
		w.Replicas = 0
	}
	w.Pod.Namespace = s.Namespace
	w.Pod.Name = strings.TrimSuffix(s.Name+"-"+r.name, "-")
	w.Pod.UID = types.UID(fmt.Sprint(s.key(kind), " ", index))
	if kind == podKind {
		w.Pod.CreationTimestamp = s.CreationTimestamp
		w.Pod.Status.Phase = s.phase
	}
	for _, key := range slices.Sorted(maps.Keys(labels.Merge(s.Annotations, r.template.Annotations))) {
		if strings.HasSuffix(key, "exclusive-topology") || strings.HasSuffix(key, "required-topology") {
			w.NotScheduled = append(w.NotScheduled, "its annotation "+key)
		}
	}
	if _, err := ledger.NewPod(w.Pod); err != nil {
		return nil, err
	}
	text, err := json.Marshal(w.Pod)
	w.size = len(text)
	return w, err
}

// podOf leaves out what can be large and has no bearing on a place, such as commands, environments and ConfigMaps.
func podOf(r role) *v1.Pod {
	pod := &v1.Pod{Spec: r.template.Spec}
	pod.Labels = labels.Merge(r.template.Labels, r.labels)
	pod.Annotations = map[string]string{}
	for _, key := range []string{class.Annotation, networksAnnotation, defaultNetworkAnnotation} {
		if value, isSet := r.template.Annotations[key]; isSet {
			pod.Annotations[key] = value
		}
	}
	pod.Spec.InitContainers = essentialsOf(pod.Spec.InitContainers)
	pod.Spec.Containers = essentialsOf(pod.Spec.Containers)
	pod.Spec.EphemeralContainers = nil
	pod.Spec.Volumes = slices.DeleteFunc(slices.Clone(pod.Spec.Volumes), func(v v1.Volume) bool {
		return v.ConfigMap != nil || v.Secret != nil || v.Projected != nil || v.DownwardAPI != nil
	})
	return pod
}

func essentialsOf(containers []v1.Container) (kept []v1.Container) {
	for _, c := range containers {
		kept = append(kept, v1.Container{
			Name:          c.Name,
			Image:         c.Image,
			Ports:         c.Ports,
			Resources:     *c.Resources.DeepCopy(),
			RestartPolicy: c.RestartPolicy,
		})
	}
	return kept
}
