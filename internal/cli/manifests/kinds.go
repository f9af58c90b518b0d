package manifests

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/berth/berth/internal/document"
)

var (
	podKind        = schema.GroupKind{Kind: "Pod"}
	deploymentKind = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	daemonSetKind  = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}
	leaderSetKind  = schema.GroupKind{Group: "leaderworkerset.x-k8s.io", Kind: "LeaderWorkerSet"}
	jobSetKind     = schema.GroupKind{Group: "jobset.x-k8s.io", Kind: "JobSet"}
)

// kinds are those whose pods are known. docs/planning.md lists them.
var kinds = map[schema.GroupKind]decoder{
	podKind:                              decoderOf(ofPod),
	{Kind: "ReplicationController"}:      decoderOf(ofReplicationController),
	deploymentKind:                       decoderOf(ofDeployment),
	daemonSetKind:                        decoderOf(ofDaemonSet),
	{Group: "apps", Kind: "ReplicaSet"}:  decoderOf(ofReplicaSet),
	{Group: "apps", Kind: "StatefulSet"}: decoderOf(ofStatefulSet),
	{Group: "batch", Kind: "Job"}:        decoderOf(ofJob),
	{Group: "batch", Kind: "CronJob"}:    decoderOf(ofCronJob),

	leaderSetKind:                               decoderOf(ofLeaderWorkerSet),
	jobSetKind:                                  decoderOf(ofJobSet),
	{Group: "ray.io", Kind: "RayCluster"}:       decoderOf(ofRayCluster),
	{Group: "ray.io", Kind: "RayJob"}:           decoderOf(ofRayJob),
	{Group: "ray.io", Kind: "RayService"}:       decoderOf(ofRayService),
	{Group: "kubeflow.org", Kind: "JAXJob"}:     decoderOf(ofKubeflowJob),
	{Group: "kubeflow.org", Kind: "MPIJob"}:     decoderOf(ofKubeflowJob),
	{Group: "kubeflow.org", Kind: "MXJob"}:      decoderOf(ofKubeflowJob),
	{Group: "kubeflow.org", Kind: "PaddleJob"}:  decoderOf(ofKubeflowJob),
	{Group: "kubeflow.org", Kind: "PyTorchJob"}: decoderOf(ofKubeflowJob),
	{Group: "kubeflow.org", Kind: "TFJob"}:      decoderOf(ofKubeflowJob),
	{Group: "kubeflow.org", Kind: "XGBoostJob"}: decoderOf(ofKubeflowJob),
	{Group: "batch.volcano.sh", Kind: "Job"}:    decoderOf(ofVolcanoJob),
}

// canonical gives one of Kubernetes' own workloads its group, if its apiVersion is missing or is the old extensions.
func canonical(kind schema.GroupKind) schema.GroupKind {
	for _, group := range []string{"apps", "batch"} {
		own := schema.GroupKind{Group: group, Kind: kind.Kind}
		if (kind.Group == "" || kind.Group == "extensions") && kinds[own] != nil {
			return own
		}
	}
	return kind
}

// isBuiltIn is true of the API groups that belong to Kubernetes itself. Those of its subprojects end in x-k8s.io.
func isBuiltIn(group string) bool {
	return !strings.Contains(group, ".") || strings.HasSuffix(group, ".k8s.io")
}

// A role is one pod template of an object.
type role struct {
	// name is empty for an object's only role.
	name     string
	template v1.PodTemplateSpec
	replicas int64
	// labels are those that the controller adds to each pod, as far as they are the same for all.
	labels map[string]string
	// isSpread is set if the scheduler spreads the replicas by default.
	isSpread bool
}

// A podSource is what an object says of its pods.
type podSource struct {
	roles       []role
	isSuspended bool
	notices     []string

	// decoderOf fills in the rest.
	metav1.ObjectMeta
	phase    v1.PodPhase
	hasEnded bool
}

// A resource is an object of any kind that makes pods.
type resource[Spec any] struct {
	metav1.TypeMeta
	metav1.ObjectMeta `json:"metadata"`

	Spec   Spec `json:"spec"`
	Status struct {
		Phase      v1.PodPhase `json:"phase"`
		Conditions []condition `json:"conditions"`
	} `json:"status"`
}

type condition struct {
	Type   string             `json:"type"`
	Status v1.ConditionStatus `json:"status"`
}

func (c condition) isEnd() bool {
	return c.Status == v1.ConditionTrue && slices.Contains([]string{"Complete", "Completed", "Succeeded", "Failed"}, c.Type)
}

type decoder func(object) (podSource, error)

func decoderOf[Spec any](read func(resource[Spec]) podSource) decoder {
	return func(o object) (podSource, error) {
		decoded, ignored, err := document.DecodeLenient[resource[Spec]](o.data)
		if err != nil {
			return podSource{}, err
		}
		s := read(decoded)
		s.ObjectMeta = decoded.ObjectMeta
		s.phase = decoded.Status.Phase
		s.hasEnded = slices.ContainsFunc(decoded.Status.Conditions, condition.isEnd)
		var unknown []string
		for _, field := range ignored {
			// Of a custom resource's spec, only the pod templates are known whole.
			isKnownPart := isBuiltIn(o.Group) || strings.Contains(field.FieldPath(), "emplate.spec.")
			if isKnownPart && !strings.HasPrefix(field.FieldPath(), "status.") {
				unknown = append(unknown, field.Error())
			}
		}
		if unknown != nil {
			s.notices = append(s.notices, "ignoring "+strings.Join(unknown, ", "))
		}
		return s, nil
	}
}

// countOr takes a field that may be left out.
func countOr(field *int32, fallback int32) int64 { return int64(ptr.Deref(field, fallback)) }

func only(r role) podSource { return podSource{roles: []role{r}} }

func replicated(template v1.PodTemplateSpec, replicas *int32) podSource {
	return only(role{template: template, replicas: countOr(replicas, 1), isSpread: true})
}

func ofPod(o resource[v1.PodSpec]) podSource {
	return only(role{template: v1.PodTemplateSpec{ObjectMeta: o.ObjectMeta, Spec: o.Spec}, replicas: 1})
}

func ofReplicationController(o resource[v1.ReplicationControllerSpec]) podSource {
	return replicated(ptr.Deref(o.Spec.Template, v1.PodTemplateSpec{}), o.Spec.Replicas)
}

func ofDeployment(o resource[appsv1.DeploymentSpec]) podSource {
	return replicated(o.Spec.Template, o.Spec.Replicas)
}

func ofReplicaSet(o resource[appsv1.ReplicaSetSpec]) podSource {
	return replicated(o.Spec.Template, o.Spec.Replicas)
}

// ofStatefulSet shows a volume claim template as an ephemeral volume, which is also made anew for each pod.
func ofStatefulSet(o resource[appsv1.StatefulSetSpec]) podSource {
	spec := &o.Spec.Template.Spec
	for _, claim := range o.Spec.VolumeClaimTemplates {
		source := v1.VolumeSource{Ephemeral: &v1.EphemeralVolumeSource{}}
		spec.Volumes = append(spec.Volumes, v1.Volume{Name: claim.Name, VolumeSource: source})
	}
	return replicated(o.Spec.Template, o.Spec.Replicas)
}

func ofDaemonSet(o resource[appsv1.DaemonSetSpec]) podSource {
	return only(role{template: o.Spec.Template, replicas: 1})
}

func ofJob(o resource[batchv1.JobSpec]) podSource {
	labels := map[string]string{batchv1.JobNameLabel: o.Name, "job-name": o.Name}
	s := only(role{template: o.Spec.Template, replicas: podsAtOnce(o.Spec), labels: labels})
	s.isSuspended = ptr.Deref(o.Spec.Suspend, false)
	return s
}

// ofCronJob has one run, as if that were due.
func ofCronJob(o resource[batchv1.CronJobSpec]) podSource {
	job := o.Spec.JobTemplate.Spec
	s := only(role{template: job.Template, replicas: podsAtOnce(job)})
	s.isSuspended = ptr.Deref(o.Spec.Suspend, false)
	return s
}

func podsAtOnce(job batchv1.JobSpec) int64 {
	parallelism := ptr.Deref(job.Parallelism, 1)
	return min(int64(parallelism), countOr(job.Completions, parallelism))
}
