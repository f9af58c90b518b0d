package manifests

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/podspec"
)

// A workload is an object that makes pods, or is one.
type workload struct {
	metav1.ObjectMeta
	kind     string
	template v1.PodTemplateSpec
	phase    v1.PodPhase
	replicas int32
	// unknown names the fields that its kind lacks: a typo, or a newer Kubernetes.
	unknown error
}

// A source is what is kept of a workload: no more than a plan reads.
type source struct {
	where, key string
	// owner is the key of the workload that has made it, if one has.
	owner    string
	first    *v1.Pod
	size     int // of that pod's JSON
	replicas int
}

type decoder func(data []byte) (workload, error)

var kinds = map[string]decoder{
	"Pod": decoderOf(func(o v1.Pod) workload {
		template := v1.PodTemplateSpec{ObjectMeta: o.ObjectMeta, Spec: o.Spec}
		return workload{ObjectMeta: o.ObjectMeta, template: template, phase: o.Status.Phase, replicas: 1}
	}),
	"Deployment": decoderOf(func(o appsv1.Deployment) workload {
		return workload{ObjectMeta: o.ObjectMeta, template: o.Spec.Template, replicas: ptr.Deref(o.Spec.Replicas, 1)}
	}),
	"StatefulSet": decoderOf(func(o appsv1.StatefulSet) workload {
		return workload{ObjectMeta: o.ObjectMeta, template: o.Spec.Template, replicas: ptr.Deref(o.Spec.Replicas, 1)}
	}),
	"DaemonSet": decoderOf(func(o appsv1.DaemonSet) workload {
		return workload{ObjectMeta: o.ObjectMeta, template: o.Spec.Template, replicas: 1}
	}),
	// One run at a time, as if it were due.
	"CronJob": decoderOf(func(o batchv1.CronJob) workload {
		return workloadOf(batchv1.Job{ObjectMeta: o.ObjectMeta, Spec: o.Spec.JobTemplate.Spec}, o.Spec.Suspend)
	}),
	"Job": decoderOf(func(o batchv1.Job) workload { return workloadOf(o, o.Spec.Suspend) }),
}

func workloadOf(job batchv1.Job, suspended *bool) workload {
	hasEnded := func(c batchv1.JobCondition) bool {
		return c.Status == v1.ConditionTrue && (c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed)
	}
	atOnce := ptr.Deref(job.Spec.Parallelism, 1)
	if ptr.Deref(suspended, false) || slices.ContainsFunc(job.Status.Conditions, hasEnded) {
		atOnce = 0
	}
	atOnce = min(atOnce, ptr.Deref(job.Spec.Completions, atOnce))
	return workload{ObjectMeta: job.ObjectMeta, template: job.Spec.Template, replicas: atOnce}
}

func decoderOf[T any, Object interface {
	*T
	runtime.Object
}](convert func(T) workload) decoder {
	return func(data []byte) (workload, error) {
		var object T
		ignored, err := document.DecodeObject(data, Object(&object))
		w := convert(object)
		w.unknown = errors.Join(ignored...)
		return w, err
	}
}

func (r *reader) add(where, kind string, decode decoder, data []byte) error {
	w, err := decode(data)
	if err != nil {
		return err
	}
	w.kind = kind
	w.Namespace = cmp.Or(w.Namespace, v1.NamespaceDefault)
	if w.Name == "" && w.GenerateName != "" {
		w.Name = fmt.Sprint(w.GenerateName, len(r.sources))
	}
	if w.unknown != nil {
		r.notice(where, "ignoring "+strings.ReplaceAll(w.unknown.Error(), "\n", ", "))
	}
	if w.hasMisplacedClass() {
		r.notice(
			where, "ignoring "+class.Annotation+", which counts only among the annotations of a pod or its template",
		)
	}
	switch {
	case w.Name == "":
		return errors.New("metadata.name: required")
	case w.replicas < 0:
		return fmt.Errorf("%d replicas is negative", w.replicas)
	}
	first := w.firstPod()
	if _, err := ledger.NewPod(first); err != nil {
		return err
	}
	text, err := json.Marshal(first)
	if err != nil {
		return err
	}
	r.sources = append(r.sources, source{where, w.key(), w.owner(), first, len(text), int(w.replicas)})
	return r.kept.Add(first, len(text), 1)
}

func (w *workload) hasMisplacedClass() bool {
	const key = class.Annotation
	return w.template.Annotations[key] == "" && cmp.Or(w.Annotations[key], w.Labels[key], w.template.Labels[key]) != ""
}

func (w *workload) key() string { return w.kind + " " + w.Namespace + "/" + w.Name }

func (w *workload) firstPod() *v1.Pod {
	spec := &w.template.Spec
	pod := &v1.Pod{Status: v1.PodStatus{Phase: w.phase}, Spec: v1.PodSpec{
		InitContainers: resourcesOnly(spec.InitContainers),
		Containers:     resourcesOnly(spec.Containers),
		Resources:      spec.Resources,
		ResourceClaims: spec.ResourceClaims,
		Overhead:       spec.Overhead,
		Priority:       spec.Priority,
		NodeName:       spec.NodeName,
	}}
	if name, isSet := w.template.Annotations[class.Annotation]; isSet {
		pod.Annotations = map[string]string{class.Annotation: name}
	}
	pod.Labels = w.template.Labels
	pod.Namespace = w.Namespace
	pod.Name = w.Name
	if w.kind == "Pod" {
		pod.CreationTimestamp = w.CreationTimestamp
	}
	if w.kind != "Pod" && w.kind != "DaemonSet" {
		pod.GenerateName = w.Name
	}
	return replicaOf(pod, w.key(), 0)
}

func resourcesOnly(containers []v1.Container) (kept []v1.Container) {
	for _, c := range containers {
		kept = append(kept, v1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy})
	}
	return kept
}

func replicaOf(first *v1.Pod, key string, number int) *v1.Pod {
	pod := *first
	pod.UID = types.UID(fmt.Sprint(key, " ", number))
	if pod.GenerateName != "" {
		pod.Name = fmt.Sprint(pod.GenerateName, "-", number)
	}
	return &pod
}

// IsFirstReplica is true of one pod of each workload that Read has returned.
func IsFirstReplica(pod *v1.Pod) bool { return strings.HasSuffix(string(pod.UID), " 0") }

// owner returns the key of what made a pod or a Job. A Deployment's ReplicaSet has its name and the template's hash.
func (w *workload) owner() string {
	ref := metav1.GetControllerOf(w)
	if ref == nil || w.kind != "Pod" && w.kind != "Job" {
		return ""
	}
	name, hashed := strings.CutSuffix(ref.Name, "-"+w.Labels[appsv1.DefaultDeploymentUniqueLabelKey])
	if hashed && ref.Kind == "ReplicaSet" {
		return "Deployment " + w.Namespace + "/" + name
	}
	return ref.Kind + " " + w.Namespace + "/" + ref.Name
}

// pods counts nothing twice: the last mention of an object stands, and a workload stands for its pods.
func (r *reader) pods() (pods []*v1.Pod, err error) {
	last := map[string]int{}
	for i, s := range r.sources {
		last[s.key] = i
	}
	var batch podspec.Batch
	for i, s := range r.sources {
		switch _, owned := last[s.owner]; {
		case last[s.key] != i:
			r.notice(s.where, "skipping "+s.key+", which comes again later")
		case owned:
			r.notice(s.where, "skipping "+s.key+", which is counted with "+s.owner)
		case s.replicas == 0:
			r.notice(s.where, "skipping "+s.key+", which has no replicas now")
		case s.replicas > ledger.MaxPods-len(pods):
			const form = "%s: its %d pods go beyond the limit of %d on a node"
			return nil, fmt.Errorf(form, s.where, s.replicas, ledger.MaxPods)
		default:
			if err := batch.Add(s.first, s.size, s.replicas); err != nil {
				return nil, fmt.Errorf("%s: %w", s.where, err)
			}
			for number := range s.replicas {
				pods = append(pods, replicaOf(s.first, s.key, number))
			}
		}
	}
	sortByCreation(pods)
	return pods, nil
}

// sortByCreation puts pods from a cluster in the order in which their node got them; kubectl lists them by name.
// The others keep their places.
func sortByCreation(pods []*v1.Pod) {
	var places []int
	var created []*v1.Pod
	for i, pod := range pods {
		if !pod.CreationTimestamp.IsZero() {
			places = append(places, i)
			created = append(created, pod)
		}
	}
	byAge := func(a, b *v1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }
	slices.SortStableFunc(created, byAge)
	for i, place := range places {
		pods[place] = created[i]
	}
}
