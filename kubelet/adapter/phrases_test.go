package adapter

import (
	"regexp"
	"testing"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/kubernetes/pkg/features"
	"k8s.io/kubernetes/pkg/kubelet/lifecycle"

	"github.com/berth/berth/internal/testing/testpod"
)

func TestARefusalStartsWithTheKubeletsPhrase(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate, features.PodLevelResourceManagers, true)
	noPool := []string{"pod cpu=2 memory=2Gi", "cpu=2 memory=1Gi", ""}
	for _, test := range []struct {
		policy     string
		containers []string
		want       string
	}{
		{"none", []string{"cpu=8 memory=1Gi"},
			`^Allocate failed due to not enough cpus available to satisfy request: requested=8, available=7, which is unexpected: .*too few CPUs`},
		{"none", []string{"cpu=1 memory=1Ti"}, `^Allocate failed due to \[memorymanager\] .*: .*too little memory`},
		{"none", []string{gpu + "=3"},
			`^Allocate failed due to requested number of devices unavailable for example.com/gpu. Requested: 3, Available: 2, .*too few devices`},
		{"restricted", []string{"cpu=5 memory=1Gi"}, `^Resources cannot be allocated with Topology locality: .*cannot be aligned`},
		{"best-effort", noPool, `^pod rejected, sum of exclusive container cpu requests equals pod budget, .*take all the pod's CPUs`},
		{"best-effort", []string{"pod cpu=2 memory=2Gi", "cpu=1 memory=2Gi", ""}, `^pod rejected, sum of exclusive container memory requests`},
		{"restricted", noPool, `^Pod Scope pod with pod-level resources failed admission under pod-scope topology manager: `},
	} {
		t.Run(test.want, func(t *testing.T) {
			r := newRig(t, func(r *rig) {
				r.nodeConfig.TopologyManagerPolicy, r.nodeConfig.TopologyManagerScope = test.policy, "pod"
			})
			r.plugIn()
			got := r.ask(lifecycle.AddOperation, testpod.New("a", test.containers...)).Message
			if !regexp.MustCompile(test.want).MatchString(got) {
				t.Errorf("got %q", got)
			}
		})
	}
}
