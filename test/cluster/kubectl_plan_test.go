package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testslice"
	"github.com/berth/berth/topology"
)

const (
	plannedNodes     = 8
	plannedWorkloads = 100
)

// The real scheduler breaks ties at random, and gets the pods of several Deployments in any order. So it can end with
// a pod Pending that a plan has placed. The test then requires that the plugin finds no room for that pod either.
func TestWhatAPlanFitsTheSchedulerRuns(t *testing.T) {
	t.Parallel()
	count := plannedWorkloads
	if testing.Short() {
		count /= 5
	}
	random := rand.New(rand.NewPCG(*seed, 0))
	c := startPlannedCluster(t)
	k := c.kubectlForReading()
	outcomes := map[string]int{}
	var kept []appsv1.Deployment
	for i := range count {
		workload := randomWorkload(random, i)
		text, err := json.Marshal(workload)
		expect.NoError(t, err)
		out, _, status := k.try("berth", "plan", "-f", write(t, "workload.json", string(text)))
		if status == 2 {
			t.Fatalf("the plan exits %d:\n%s", status, out)
		}
		pending := c.deploy(k, workload)
		outcome := fmt.Sprintf("the plan exits %d; all pods run: %t", status, pending == nil)
		outcomes[outcome]++
		if status == 0 && pending != nil || status == 1 && pending == nil {
			t.Logf("workload %d: %s. Pending: %v\n%s\n%s", i, outcome, pending, out, text)
			if len(workload) == 1 && workload[0].Spec.Template.Spec.TopologySpreadConstraints == nil && status == 0 {
				t.Error("no tie can explain that, since the pods are alike")
			}
		}
		// Some workloads stay for a while, so that the next plans have neighbours.
		if random.IntN(2) == 0 && pending == nil {
			kept, workload = workload, kept
		}
		c.undeploy(workload)
	}
	c.expectNoRefusal()
	t.Log(outcomes)
	if outcomes["the plan exits 0; all pods run: true"] < count/5 || outcomes["the plan exits 1; all pods run: false"] < count/10 {
		t.Error("too few workloads have fitted, or too few have not, so the test shows little")
	}
}

// startPlannedCluster has nodes in two zones. Half have GPUs from a plugin, and half from DRA. Two have a taint.
func startPlannedCluster(t *testing.T) *cluster {
	t.Helper()
	c := startCluster(t)
	c.longestDelay = 20 * time.Millisecond
	c.startClaimControllers("deployment-controller", "replicaset-controller")
	c.forbidDoubleAllocation()
	c.addDeviceClasses()
	c.addTemplate("gpu", testslice.Asking(testslice.GPUDriver, 1))
	c.addTemplate("gpus", testslice.Asking(testslice.GPUDriver, 3))
	for i := range plannedNodes {
		config := nodeConfig{Config: followingHints(t, twoByEight)}
		config.publishing.Interval = 50 * time.Millisecond
		config.Alignment.Policy = []topology.Policy{topology.PolicySingleNUMANode, topology.PolicyRestricted}[i/4]
		config.Classes = strictByDefault(config.Alignment.Policy)
		config.CPU.Options.FullPCPUsOnly = i == 2
		config.Machine.PCI = gpuBoard.PCI()
		config.labels = map[string]string{v1.LabelTopologyZone: fmt.Sprint("zone-", i/2%2)}
		config.gpus = 4 * (i % 2)
		if i >= plannedNodes-2 {
			config.taints = []v1.Taint{{Key: "dedicated", Effect: v1.TaintEffectNoSchedule}}
		}
		name := fmt.Sprint("node-", i)
		if n := c.addNode(name, config); config.gpus == 0 {
			n.publishSlices(gpuBoard.GPUs(name))
		}
	}
	c.awaitPublished()
	c.startScheduler(schedulerConfig{})
	return c
}

func randomWorkload(random *rand.Rand, number int) (workload []appsv1.Deployment) {
	for i := range 1 + random.IntN(3) {
		name := fmt.Sprintf("w%d-%d", number, i)
		labels := map[string]string{"app": name}
		d := appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{Name: name}}
		d.APIVersion, d.Kind = "apps/v1", "Deployment"
		d.Spec.Replicas = new(1 + random.Int32N(6))
		d.Spec.Selector = &metav1.LabelSelector{MatchLabels: labels}
		d.Spec.Template = v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: randomPod(random).Spec}
		var earlier *metav1.LabelSelector
		if i > 0 {
			earlier = workload[i-1].Spec.Selector
		}
		constrain(random, &d.Spec.Template.Spec, d.Spec.Selector, earlier)
		workload = append(workload, d)
	}
	return workload
}

func randomPod(random *rand.Rand) *v1.Pod {
	container := fmt.Sprintf("cpu=%d memory=%dGi", 1+random.IntN(14), 1+random.IntN(24))
	switch random.IntN(7) {
	case 0:
		return newPod("", "burstable "+container)
	case 1:
		return newPod("", "sidecar cpu=1 memory=1Gi", container)
	case 2:
		return newPod("", fmt.Sprintf("%s %s=%d", container, gpu, 1+random.IntN(2)))
	case 3:
		return usingTemplates(newPod("", container), "gpu")
	case 4:
		return usingTemplates(newPod("", container), "gpus")
	default:
		return newPod("", container)
	}
}

// constrain takes the selector of the pod's own Deployment, and that of another, which may be nil.
func constrain(random *rand.Rand, spec *v1.PodSpec, own, other *metav1.LabelSelector) {
	if random.IntN(3) == 0 {
		spec.Tolerations = []v1.Toleration{{Key: "dedicated", Operator: v1.TolerationOpExists}}
	}
	terms := func(selector *metav1.LabelSelector, key string) []v1.PodAffinityTerm {
		return []v1.PodAffinityTerm{{LabelSelector: selector, TopologyKey: key}}
	}
	switch random.IntN(7) {
	case 0:
		spec.NodeSelector = map[string]string{v1.LabelTopologyZone: fmt.Sprint("zone-", random.IntN(2))}
	case 1:
		apart := &v1.PodAntiAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms(own, v1.LabelHostname)}
		spec.Affinity = &v1.Affinity{PodAntiAffinity: apart}
	case 2:
		if other != nil {
			beside := &v1.PodAffinity{RequiredDuringSchedulingIgnoredDuringExecution: terms(other, v1.LabelTopologyZone)}
			spec.Affinity = &v1.Affinity{PodAffinity: beside}
		}
	case 3:
		spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{
			{MaxSkew: 1, TopologyKey: v1.LabelTopologyZone, WhenUnsatisfiable: v1.DoNotSchedule, LabelSelector: own},
		}
	case 4:
		spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: 80 + random.Int32N(2)}}
	}
}

// deploy returns the pods that are left Pending, once the scheduler and the plugin both find no node for them.
func (c *cluster) deploy(k kubectl, workload []appsv1.Deployment) (pending []string) {
	t := c.t
	t.Helper()
	replicas := map[string]int{}
	for _, d := range workload {
		_, err := c.client.AppsV1().Deployments(metav1.NamespaceDefault).Create(t.Context(), &d, metav1.CreateOptions{})
		expect.NoError(t, err)
		replicas[d.Name] = int(*d.Spec.Replicas)
	}
	eventually(t, func() (err error) {
		c.expectNoRefusal()
		if pending, err = c.unschedulable(replicas); err != nil || pending == nil {
			return err
		}
		c.awaitViews()
		for _, name := range pending {
			var explained struct{ Pending *struct{ Fitting []string } }
			out, stdout, _ := k.try("berth", "explain", "-o", "json", name)
			expect.NoError(t, json.Unmarshal(stdout, &explained))
			if explained.Pending == nil || explained.Pending.Fitting != nil {
				return errors.New(out)
			}
		}
		return nil
	})
	return pending
}

// unschedulable returns one such pod of each Deployment, or an error while any pod is neither that nor running.
func (c *cluster) unschedulable(replicas map[string]int) (names []string, _ error) {
	isUnschedulable := func(c v1.PodCondition) bool { return c.Reason == v1.PodReasonUnschedulable }
	for app, count := range replicas {
		pods, err := c.pods.List(c.t.Context(), metav1.ListOptions{LabelSelector: "app=" + app})
		if err != nil || len(pods.Items) < count {
			return nil, errors.Join(err, fmt.Errorf("%s lacks pods", app))
		}
		waiting := slices.DeleteFunc(pods.Items, func(pod v1.Pod) bool { return pod.Status.Phase == v1.PodRunning })
		for _, pod := range waiting {
			if !slices.ContainsFunc(pod.Status.Conditions, isUnschedulable) {
				return nil, fmt.Errorf("%s is on its way", pod.Name)
			}
		}
		if len(waiting) > 0 {
			names = append(names, waiting[0].Name)
		}
	}
	return names, nil
}

// undeploy returns once the pods and their claims are gone, from the views too.
func (c *cluster) undeploy(workload []appsv1.Deployment) {
	t := c.t
	t.Helper()
	for _, d := range workload {
		expect.NoError(t, c.client.AppsV1().Deployments(metav1.NamespaceDefault).Delete(t.Context(), d.Name, metav1.DeleteOptions{}))
	}
	eventually(t, func() error {
		pods, podsErr := c.pods.List(t.Context(), metav1.ListOptions{})
		claims, claimsErr := c.client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).List(t.Context(), metav1.ListOptions{})
		if err := errors.Join(podsErr, claimsErr); err != nil {
			return err
		}
		usedClaims := 0
		for _, pod := range pods.Items {
			if slices.ContainsFunc(workload, func(d appsv1.Deployment) bool { return d.Name == pod.Labels["app"] }) {
				return fmt.Errorf("%s is still there", pod.Name)
			}
			usedClaims += len(pod.Spec.ResourceClaims)
		}
		return want("claims", len(claims.Items), usedClaims)
	})
	c.awaitViews()
}
