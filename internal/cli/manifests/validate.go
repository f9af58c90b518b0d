package manifests

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/internal/podspec"
)

// validate checks a pod's resources as the API server does. Otherwise a plan would ignore a misspelt one.
func (a admission) validate(pod *v1.Pod) error {
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		err := validateResources(c.Resources)
		for _, limits := range a.limitRanges[pod.Namespace] {
			if err == nil && pod.CreationTimestamp.IsZero() {
				err = checkLimitRange(c.Resources, limits)
			}
		}
		if err != nil {
			return fmt.Errorf("container %s: %w", c.Name, err)
		}
	}
	for name, amount := range totals.Requests(pod) {
		if amount < 0 || amount == math.MaxInt64 {
			return fmt.Errorf("its request for %.100s is negative, or overflows 64 bits", name)
		}
	}
	return nil
}

func validateResources(r v1.ResourceRequirements) error {
	for _, name := range slices.Sorted(maps.Keys(r.Requests)) {
		isStandard := name == v1.ResourceCPU || name == v1.ResourceEphemeralStorage || podspec.IsMemory(name)
		if !isStandard && !strings.Contains(string(name), "/") {
			return fmt.Errorf("%.100q is not cpu, memory, ephemeral-storage, huge pages, or a name such as nvidia.com/gpu", name)
		}
		if limit, isLimited := r.Limits[name]; isLimited && limit.Cmp(r.Requests[name]) < 0 {
			return fmt.Errorf("it requests %v of %.100s, and its limit is %v", new(r.Requests[name]), name, &limit)
		}
	}
	return nil
}

func checkLimitRange(r v1.ResourceRequirements, limits *v1.LimitRange) error {
	for _, item := range limits.Spec.Limits {
		if item.Type != v1.LimitTypeContainer {
			continue
		}
		for _, name := range slices.Sorted(maps.Keys(r.Requests)) {
			if most, isSet := item.Max[name]; isSet && most.Cmp(r.Limits[name]) < 0 {
				return fmt.Errorf("the LimitRange %s allows at most %v of %s", limits.Name, &most, name)
			}
			if least, isSet := item.Min[name]; isSet && least.Cmp(r.Requests[name]) > 0 {
				return fmt.Errorf("the LimitRange %s allows no less than %v of %s", limits.Name, &least, name)
			}
		}
	}
	return nil
}
