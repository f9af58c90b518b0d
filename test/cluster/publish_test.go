package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	topologyclient "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/generated/clientset/versioned/typed/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/publish"
	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

// describe has all of an object but the view.
func describe(object *v1alpha2.NodeResourceTopology) string {
	var lines []string
	for _, attribute := range object.Attributes {
		if attribute.Name != nrt.View {
			lines = append(lines, attribute.Name+"="+attribute.Value)
		}
	}
	for _, zone := range object.Zones {
		line := fmt.Sprint(zone.Type, " ", zone.Name, " ", zone.Costs)
		for _, r := range zone.Resources {
			line += fmt.Sprintf(" %s=%v/%v/%v", r.Name, &r.Available, &r.Allocatable, &r.Capacity)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, "\n")
}

func (c *cluster) awaitObject(name string, parts ...string) (object *v1alpha2.NodeResourceTopology) {
	c.t.Helper()
	eventually(c.t, func() (err error) {
		if object, err = c.objects.Get(c.t.Context(), name, metav1.GetOptions{}); err != nil {
			return err
		}
		for _, part := range parts {
			if !strings.Contains(describe(object), part) {
				return fmt.Errorf("%s\nlacks %s", describe(object), part)
			}
		}
		return nil
	})
	return object
}

func fingerprintOf(t *testing.T, names ...string) string {
	t.Helper()
	fingerprint := podfingerprint.NewFingerprint(0)
	for _, name := range names {
		expect.NoError(t, fingerprint.Add(metav1.NamespaceDefault, name))
	}
	return "nodeTopologyPodsFingerprint=" + fingerprint.Sign()
}

func (c *cluster) run(node string, pod *v1.Pod) {
	c.t.Helper()
	pod.Spec.NodeName = node
	c.create(pod)
	c.awaitRunning(pod.Name)
}

func TestTheObjectIsAStandardOne(t *testing.T) {
	c := startCluster(t)
	shape := testnode.Small
	shape.HugePagesPerNode = []topology.HugePages{{Size: 1 << 30, Count: 4}}
	config := nodeConfig{Config: testnode.Config(t, shape), gpus: 4}
	n := c.addNode("pinning", config)
	c.run("pinning", newPod("pinned", twoCPUs+" hugepages-1Gi=1Gi "+gpu+"=1"))
	c.run("pinning", newPod("shared", "burstable cpu=1"))
	object := c.awaitObject("pinning",
		"topologyManagerPolicy=single-numa-node\ntopologyManagerScope=container",
		fingerprintOf(t, "pinned")+"\nnodeTopologyPodsFingerprintMethod=with-exclusive-resources",
		"Node node-0 [{node-0 10} {node-1 21}] cpu=4/6/8 ",
		"memory=26Gi/27Gi/32Gi", "hugepages-1Gi=3Gi/4Gi/4Gi", gpu+"=1/2/2\n",
		"Node node-1 [{node-0 21} {node-1 10}] cpu=8/8/8 ")
	expect.NoError(t, want("its owner", object.OwnerReferences[0].UID, n.object.UID))

	c.run("pinning", newPod("licensed", "burstable cpu=1 example.com/licence=1"))
	c.awaitObject("pinning", fingerprintOf(t, "pinned", "shared", "licensed"), "FingerprintMethod=all")

	plain := testnode.Config(t, shape)
	c.addNode("plain", nodeConfig{Config: berth.Config{Machine: plain.Machine, StateDir: plain.StateDir, FS: plain.FS}})
	c.awaitObject("plain", "topologyManagerPolicy=none", "cpu=8/8/8 memory=32Gi/32Gi/32Gi hugepages-1Gi=4Gi/4Gi/4Gi")
}

// calls has a publisher's calls so far, and can have them hang or fail.
type calls struct {
	mu     sync.Mutex
	times  []time.Time
	writes int
	fault  func(context.Context) error
}

func (c *calls) before(r *http.Request) error {
	c.mu.Lock()
	c.times = append(c.times, time.Now())
	if r.Method != http.MethodGet {
		c.writes++
	}
	fault := c.fault
	c.mu.Unlock()
	if fault != nil {
		return fault(r.Context())
	}
	return nil
}

// reset forgets the calls so far.
func (c *calls) reset(fault func(context.Context) error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.times, c.writes, c.fault = nil, 0, fault
}

func (c *calls) await(t *testing.T, count int) (times []time.Time, writes int) {
	t.Helper()
	eventually(t, func() error {
		c.mu.Lock()
		defer c.mu.Unlock()
		times, writes = c.times, c.writes
		return want("calls", min(len(times), count), count)
	})
	return times, writes
}

func TestThePublisherWritesNoMoreThanItMust(t *testing.T) {
	const interval = 100 * time.Millisecond
	c := startCluster(t)
	var calls calls
	config := smallNode(t)
	config.publishing = publish.Config{Interval: interval, Recheck: 2 * interval}
	config.beforeCall = calls.before
	n := c.addNode("node", config)
	c.awaitPublished()
	admit := func(name string) {
		_, err := n.Admit(t.Context(), testpod.New(name, twoCPUs))
		expect.NoError(t, err)
	}

	t.Run("nothing for what a scheduler need not know", func(t *testing.T) {
		calls.reset(nil)
		c.run("node", newPod("shared", "burstable cpu=1"))
		_, writes := calls.await(t, 10)
		expect.NoError(t, want("writes", writes, 0))
	})
	t.Run("once for each interval of a burst", func(t *testing.T) {
		calls.reset(nil)
		began := time.Now()
		for i := range 500 {
			admit(fmt.Sprint("brief-", i))
			time.Sleep(time.Millisecond)
			expect.NoError(t, n.Release(t.Context(), testpod.New(fmt.Sprint("brief-", i)).UID))
		}
		admit("last")
		c.awaitObject("node", "cpu=4/6/8")
		if _, writes := calls.await(t, 1); writes > 1+int(time.Since(began)/interval) {
			t.Errorf("%d writes in %v", writes, time.Since(began))
		}
	})
	t.Run("ever more seldom while that fails", func(t *testing.T) {
		calls.reset(func(context.Context) error { return errors.New("as the test wants") })
		times, _ := calls.await(t, 5)
		if gap := times[4].Sub(times[3]); gap < 8*interval || n.publisher.Healthy() == nil {
			t.Errorf("the fourth pause is %v, and it reports %v", gap, n.publisher.Healthy())
		}
	})
	t.Run("and no admission waits for it", func(t *testing.T) {
		answer := make(chan struct{})
		calls.reset(func(context.Context) error { <-answer; return nil })
		calls.await(t, 1)
		admit("meanwhile")
		close(answer)
		c.awaitObject("node", "cpu=2/6/8")
	})
	t.Run("but again after a deletion", func(t *testing.T) {
		expect.NoError(t, c.objects.Delete(t.Context(), "node", metav1.DeleteOptions{}))
		c.awaitObject("node", "cpu=2/6/8")
	})
}

func TestAnEarlierWritersObjectIsTakenOver(t *testing.T) {
	c := startCluster(t)
	left := &v1alpha2.NodeResourceTopology{ObjectMeta: metav1.ObjectMeta{Name: "node"}, Zones: v1alpha2.ZoneList{}}
	_, err := c.objects.Create(t.Context(), left, metav1.CreateOptions{})
	expect.NoError(t, err)
	n := c.addNode("node", smallNode(t))
	c.awaitPublished()
	expect.NoError(t, want("its owner", c.awaitObject("node").OwnerReferences[0].UID, n.object.UID))
}

func TestANodeMayWriteOnlyItsOwnObject(t *testing.T) {
	c := startCluster(t)
	own := c.addNode("own", smallNode(t))
	c.addNode("other", smallNode(t))
	dryRun := []string{metav1.DryRunAll}
	isForbidden := func(err error) error { return want(fmt.Sprint(err), apierrors.IsForbidden(err), true) }
	for _, account := range []string{"berth-agent", "berth-observer", "berth-publisher"} {
		objectsFor := func(node *v1.Node) topologyclient.NodeResourceTopologyInterface {
			client, err := topologyclient.NewForConfig(c.as(account, node))
			expect.NoError(t, err)
			return client.NodeResourceTopologies()
		}
		objects := objectsFor(own.object)
		eventually(t, func() error { // a policy comes into force a moment after its creation
			_, err := objects.Update(t.Context(), c.awaitObject("other"), metav1.UpdateOptions{DryRun: dryRun})
			return isForbidden(err)
		})
		_, err := objects.Update(t.Context(), c.awaitObject("own"), metav1.UpdateOptions{DryRun: dryRun})
		expect.NoError(t, err)
		third := &v1alpha2.NodeResourceTopology{Zones: v1alpha2.ZoneList{}}
		third.Name = "third"
		_, err = objects.Create(t.Context(), third, metav1.CreateOptions{})
		expect.NoError(t, isForbidden(err))
		expect.NoError(t, isForbidden(objects.Delete(t.Context(), "other", metav1.DeleteOptions{})))
		_, err = objectsFor(nil).Update(t.Context(), c.awaitObject("own"), metav1.UpdateOptions{})
		expect.NoError(t, isForbidden(err))
	}
}
