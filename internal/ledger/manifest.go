package ledger

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/podspec"
)

// ErrInvalidPod is wrapped by every error about a manifest.
var ErrInvalidPod = errors.New("invalid pod")

// NewPod reads a manifest's demands into an entry that holds nothing yet. As on the API server, a
// missing request is taken to be the limit.
func NewPod(manifest *v1.Pod) (*Pod, error) {
	if manifest == nil {
		return nil, fmt.Errorf("%w: nil", ErrInvalidPod)
	}
	if err := validateManifest(manifest); err != nil {
		return nil, clip.Error(fmt.Errorf("%w %s/%s: %w", ErrInvalidPod, manifest.Namespace, manifest.Name, err))
	}
	spec := &manifest.Spec
	pod := &Pod{
		UID: manifest.UID, Namespace: manifest.Namespace, Name: manifest.Name,
		NamedClass: manifest.Annotations[class.Annotation],
		Labels:     manifest.Labels,
		Hint:       manifest.Annotations[podspec.HintAnnotation],
		Containers: make([]Container, 0, len(spec.InitContainers)+len(spec.Containers)),
	}
	if spec.Priority != nil {
		pod.Priority = *spec.Priority
	}
	hasPodLevel := podspec.HasPodLevelResources(manifest)
	guaranteed := isGuaranteed(manifest, hasPodLevel)
	if hasPodLevel {
		pod.PodLevel = &PodLevel{Demand: demandOf(spec.Resources, guaranteed)}
		pod.PodLevel.Demand.Devices = nil
		pod.PodLevel.wholeCPUs = wholeCPUs(spec.Resources, pod.PodLevel.Demand)
	}
	claims := podspec.Claims(manifest)
	for i := range cap(pod.Containers) {
		c, kind := containerAt(spec, i)
		pinned := guaranteed && (!hasPodLevel || requestsItsLimits(&c.Resources))
		pod.Containers = append(pod.Containers, Container{Name: c.Name, Kind: kind, Demand: demandOf(&c.Resources, pinned)})
		pod.Containers[i].wholeCPUs = wholeCPUs(&c.Resources, pod.Containers[i].Demand)
		pod.Containers[i].milliCPUs = milliCPUs(&c.Resources)
		pod.Containers[i].readClaims(manifest, c, claims)
	}
	if err := pod.validateDemands(); err != nil {
		return nil, fmt.Errorf("%w %v: %w", ErrInvalidPod, pod, clip.Error(err))
	}
	return pod, nil
}

// containerAt counts through the init containers, then the others.
func containerAt(spec *v1.PodSpec, i int) (*v1.Container, Kind) {
	if i >= len(spec.InitContainers) {
		return &spec.Containers[i-len(spec.InitContainers)], App
	}
	c := &spec.InitContainers[i]
	if c.RestartPolicy != nil && *c.RestartPolicy == v1.ContainerRestartPolicyAlways {
		return c, Sidecar
	}
	return c, Init
}

func isGuaranteed(manifest *v1.Pod, hasPodLevel bool) bool {
	spec := &manifest.Spec
	if manifest.Status.QOSClass != "" {
		return manifest.Status.QOSClass == v1.PodQOSGuaranteed
	}
	if hasPodLevel {
		return requestsItsLimits(spec.Resources)
	}
	for i := range len(spec.InitContainers) + len(spec.Containers) {
		if c, _ := containerAt(spec, i); !requestsItsLimits(&c.Resources) {
			return false
		}
	}
	return true
}

func requestsItsLimits(r *v1.ResourceRequirements) bool {
	for _, name := range [...]v1.ResourceName{v1.ResourceCPU, v1.ResourceMemory} {
		limit := r.Limits[name]
		if request, ok := r.Requests[name]; limit.Sign() <= 0 || ok && request.Cmp(limit) != 0 {
			return false
		}
	}
	return true
}

func demandOf(r *v1.ResourceRequirements, pinned bool) (d Demand) {
	add := func(name v1.ResourceName, q resource.Quantity) {
		switch {
		case q.IsZero():
		case podspec.IsExtended(name):
			d.Devices = append(d.Devices, Amount{name, q.Value()})
		case pinned && name == v1.ResourceCPU && q.MilliValue()%1000 == 0:
			d.CPUs = int(q.MilliValue() / 1000)
		case pinned && (name == v1.ResourceMemory || strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)):
			d.Memory = append(d.Memory, Amount{name, q.Value()})
		}
	}
	for name, request := range r.Requests {
		add(name, request)
	}
	for name, limit := range r.Limits {
		if _, requested := r.Requests[name]; !requested {
			add(name, limit)
		}
	}
	slices.SortFunc(d.Memory, byResource)
	slices.SortFunc(d.Devices, byResource)
	return d
}

// wholeCPUs is 0 unless the demand is a Guaranteed one without exclusive CPUs.
func wholeCPUs(r *v1.ResourceRequirements, d Demand) int {
	if d.CPUs > 0 || len(d.Memory) == 0 {
		return 0
	}
	return int(r.Limits.Cpu().MilliValue() / 1000)
}

func milliCPUs(r *v1.ResourceRequirements) int64 {
	request, requested := r.Requests[v1.ResourceCPU]
	if !requested {
		request = r.Limits[v1.ResourceCPU]
	}
	return min(request.MilliValue(), MaxMilliCPUs)
}

func validateManifest(manifest *v1.Pod) error {
	spec := &manifest.Spec
	count := len(spec.InitContainers) + len(spec.Containers)
	switch {
	case manifest.UID == "":
		return errors.New("metadata.uid is empty")
	case !utf8.ValidString(string(manifest.UID)) || !utf8.ValidString(manifest.Namespace) || !utf8.ValidString(manifest.Name):
		return errors.New("metadata is not valid UTF-8")
	case len(spec.Containers) == 0:
		return errors.New("spec.containers is empty")
	case count > podspec.MaxContainers:
		return fmt.Errorf("%d containers are beyond the limit of %d", count, podspec.MaxContainers)
	}
	if spec.Resources != nil {
		if err := validateQuantities(spec.Resources); err != nil {
			return fmt.Errorf("spec.resources: %w", err)
		}
	}
	names := make(map[string]bool, count)
	for i := range count {
		c, _ := containerAt(spec, i)
		if c.Name == "" || !utf8.ValidString(c.Name) {
			return fmt.Errorf("container name %q is empty or not valid UTF-8", c.Name)
		}
		if names[c.Name] {
			return fmt.Errorf("duplicate container name %q", c.Name)
		}
		names[c.Name] = true
		if err := validateQuantities(&c.Resources); err != nil {
			return fmt.Errorf("container %q: %w", c.Name, err)
		}
	}
	return nil
}

func validateQuantities(r *v1.ResourceRequirements) error {
	for _, list := range [...]v1.ResourceList{r.Requests, r.Limits} {
		for name, q := range list {
			// The float comes first: exact arithmetic on a quantity such as 1e999999999 takes for ever.
			size, most := q.AsApproximateFloat64(), float64(math.MaxInt64)
			if name == v1.ResourceCPU {
				most /= 1000
			}
			switch {
			case !utf8.ValidString(string(name)):
				return fmt.Errorf("resource name %q is not valid UTF-8", name)
			case q.Sign() < 0:
				return fmt.Errorf("%s is negative", name)
			case size >= most || math.IsNaN(size):
				return fmt.Errorf("%s overflows 64 bits", name)
			case podspec.IsExtended(name) && q.CmpInt64(q.Value()) != 0:
				return fmt.Errorf("%s is not a whole number", name)
			}
		}
	}
	return nil
}

// validateDemands makes sure that no sum over the containers overflows, and that they fit in a
// pod-level demand.
func (p *Pod) validateDemands() error {
	if len(p.Containers) == 1 && p.PodLevel == nil {
		return nil
	}
	var (
		total Demand // CPUs cannot overflow: each count is below a thousandth of the range
		peak  Peak
	)
	for _, c := range p.Containers {
		total = total.plus(c.Demand)
		for _, amounts := range [...]Amounts{total.Memory, total.Devices} {
			if at := slices.IndexFunc(amounts, func(a Amount) bool { return a.Quantity < 0 }); at >= 0 {
				return fmt.Errorf("the sum of %s overflows 64 bits", amounts[at].Resource)
			}
		}
		if p.PodLevel != nil {
			peak.Add(c.Kind, c.Demand)
		}
	}
	if p.PodLevel == nil {
		return nil
	}
	whole := &p.PodLevel.Demand
	if whole.CPUs > 0 && peak.Demand().CPUs > whole.CPUs {
		return errors.New("the containers ask for more cpu than spec.resources")
	}
	for _, amount := range peak.Demand().Memory {
		if limit := whole.Memory.Of(amount.Resource); limit == 0 {
			// The API server fills in huge pages in the same way.
			whole.Memory = whole.Memory.Plus(Amounts{amount})
		} else if amount.Quantity > limit {
			return fmt.Errorf("the containers ask for more %s than spec.resources", amount.Resource)
		}
	}
	return nil
}

// readClaims notes a container's claims. An extended resource that a claim backs is no device plugin's.
func (c *Container) readClaims(manifest *v1.Pod, spec *v1.Container, claims []podspec.Claim) {
	for _, use := range spec.Resources.Claims {
		if at := slices.IndexFunc(claims, func(claim podspec.Claim) bool { return claim.Name == use.Name }); at >= 0 {
			c.Claims = append(c.Claims, ClaimRef{Name: use.Name, Claim: claims[at].Claim, Request: use.Request})
		}
	}
	extended := manifest.Status.ExtendedResourceClaimStatus
	if extended == nil {
		return
	}
	for _, mapping := range extended.RequestMappings {
		if mapping.ContainerName == c.Name {
			c.Claims = append(c.Claims, ClaimRef{Name: extended.ResourceClaimName, Claim: extended.ResourceClaimName, Request: mapping.RequestName})
			c.Demand.Devices = slices.DeleteFunc(c.Demand.Devices, func(a Amount) bool { return string(a.Resource) == mapping.ResourceName })
		}
	}
}

// Uses reports whether the container gets the devices of a request, or of its subrequest, in the claim that the pod
// calls by that name.
func (c *Container) Uses(claim, request string) bool {
	request, _, _ = strings.Cut(request, "/")
	return slices.ContainsFunc(c.Claims, func(use ClaimRef) bool {
		return use.Name == claim && (use.Request == "" || use.Request == request)
	})
}
