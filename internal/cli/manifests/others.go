package manifests

// Objects that are no known workload either bear on the pods, make pods in a way that is not known, or do neither.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	resourceapi "k8s.io/api/resource/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/berth/berth/internal/document"
)

// Objects make no pods, but change them at their creation, or are read by the scheduler.
// Of two with the same name, the later counts.
type Objects struct {
	LimitRanges     []v1.LimitRange
	RuntimeClasses  []nodev1.RuntimeClass
	PriorityClasses []schedulingv1.PriorityClass
	// Networks are NetworkAttachmentDefinitions.
	Networks []metav1.PartialObjectMetadata

	Namespaces     []v1.Namespace
	VolumeClaims   []v1.PersistentVolumeClaim
	Claims         []resourceapi.ResourceClaim
	ClaimTemplates []resourceapi.ResourceClaimTemplate
	DeviceClasses  []resourceapi.DeviceClass
	Slices         []resourceapi.ResourceSlice
}

func (r *reader) addOther(o object) error {
	if o.Group == resourceapi.GroupName && o.Version != "v1" && o.Version != "v1beta2" {
		r.notice(o.where, fmt.Sprintf("skipping a %.100s that is not of %s", o.Kind, resourceapi.SchemeGroupVersion))
		return nil
	}
	switch o.GroupKind().String() {
	case "LimitRange":
		return keep(r, &r.LimitRanges, o, r.Namespace)
	case "RuntimeClass.node.k8s.io":
		return keep(r, &r.RuntimeClasses, o, "")
	case "PriorityClass.scheduling.k8s.io":
		return keep(r, &r.PriorityClasses, o, "")
	case "NetworkAttachmentDefinition.k8s.cni.cncf.io":
		return keep(r, &r.Networks, o, r.Namespace)
	case "Namespace":
		return keep(r, &r.Namespaces, o, "")
	case "PersistentVolumeClaim":
		return keep(r, &r.VolumeClaims, o, r.Namespace)
	case "ResourceClaim.resource.k8s.io":
		return keep(r, &r.Claims, o, r.Namespace)
	case "ResourceClaimTemplate.resource.k8s.io":
		return keep(r, &r.ClaimTemplates, o, r.Namespace)
	case "DeviceClass.resource.k8s.io":
		return keep(r, &r.DeviceClasses, o, "")
	case "ResourceSlice.resource.k8s.io":
		return keep(r, &r.Slices, o, "")
	case "ResourceQuota":
		r.notice(o.where, "a ResourceQuota is not counted")
		return nil
	case "HorizontalPodAutoscaler.autoscaling":
		return r.addAutoscaler(o)
	default:
		r.addUnknown(o)
		return nil
	}
}

// keep takes the namespace for an object that names none, or "" for a kind that has none.
func keep[T any, Object interface {
	*T
	metav1.Object
}](r *reader, list *[]T, o object, namespace string) error {
	decoded, ignored, err := document.DecodeLenient[T](o.data)
	if err != nil {
		return err
	}
	for _, field := range ignored {
		if o.Group == resourceapi.GroupName {
			r.NotScheduled = append(r.NotScheduled, fmt.Sprintf("%s: the %v", o.where, field))
		} else if isBuiltIn(o.Group) {
			r.notice(o.where, fmt.Sprint("ignoring ", field))
		}
	}
	if namespace != "" {
		namespace = cmp.Or(Object(&decoded).GetNamespace(), namespace)
	}
	Object(&decoded).SetNamespace(namespace)
	*list = append(*list, decoded)
	return nil
}

// addAutoscaler reads two fields that are the same in every version.
func (r *reader) addAutoscaler(o object) error {
	a, err := document.Decode[autoscalingv1.HorizontalPodAutoscaler](o.data)
	ref := a.Spec.ScaleTargetRef
	target := key{kindNamed(ref.APIVersion, ref.Kind), cmp.Or(a.Namespace, r.Namespace), ref.Name}
	r.autoscalers = append(r.autoscalers, autoscaler{target, int(countOr(a.Spec.MinReplicas, 1))})
	return err
}

// signsOfPods are the fields by which an unknown kind shows that it has a pod template, or makes pods by itself.
var signsOfPods = regexp.MustCompile(`"(containers?|image|imageName|replicas|instances|limits|requests|nodeSelector|` +
	`predictor|runtimeRef|workflowTemplateRef|chart|chartRef)"\s*:`)

// Charts often have objects of these groups, and of their subgroups, and of these kinds. None makes pods.
var (
	quietGroups = []string{
		"cert-manager.io", "cilium.io", "external-secrets.io", "istio.io", "kueue.x-k8s.io", "kyverno.io",
		"route.openshift.io", "secrets-store.csi.x-k8s.io", "security.openshift.io", "traefik.io",
	}
	quietKinds = sets.New("PodMonitor", "Probe", "PrometheusRule", "SealedSecret", "ServiceMonitor")
)

func isQuiet(kind schema.GroupKind) bool {
	isIn := func(group string) bool { return strings.HasSuffix("."+kind.Group, "."+group) }
	return quietKinds.Has(kind.Kind) || slices.ContainsFunc(quietGroups, isIn)
}

func (r *reader) addUnknown(o object) {
	body, _ := document.Decode[struct {
		Metadata struct {
			Name document.Text `json:"name"`
		} `json:"metadata"`
		Spec     json.RawMessage `json:"spec"`
		Template json.RawMessage `json:"template"`
		Objects  json.RawMessage `json:"objects"`
	}](o.data) // it is only named
	content := slices.Concat(body.Spec, body.Template, body.Objects)
	// A kind without a group may be misspelt, or may lack its apiVersion.
	hasTemplate := bytes.Contains(content, []byte(`"containers"`))
	switch {
	case isQuiet(o.GroupKind()) || isBuiltIn(o.Group) && (o.Group == "apiextensions.k8s.io" || !hasTemplate):
	case signsOfPods.Match(content):
		const form = "%s: %.100s %.253s may make pods, and its kind is not known"
		r.NotJudged = append(r.NotJudged, fmt.Sprintf(form, o.where, o.GroupKind(), body.Metadata.Name))
	default:
		r.skippedKinds.Insert(o.Kind)
	}
}

func (r *reader) noteSkippedKinds() {
	if r.skippedKinds.Len() > 0 {
		const form = "skipping kinds that show no sign of making pods: %.500s"
		r.Notices = append(r.Notices, fmt.Sprintf(form, strings.Join(sets.List(r.skippedKinds), ", ")))
	}
}
