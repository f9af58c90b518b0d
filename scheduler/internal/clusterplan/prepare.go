package clusterplan

// This file does for a plan what the API server and the controllers do between a manifest and a pending pod.

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1helpers "k8s.io/component-helpers/scheduling/corev1"
	daemonutil "k8s.io/kubernetes/pkg/controller/daemon/util"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/manifests"
	"github.com/berth/berth/internal/podspec"
	"github.com/berth/berth/scheduler/internal/simulate"
	"github.com/berth/berth/scheduler/internal/snapshot"
)

// A plan is what all passes share.
type plan struct {
	Request

	// start is the cluster with the input's objects.
	start snapshot.Cluster
	// workloads are in the order of the scheduler's queue.
	workloads []*workload
	// daemons are those of the workloads that are on every node.
	daemons   []*workload
	templates map[types.NamespacedName]*resourceapi.ResourceClaimTemplate
	// newVolumes are the input's PersistentVolumeClaims that the cluster lacks.
	newVolumes sets.Set[types.NamespacedName]
	notices    sets.Set[string]
	// passes counts those that have begun.
	passes int
}

// A workload's Pod is as the scheduler gets it.
type workload struct {
	manifests.Workload

	// shape is the same for workloads whose pods every node judges alike.
	shape    string
	requests []need
	// followsOthers is set if a node that has refused a pod may take it once other pods are placed.
	followsOthers bool
	// fault, if set, is why no pod gets as far as the scheduler.
	fault string
}

func prepare(ctx context.Context, given Request) (*plan, error) {
	p := &plan{Request: given, notices: sets.New[string]()}
	if p.Cluster != nil {
		p.start = *p.Cluster
	}
	if err := p.addObjects(); err != nil {
		return nil, command.BadInput(err)
	}
	for _, read := range p.Input.Workloads {
		if podspec.IsFinished(read.Pod) {
			continue
		}
		w, err := p.newWorkload(ctx, read)
		if err != nil {
			return nil, command.BadInput(fmt.Errorf("%s: %w", read, err))
		}
		p.workloads = append(p.workloads, w)
		if w.OnEveryNode && w.fault == "" {
			p.daemons = append(p.daemons, w)
		}
	}
	slices.SortStableFunc(p.workloads, byPriority)
	return p, nil
}

func byPriority(a, b *workload) int {
	return cmp.Compare(corev1helpers.PodPriority(b.Pod), corev1helpers.PodPriority(a.Pod))
}

// addObjects lets the input replace the cluster's classes and templates, but not its claims, which may be allocated.
func (p *plan) addObjects() error {
	in := p.Input
	if err := simulate.ValidateDRA(in.Objects); err != nil {
		return err
	}
	namespaces := sets.New[string]()
	for _, w := range in.Workloads {
		namespaces.Insert(w.Pod.Namespace)
	}
	var implied []v1.Namespace
	for name := range namespaces {
		implied = append(implied, v1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	p.start.Namespaces = asStored(implied, p.start.Namespaces, in.Namespaces)
	p.start.DeviceClasses = asStored(p.start.DeviceClasses, in.DeviceClasses)
	p.templates = manifests.ByName(asStored(p.start.ClaimTemplates, in.ClaimTemplates))
	unallocated := slices.Clone(in.Claims)
	for i := range unallocated {
		unallocated[i].Status = resourceapi.ResourceClaimStatus{}
	}
	p.start.Claims = asStored(unallocated, p.start.Claims)
	p.newVolumes = sets.KeySet(manifests.ByName(in.VolumeClaims)).Difference(sets.KeySet(manifests.ByName(p.start.VolumeClaims)))
	return nil
}

// asStored returns the last object of each name, with what the API server would add to it.
func asStored[T any, Object interface {
	*T
	metav1.Object
	runtime.Object
	DeepCopy() *T
}](lists ...[]T) (stored []T) {
	for name, given := range manifests.ByName[T, Object](slices.Concat(lists...)) {
		object := Object(Object(given).DeepCopy())
		simulate.SetDefaults(object)
		object.SetUID(cmp.Or(object.GetUID(), types.UID(name.String())))
		object.SetResourceVersion(cmp.Or(object.GetResourceVersion(), "1"))
		stored = append(stored, *object)
	}
	return stored
}

func (p *plan) newWorkload(ctx context.Context, given *manifests.Workload) (_ *workload, err error) {
	w := &workload{Workload: *given}
	w.NotJudged = slices.Concat(w.NotJudged, w.NotScheduled)
	if w.Pod, err = simulate.AsCreated(ctx, given.Pod); err != nil {
		return nil, err
	}
	pod, spec := w.Pod, &w.Pod.Spec
	if p.Class != "" {
		pod.Annotations = labels.Merge(pod.Annotations, labels.Set{class.Annotation: p.Class})
	}
	p.replaceNodeName(w)
	p.checkClasses(w)
	p.checkSelectors(w)
	p.noteOtherControllers(w)
	p.dropUnknownVolumes(w)
	p.checkClaims(w)
	w.requests = requestsOf(pod)
	w.followsOthers = followsOthers(spec)
	text, err := spec.Marshal()
	w.shape = fmt.Sprint(pod.Namespace, pod.Labels, pod.Annotations, string(text))
	p.giveOwner(w)
	return w, err
}

// templateOf may return nil.
func (p *plan) templateOf(pod *v1.Pod, claim v1.PodResourceClaim) *resourceapi.ResourceClaimTemplate {
	if claim.ResourceClaimTemplateName == nil {
		return nil
	}
	return p.templates[types.NamespacedName{Namespace: pod.Namespace, Name: *claim.ResourceClaimTemplateName}]
}

func followsOthers(spec *v1.PodSpec) bool {
	isRequired := func(c v1.TopologySpreadConstraint) bool { return c.WhenUnsatisfiable == v1.DoNotSchedule }
	if slices.ContainsFunc(spec.TopologySpreadConstraints, isRequired) {
		return true
	}
	return spec.Affinity != nil && spec.Affinity.PodAffinity != nil &&
		len(spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution) > 0
}

// giveOwner lets the scheduler know a daemon, and the replicas that it spreads by default.
func (p *plan) giveOwner(w *workload) {
	pod := w.Pod
	owner := metav1.ObjectMeta{Namespace: pod.Namespace, Name: fmt.Sprint(len(p.workloads))}
	switch {
	case w.OnEveryNode:
		daemonutil.AddOrUpdateDaemonPodTolerations(&pod.Spec)
		pod.OwnerReferences = ownedBy(&owner, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))
	case w.IsSpread && len(pod.Labels) > 0:
		pod.OwnerReferences = ownedBy(&owner, appsv1.SchemeGroupVersion.WithKind("ReplicaSet"))
		spec := appsv1.ReplicaSetSpec{Selector: &metav1.LabelSelector{MatchLabels: maps.Clone(pod.Labels)}}
		p.start.ReplicaSets = append(p.start.ReplicaSets, appsv1.ReplicaSet{ObjectMeta: owner, Spec: spec})
	}
}

func ownedBy(owner metav1.Object, kind schema.GroupVersionKind) []metav1.OwnerReference {
	return []metav1.OwnerReference{*metav1.NewControllerRef(owner, kind)}
}

// replica returns one of a workload's pods, and has the scheduler know the claims that are made for it.
func (p *plan) replica(ctx context.Context, s *simulate.Scheduler, w *workload, number int) (*v1.Pod, error) {
	pod := w.Replica(number)
	for _, ref := range pod.Spec.ResourceClaims {
		template := p.templateOf(pod, ref)
		if template == nil {
			continue
		}
		claim := &resourceapi.ResourceClaim{Spec: template.Spec.Spec}
		claim.Namespace = pod.Namespace
		claim.Name = strings.ReplaceAll(fmt.Sprint(pod.UID, " ", ref.Name), "/", " ")
		claim.UID = types.UID(claim.Name)
		claim.ResourceVersion = "1"
		claim.OwnerReferences = ownedBy(pod, v1.SchemeGroupVersion.WithKind("Pod"))
		if err := s.AddClaim(ctx, claim); err != nil {
			return nil, err
		}
		status := v1.PodResourceClaimStatus{Name: ref.Name, ResourceClaimName: &claim.Name}
		pod.Status.ResourceClaimStatuses = append(pod.Status.ResourceClaimStatuses, status)
	}
	return pod, nil
}
