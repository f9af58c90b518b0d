// Package stock has what berth-scheduler and kubectl berth both need in order to run Kubernetes' own scheduler.
package stock

import (
	"context"

	"k8s.io/apimachinery/pkg/util/version"
	apimachineryversion "k8s.io/apimachinery/pkg/version"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/dynamicresources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
)

// OldestServer is the first version that serves resource.k8s.io/v1, and the oldest that can be emulated.
var OldestServer = version.MajorMinor(1, 34)

// VersionOf returns the version as which an API server behaves.
func VersionOf(info *apimachineryversion.Info) (*version.Version, error) {
	if info.EmulationMinor != "" {
		return version.ParseMajorMinor(info.EmulationMajor + "." + info.EmulationMinor)
	}
	return version.ParseMajorMinor(info.Major + "." + info.Minor)
}

// NewDynamicResources must be called after the feature gates are set. Berth gives each dry run a deadline of its own.
func NewDynamicResources(ctx context.Context, handle fwk.Handle) (fwk.Plugin, error) {
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	return dynamicresources.New(ctx, &config.DynamicResourcesArgs{}, handle, features)
}
