package cluster

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"testing"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/planner"
)

const twoCPUs = "cpu=2 memory=1Gi"

func (s *scheduler) hasViews(ctx context.Context, state string, count float64) error {
	got, err := s.metric(ctx, fmt.Sprintf("berth_scheduler_views{state=%q}", state))
	return errors.Join(err, want(state+" views", got, count))
}

func smallNode(t testing.TB) nodeConfig {
	return nodeConfig{Config: followingHints(t, testnode.Small)}
}

func onlyFor(node string, pod *v1.Pod) *v1.Pod {
	pod.Spec.NodeSelector = map[string]string{v1.LabelHostname: node}
	return pod
}

// The pod that makes the room is unknown to the API server, so only the view's change can wake the other.
func TestAPodWaitsWithBerthsReasonUntilTheViewHasRoom(t *testing.T) {
	c := startCluster(t)
	n := c.addNode("node", smallNode(t))
	static := newPod("static", "cpu=8 memory=1Gi")
	static.UID = "static"
	_, err := n.Admit(t.Context(), static)
	expect.NoError(t, err)
	c.awaitObject("node", "cpu=0/8/8")
	c.startScheduler(schedulerConfig{})

	c.create(newPod("huge", "cpu=9 memory=1Gi"))
	c.awaitUnschedulable("huge", "cpu=9 for container c0, even if empty")
	c.create(newPod("large", "cpu=7 memory=1Gi"))
	c.awaitUnschedulable("large", "1 node(s) refused by Berth: TopologyAffinityError: no aligned NUMA nodes have cpu=7")
	expect.NoError(t, n.Release(t.Context(), static.UID))
	pod := c.awaitRunning("large")
	hint := fmt.Sprintf(`{"uid":%q,"places":[{"container":"c0","nodes":"1","cpus":"4-7,12-14","mems":"1"}]}`, pod.UID)
	expect.NoError(t, want("its hint", pod.Annotations[planner.HintAnnotation], hint))
}

func TestAPodGoesWhereItsClassIs(t *testing.T) {
	c := startCluster(t)
	config := smallNode(t)
	config.Classes = classes
	c.addNode("with-classes", config)
	c.addNode("without", smallNode(t))
	c.awaitPublished()
	c.startScheduler(schedulerConfig{})
	inClass := func(name string, pod *v1.Pod) *v1.Pod {
		pod.Annotations = map[string]string{class.Annotation: name}
		return pod
	}

	c.create(inClass("dpdk", newPod("dpdk", twoCPUs)))
	expect.NoError(t, want("its node", c.awaitRunning("dpdk").Spec.NodeName, "with-classes"))
	c.create(inClass("nonsuch", onlyFor("with-classes", newPod("wide", "cpu=10 memory=1Gi"))))
	c.awaitUnschedulable("wide", `InvalidClass: there is no class "nonsuch"`)
	patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "trainer"}}}`, class.Annotation)
	_, err := c.pods.Patch(t.Context(), "wide", types.MergePatchType, patch, metav1.PatchOptions{})
	expect.NoError(t, err)
	c.awaitRunning("wide")
}

func (c *cluster) writeView(name string, owner types.UID, view []byte) {
	c.t.Helper()
	object := &v1alpha2.NodeResourceTopology{
		ObjectMeta: metav1.ObjectMeta{
			Name:            name,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: name, UID: owner}},
		},
		Zones:      v1alpha2.ZoneList{},
		Attributes: v1alpha2.AttributeList{{Name: nrt.View, Value: base64.StdEncoding.EncodeToString(view)}},
	}
	_, err := c.objects.Create(c.t.Context(), object, metav1.CreateOptions{})
	expect.NoError(c.t, err)
}

func TestABadViewHoldsBackOnlyThePodsThatNeedAPlace(t *testing.T) {
	t.Parallel() // it mostly waits
	c := startClusterWithoutCRD(t)
	states := []string{"missing", "damaged", "too-new", "orphaned"}
	for _, name := range states {
		config := smallNode(t)
		config.unpublished = true
		c.addNode(name, config)
	}
	s := c.startScheduler(schedulerConfig{})
	// The nodes are new, so this waits until their time to publish is over.
	c.create(newPod("before-the-crd", twoCPUs))
	c.awaitUnschedulable("before-the-crd", "the view is missing")
	c.awaitRunning("before-the-crd")
	expect.NoError(t, s.hasViews(t.Context(), "missing", 4))

	c.installCRD()
	view, err := c.nodes["missing"].View().Encode()
	expect.NoError(t, err)
	c.writeView("damaged", c.nodes["damaged"].object.UID, view[:len(view)-1])
	c.writeView("too-new", c.nodes["too-new"].object.UID, []byte("BRTHVIEW\x00\x63"))
	c.writeView("orphaned", "an-earlier-node", view)
	c.writeView("gone", "gone", view)
	c.addNode("usable", smallNode(t))
	eventually(t, func() error {
		return errors.Join(
			s.hasViews(t.Context(), "usable", 1), s.hasViews(t.Context(), "missing", 1),
			s.hasViews(t.Context(), "damaged", 1), s.hasViews(t.Context(), "too-new", 1),
			s.hasViews(t.Context(), "orphaned", 2))
	})
	c.create(newPod("anywhere", twoCPUs))
	expect.NoError(t, want("its node", c.awaitRunning("anywhere").Spec.NodeName, "usable"))
	c.create(onlyFor("missing", newPod("without-berth", twoCPUs)))
	c.awaitRunning("without-berth")
	for _, name := range states[1:] {
		c.create(onlyFor(name, newPod(name, twoCPUs)))
		c.awaitUnschedulable(name, "the view is "+name)
		c.create(onlyFor(name, newPod("shared-"+name, "burstable cpu=1")))
		c.awaitRunning("shared-" + name)
	}

	s.kill()
	c.startScheduler(schedulerConfig{profile: needingViews})
	c.create(onlyFor("missing", newPod("pinned-missing", twoCPUs)))
	c.awaitUnschedulable("pinned-missing", "the view is missing")
	view, err = c.nodes["missing"].View().Encode()
	expect.NoError(t, err)
	c.writeView("missing", c.nodes["missing"].object.UID, view)
	c.awaitRunning("pinned-missing")
}
