package scheduler

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

var histories = flag.Int("histories", 100, "how many random histories to try for each kind of node")

// A host with the agent has the kubelet choose its devices.
type host struct{ followHints, isAgent bool }

func TestANodeAdmitsEveryBoundPodInAnyOrderAndAfterAnyReleases(t *testing.T) {
	for _, host := range []host{{followHints: true}, {}, {followHints: true, isAgent: true}, {isAgent: true}} {
		t.Run(fmt.Sprintf("%+v", host), func(t *testing.T) {
			admitted := 0
			for seed := range uint64(*histories) {
				admitted += playHistory(t, seed, host)
			}
			if admitted < 5**histories {
				t.Errorf("only %d pods were admitted, so the test shows little", admitted)
			}
		})
	}
}

// playHistory binds, admits, releases and publishes in random order. It returns the number of admissions.
func playHistory(t *testing.T, seed uint64, h host) (admitted int) {
	random := rand.New(rand.NewPCG(seed, 0))
	r := newRig(t, func(c *berth.Config) {
		c.FollowHints = h.followHints
		drawPolicies(random, c)
	})
	config := r.view.Config()
	if h.isAgent {
		config.KubeletDevices.Policy = topology.PolicySingleNUMANode
	}
	r.reset(config, 0, 0, 1, 1)
	var bound, running []*v1.Pod
	takeAny := func(pods *[]*v1.Pod) *v1.Pod {
		at := random.IntN(len(*pods))
		pod := (*pods)[at]
		*pods = slices.Delete(*pods, at, at+1)
		return pod
	}
	for step := range 80 {
		switch action := random.IntN(10); {
		case action < 5:
			if pod := drawPod(random, fmt.Sprint("pod-", step)); r.filter(pod) == "" {
				bound = append(bound, withHint(pod, r.reserve(pod)))
			}
		case action < 7 && len(bound) > 0:
			pod := takeAny(&bound)
			view, err := r.view.With(t.Context(), pod)
			if err != nil {
				t.Errorf("seed %d: %v", seed, err)
				return admitted
			}
			r.view = view
			running = append(running, pod)
			admitted++
		case action == 7 && len(running) > 0:
			pod := takeAny(&running)
			if h.isAgent && hasGPU(pod) && pod.DeletionTimestamp == nil {
				running = append(running, r.warnOfEnd(pod, slices.ContainsFunc(bound, hasGPU)))
				continue
			}
			r.view = r.view.Without(pod.UID)
			r.remove(pod)
		case action > 7:
			r.publish()
		}
	}
	return admitted
}

func hasGPU(pod *v1.Pod) bool { return mayAskForDevices(pod.Spec.Containers[0]) }

// warnOfEnd begins a pod's deletion, unless a pod with a GPU is on its way. No scheduler can foresee the kubelet's
// choice if a device becomes free without warning between a bind and its admission.
func (r *rig) warnOfEnd(pod *v1.Pod, isGPUPodOnItsWay bool) *v1.Pod {
	if isGPUPodOnItsWay {
		return pod
	}
	r.remove(pod)
	pod = pod.DeepCopy()
	pod.DeletionTimestamp = &metav1.Time{}
	return r.bind(pod)
}

func drawPolicies(random *rand.Rand, c *berth.Config) {
	c.Alignment.Policy = []topology.Policy{
		topology.PolicySingleNUMANode, topology.PolicyRestricted, topology.PolicyBestEffort, topology.PolicyNone,
	}[random.IntN(4)]
	c.Alignment.Scope = []topology.Scope{topology.ScopeContainer, topology.ScopePod}[random.IntN(2)]
	c.CPU.Options.FullPCPUsOnly = random.IntN(5) == 0
	c.Classes.Classes = []class.Class{
		{Name: "dpdk", TopologyPolicy: topology.PolicySingleNUMANode, CPUOptions: &class.CPUOptions{FullPCPUsOnly: true}},
		{Name: "trainer", TopologyPolicy: class.FewestNUMANodes, Memory: class.Split},
	}
}

func drawPod(random *rand.Rand, name string) *v1.Pod {
	container := func(mostCPUs int) string {
		return fmt.Sprintf("cpu=%d memory=%dGi", 1+random.IntN(mostCPUs), 1+random.IntN(12))
	}
	containers := [][]string{
		{container(2)}, {container(4)}, {container(10)}, {"cpu=1500m memory=12Gi"}, {"cpu=2 memory=40Gi"},
		{container(3), container(3)}, {"init " + container(4), container(4)},
		{container(4) + " example.com/gpu=1"}, {"cpu=1500m memory=1Gi example.com/gpu=1"},
	}[random.IntN(9)]
	pod := testpod.New(name, containers...)
	pod.Status.QOSClass = v1.PodQOSGuaranteed
	pod.Annotations = map[string]string{class.Annotation: []string{"", "", "", "dpdk", "trainer"}[random.IntN(5)]}
	return pod
}
