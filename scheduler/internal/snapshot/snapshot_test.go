package snapshot

import (
	"encoding/base64"
	"testing"
	"time"

	"github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/apis/topology/v1alpha2"
	"github.com/k8stopologyawareschedwg/podfingerprint"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/nrt"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/views"
)

func TestTheStateOfAViewIsJudgedAtOneGlance(t *testing.T) {
	config := testnode.Config(t, testnode.Small)
	view, err := planner.New(config.ForPlanner())
	expect.NoError(t, err)
	encoded, err := view.Encode()
	expect.NoError(t, err)
	text := base64.StdEncoding.EncodeToString(encoded)
	now, longAgo := new(metav1.Now()), new(metav1.NewTime(time.Now().Add(-time.Hour)))
	// Each view is of an empty node.
	for name, c := range map[string]struct {
		text             string
		written, started *metav1.Time
		owner            metav1.OwnerReference
		want             views.State
	}{
		"old, and right":          {text: text, written: longAgo, want: views.Usable},
		"old, and lacks a pod":    {text: text, written: longAgo, started: longAgo, want: views.Stale},
		"old, and the pod is new": {text: text, written: longAgo, started: now, want: views.Usable},
		"just written":            {text: text, written: now, started: longAgo, want: views.Usable},
		"of an earlier node":      {text: text, owner: metav1.OwnerReference{Kind: "Node", UID: "earlier"}, want: views.Orphaned},
		"cut short":               {text: text[:20], want: views.Damaged},
		"of another program":      {want: views.Missing},
	} {
		var pods []v1.Pod
		if c.started != nil {
			pods = []v1.Pod{{Spec: v1.PodSpec{NodeName: "node"}, Status: v1.PodStatus{Phase: v1.PodRunning, StartTime: c.started}}}
		}
		var cluster Cluster
		cluster.arrange([]v1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "node", UID: "now"}}}, pods)
		cluster.decodeViews([]v1alpha2.NodeResourceTopology{{
			ObjectMeta: metav1.ObjectMeta{
				Name:            "node",
				OwnerReferences: []metav1.OwnerReference{c.owner},
				ManagedFields:   []metav1.ManagedFieldsEntry{{Time: c.written}},
			},
			Attributes: v1alpha2.AttributeList{
				{Name: nrt.View, Value: c.text},
				{Name: nrt.Fingerprint, Value: nrt.FingerprintOf(nil, podfingerprint.MethodAll)},
				{Name: nrt.FingerprintMethod, Value: podfingerprint.MethodAll},
			},
		}})
		if got := cluster.Node("node").State; got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
