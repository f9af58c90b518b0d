package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

const (
	burstNodes = 50
	burstPods  = 2000
)

var seed = flag.Uint64("seed", 1, "the seed of the nodes and the pods; the delays are always random")

var policies = []topology.Policy{
	topology.PolicySingleNUMANode, topology.PolicyRestricted, topology.PolicyBestEffort, topology.PolicyNone,
}

var classes = class.Config{Classes: []class.Class{
	{Name: "dpdk", TopologyPolicy: topology.PolicySingleNUMANode, CPUOptions: &class.CPUOptions{FullPCPUsOnly: true}},
	{Name: "trainer", TopologyPolicy: class.FewestNUMANodes, Memory: class.Split},
	{Name: "plain", Memory: class.Unpinned, CPUs: class.Shared},
}}

func TestNoPodIsBoundAndThenRefused(t *testing.T) {
	t.Parallel()
	compare := func(t *testing.T, policies []topology.Policy, classes class.Config) {
		t.Helper()
		for name, hints := range map[string]bool{"Berth with hints": true, "Berth without hints": false} {
			t.Run(name, func(t *testing.T) {
				expect.NoError(t, errors.Join(runBurst(t, burst{withBerth, hints, policies, classes})...))
			})
		}
		if policies[0] != topology.PolicySingleNUMANode && policies[0] != topology.PolicyRestricted {
			return // the others seldom refuse
		}
		t.Run("the default scheduler", func(t *testing.T) {
			if len(runBurst(t, burst{withoutBerth, false, policies, classes})) == 0 {
				t.Error("no pod is refused, so the test shows nothing")
			}
		})
	}
	t.Run("all policies, and classes", func(t *testing.T) { compare(t, policies, classes) })
	if testing.Short() {
		return
	}
	for i, policy := range policies {
		t.Run(string(policy), func(t *testing.T) { compare(t, policies[i:i+1], class.Config{}) })
	}
}

// A burst is a scheduler's profile, and the configuration of the nodes.
type burst struct {
	profile     string
	followHints bool
	policies    []topology.Policy
	classes     class.Config
}

// runBurst returns the refusals, once every pod has come and gone. The cluster holds about a fifth of them.
func runBurst(t *testing.T, b burst) (refusals []error) {
	t.Helper()
	random := rand.New(rand.NewPCG(*seed, 0))
	c := startCluster(t)
	c.longestDelay = 500 * time.Millisecond
	c.started = c.endSoon
	for i := range burstNodes {
		config := burstNode(t, i, random)
		config.Alignment.Policy = b.policies[i%len(b.policies)]
		config.Classes = b.classes
		config.FollowHints = b.followHints
		c.addNode(fmt.Sprint("node-", i), config)
	}
	c.awaitPublished()

	mayBeWide := len(b.policies) > 1 || b.policies[0] != topology.PolicySingleNUMANode
	return c.playBurst(b.profile, burstPods, func(i int) *v1.Pod { return burstPod(i, random, b.classes, mayBeWide) })
}

// playBurst creates the pods at once. Some binds fail, and the scheduler is killed once.
func (c *cluster) playBurst(profile string, pods int, newPod func(int) *v1.Pod) (refusals []error) {
	t := c.t
	t.Helper()
	t.Cleanup(c.logWhatIsLeft)
	var failedBinds atomic.Int64
	config := schedulerConfig{profile: profile, bind: func(w http.ResponseWriter, r *http.Request, api http.Handler) {
		switch rand.IntN(40) {
		case 0:
			api.ServeHTTP(httptest.NewRecorder(), r) // the reply is lost
		case 1, 2:
		default:
			sleep(r.Context(), rand.N(50*time.Millisecond))
			api.ServeHTTP(w, r)
			return
		}
		failedBinds.Add(1)
		http.Error(w, "as the test wants", http.StatusBadGateway)
	}}
	first := c.startScheduler(config)
	c.background.Go(func() {
		for i := 0; i < pods && t.Context().Err() == nil; i++ {
			_, err := c.pods.Create(t.Context(), newPod(i), metav1.CreateOptions{})
			c.check(err)
		}
	})
	c.awaitBound(pods / 3)
	first.kill()
	time.Sleep(time.Second) // a successor waits for the lease, and so for the last binds
	c.startScheduler(config)
	for bound := pods / 2; bound <= pods; bound += pods / 10 {
		c.awaitBound(bound)
	}

	var admitted int
	eventually(t, func() error {
		c.count(func(t *tally) { admitted, refusals = t.admitted, t.refusals })
		return want("pods admitted or refused", admitted+len(refusals), pods)
	})
	t.Logf("%d pods admitted, %d refused; %d binds failed", admitted, len(refusals), failedBinds.Load())
	return refusals
}

// logWhatIsLeft shows, after a failure, some of the pods that are still Pending, and some of the claims.
func (c *cluster) logWhatIsLeft() {
	if !c.t.Failed() {
		return
	}
	ctx := context.WithoutCancel(c.t.Context())
	const most = 5
	pods, err := c.pods.List(ctx, metav1.ListOptions{Limit: most, FieldSelector: "status.phase=Pending"})
	expect.NoError(c.t, err)
	for _, pod := range pods.Items {
		c.t.Logf("pod %s on %q: %v", pod.Name, pod.Spec.NodeName, &pod.Status)
	}
	claims, err := c.client.ResourceV1().ResourceClaims(metav1.NamespaceDefault).List(ctx, metav1.ListOptions{Limit: most})
	expect.NoError(c.t, err)
	for _, claim := range claims.Items {
		c.t.Logf("claim %s with the finalizers %v: %v", claim.Name, claim.Finalizers, &claim.Status)
	}
}

func (c *cluster) awaitBound(count int) {
	c.t.Helper()
	eventually(c.t, func() (err error) {
		c.count(func(t *tally) { err = want("pods bound", min(t.bound.Len(), count), count) })
		return err
	})
}

// endSoon has a pod finish, be deleted, or be deleted by force: some before the view shows them.
func (c *cluster) endSoon(n *node, pod *v1.Pod) {
	if !sleep(c.t.Context(), rand.N(8*time.Second)) {
		return
	}
	switch rand.IntN(4) {
	case 0:
		n.release(c.t.Context(), pod)
		c.setPhase(pod, v1.PodSucceeded)
	case 1:
		c.deletePod(pod.Name, 0)
	default:
		c.deletePod(pod.Name, 30)
	}
}

func burstNode(t *testing.T, i int, random *rand.Rand) nodeConfig {
	t.Helper()
	shape := topology.Synthetic{Sockets: 2, CoresPerCache: 8, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}
	if i%5 == 4 {
		shape.NodesPerSocket = 2
		shape.CoresPerCache = 4
	}
	config := nodeConfig{Config: testnode.Config(t, shape), gpus: 4 * random.IntN(2)}
	config.Alignment.Scope = []topology.Scope{topology.ScopeContainer, topology.ScopePod}[random.IntN(2)]
	config.CPU.Options.FullPCPUsOnly = random.IntN(5) == 0
	config.CPU.Options.StrictCPUReservation = random.IntN(5) == 0
	config.beforeCall = publishLate
	return config
}

// publishLate holds up each of a publisher's calls for up to two seconds, and fails some.
func publishLate(r *http.Request) error {
	if sleep(r.Context(), rand.N(2*time.Second)); rand.IntN(20) == 0 {
		return errors.New("as the test wants")
	}
	return nil
}

func burstPod(i int, random *rand.Rand, classes class.Config, mayBeWide bool) *v1.Pod {
	container := func(mostCPUs int) string {
		return fmt.Sprintf("cpu=%d memory=%dGi", 1+random.IntN(mostCPUs), 1+random.IntN(8))
	}
	var containers []string
	className := ""
	switch random.IntN(12) {
	case 0:
		containers = []string{"burstable cpu=500m memory=1Gi"}
	case 1:
		containers = []string{"cpu=1500m memory=12Gi"}
	case 2:
		containers = []string{"init " + container(4), container(4)}
	case 3:
		containers = []string{"sidecar " + container(2), container(4), container(4)}
	case 4:
		containers = []string{container(6) + " " + gpu + "=1"}
	case 5:
		containers = []string{container(12)}
	case 6:
		containers, className = []string{"cpu=4 memory=2Gi"}, "dpdk"
	case 7:
		containers, className = []string{container(4)}, []string{"trainer", "plain"}[random.IntN(2)]
	default:
		containers = []string{container(4)}
	}
	if i%100 == 50 && mayBeWide {
		containers, className = []string{"cpu=18 memory=40Gi"}, "trainer"
	}
	pod := newPod(fmt.Sprint("pod-", i), containers...)
	if classes.Classes != nil && className != "" {
		pod.Annotations = map[string]string{class.Annotation: className}
	}
	return pod
}
