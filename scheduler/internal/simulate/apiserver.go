package simulate

// The scheduler counts on the API server to have completed and checked every object. These functions do that for the
// objects in a user's manifests, with the API server's own code.

import (
	"cmp"
	"context"

	"fmt"
	"regexp"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/kubernetes/pkg/api/legacyscheme"
	"k8s.io/kubernetes/pkg/apis/core"
	_ "k8s.io/kubernetes/pkg/apis/core/install" // for the defaults and the conversions
	_ "k8s.io/kubernetes/pkg/apis/resource/install"
	resourcevalidation "k8s.io/kubernetes/pkg/apis/resource/validation"
	podregistry "k8s.io/kubernetes/pkg/registry/core/pod"

	"github.com/berth/berth/internal/cli/manifests"
)

// SetDefaults gives an object from a manifest the API server's defaults.
func SetDefaults(object runtime.Object) { legacyscheme.Scheme.Default(object) }

// schedulingFields are those of a pod that a plan reads. A pod in a plan lacks much else, such as its volumes' mounts.
var schedulingFields = regexp.MustCompile(
	`^spec\.(affinity|topologySpreadConstraints|tolerations|nodeSelector|resources|resourceClaims|(initC|c)ontainers\[\d+\]\.resources)`)

// AsCreated returns a pod as the API server would store it: with its defaults and its QoS class, and with the label
// keys of its affinities resolved. It returns an error if the API server would refuse a field that a plan reads.
func AsCreated(ctx context.Context, manifest *v1.Pod) (*v1.Pod, error) {
	pod := manifest.DeepCopy()
	SetDefaults(pod)
	var internal core.Pod
	if err := legacyscheme.Scheme.Convert(pod, &internal, nil); err != nil {
		return nil, err
	}
	podregistry.Strategy.PrepareForCreate(ctx, &internal)
	isElsewhere := func(fault *field.Error) bool { return !schedulingFields.MatchString(fault.Field) }
	if faults := slices.DeleteFunc(podregistry.Strategy.Validate(ctx, &internal), isElsewhere); len(faults) > 0 {
		return nil, faults.ToAggregate()
	}
	return pod, legacyscheme.Scheme.Convert(&internal, pod, nil)
}

// ValidateDRA returns an error if the API server would refuse any of DRA's objects.
func ValidateDRA(objects manifests.Objects) error {
	return cmp.Or(
		validateAll(objects.Claims, resourcevalidation.ValidateResourceClaim),
		validateAll(objects.ClaimTemplates, resourcevalidation.ValidateResourceClaimTemplate),
		validateAll(objects.DeviceClasses, resourcevalidation.ValidateDeviceClass),
		validateAll(objects.Slices, resourcevalidation.ValidateResourceSlice),
	)
}

func validateAll[T, Internal any, Object interface {
	*T
	metav1.Object
	runtime.Object
}](list []T, validate func(*Internal) field.ErrorList) error {
	for i := range list {
		given := Object(&list[i])
		object := given.DeepCopyObject()
		SetDefaults(object)
		var internal Internal
		err := legacyscheme.Scheme.Convert(object, &internal, nil)
		if err == nil {
			err = validate(&internal).ToAggregate()
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", given.GetObjectKind().GroupVersionKind().Kind, given.GetName(), err)
		}
	}
	return nil
}
