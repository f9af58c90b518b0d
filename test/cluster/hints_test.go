package cluster

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	applyv1 "k8s.io/client-go/applyconfigurations/core/v1"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/planner"
)

// asTenant returns the client of a user who may do anything in the default namespace.
func (c *cluster) asTenant() *typedv1.CoreV1Client {
	c.t.Helper()
	name := metav1.ObjectMeta{Name: "tenant"}
	_, err := c.client.RbacV1().RoleBindings(metav1.NamespaceDefault).Create(c.t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: name,
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "cluster-admin"},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: name.Name}},
	}, metav1.CreateOptions{})
	expect.NoError(c.t, err)
	config := rest.CopyConfig(c.admin)
	config.Impersonate.UserName = name.Name
	client, err := typedv1.NewForConfig(config)
	expect.NoError(c.t, err)
	return client
}

func isDeniedByThePolicy(what string, err error) error {
	isDenied := apierrors.IsForbidden(err) && strings.Contains(err.Error(), "only the scheduler may")
	return want(fmt.Sprintf("%s is denied (%v)", what, err), isDenied, true)
}

func TestOnlyTheSchedulerMayWriteAHint(t *testing.T) {
	c := startCluster(t)
	ctx := t.Context()
	c.addNode("node", smallNode(t))
	c.awaitPublished()
	tenant := c.asTenant()
	pods := tenant.Pods(metav1.NamespaceDefault)
	annotate := func(pod, key, jsonValue string, subresources ...string) error {
		patch := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: %s}}}`, key, jsonValue)
		_, err := pods.Patch(ctx, pod, types.MergePatchType, patch, metav1.PatchOptions{}, subresources...)
		return err
	}
	forged := map[string]string{planner.HintAnnotation: "forged"}

	pending := newPod("pending", twoCPUs)
	pending.Spec.SchedulerName = "another"
	c.create(pending)
	binding := &v1.Binding{
		ObjectMeta: metav1.ObjectMeta{Name: pending.Name, Annotations: forged},
		Target:     v1.ObjectReference{Kind: "Node", Name: "node"},
	}
	eventually(t, func() error { // a policy comes into force a moment after its creation
		err := pods.Bind(ctx, binding, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return isDeniedByThePolicy("pods/binding", err)
	})
	legacy := tenant.RESTClient().Post().Namespace(metav1.NamespaceDefault).Resource("bindings").Body(binding)
	expect.NoError(t, isDeniedByThePolicy("bindings", legacy.Do(ctx).Error()))

	c.startScheduler(schedulerConfig{})
	c.create(newPod("hinted", twoCPUs))
	hinted := c.awaitRunning("hinted")
	hint := hinted.Annotations[planner.HintAnnotation]
	expect.NoError(t, want(hint+" names its pod", strings.Contains(hint, string(hinted.UID)), true))

	for _, name := range []string{"pending", "hinted"} {
		expect.NoError(t, isDeniedByThePolicy("a patch", annotate(name, planner.HintAnnotation, `"forged"`)))
		expect.NoError(t, isDeniedByThePolicy("pods/status", annotate(name, planner.HintAnnotation, `"forged"`, "status")))
		applied := applyv1.Pod(name, metav1.NamespaceDefault).WithAnnotations(forged)
		_, err := pods.Apply(ctx, applied, metav1.ApplyOptions{FieldManager: "test", Force: true})
		expect.NoError(t, isDeniedByThePolicy("a server-side apply", err))
		// The API server drops the metadata of these.
		expect.NoError(t, annotate(name, planner.HintAnnotation, `"forged"`, "resize"))
		expect.NoError(t, annotate(name, planner.HintAnnotation, `"forged"`, "ephemeralcontainers"))
	}
	expect.NoError(t, isDeniedByThePolicy("its removal", annotate("hinted", planner.HintAnnotation, "null")))
	edited := c.awaitRunning("hinted")
	expect.NoError(t, want("its hint after all that", edited.Annotations[planner.HintAnnotation], hint))
	edited.Annotations = forged
	_, err := pods.Update(ctx, edited, metav1.UpdateOptions{})
	expect.NoError(t, isDeniedByThePolicy("an update", err))

	// Everything else works as before.
	edited.Annotations = map[string]string{planner.HintAnnotation: hint, "example.com/note": "updated"}
	_, err = pods.Update(ctx, edited, metav1.UpdateOptions{})
	expect.NoError(t, err)
	expect.NoError(t, annotate("hinted", "example.com/note", `"patched"`))
	expect.NoError(t, annotate("hinted", "example.com/note", "null", "status"))
	binding.Annotations = nil
	expect.NoError(t, pods.Bind(ctx, binding, metav1.CreateOptions{}))
	expect.NoError(t, want("its hint", c.awaitRunning("pending").Annotations[planner.HintAnnotation], ""))
	expect.NoError(t, pods.Delete(ctx, "hinted", metav1.DeleteOptions{}))
}

func TestACopyOfAPodDoesNotInheritItsHint(t *testing.T) {
	c := startCluster(t)
	following := c.addNode("following", smallNode(t))
	ignoring := smallNode(t)
	ignoring.FollowHints = false
	c.addNode("ignoring", ignoring)
	c.awaitPublished()
	c.startScheduler(schedulerConfig{})
	c.create(onlyFor("following", newPod("original", twoCPUs)))
	original := c.awaitRunning("original")
	runCopy := func(pod *v1.Pod) *v1.Pod {
		pod.UID = original.UID // the API server replaces it
		pod.Annotations = original.Annotations
		c.create(pod)
		return c.awaitRunning(pod.Name)
	}
	outcomeOf := func(pod *v1.Pod) string { return string(following.Snapshot().Pod(pod.UID).HintOutcome) }

	scheduled := runCopy(onlyFor("following", newPod("scheduled", twoCPUs)))
	expect.NoError(t, want("what became of its new hint", outcomeOf(scheduled), "followed"))

	unscheduled := newPod("unscheduled", twoCPUs)
	unscheduled.Spec.NodeName = "following"
	expect.NoError(t, want("what became of the copied hint", outcomeOf(runCopy(unscheduled)), "other-pod"))

	elsewhere := runCopy(onlyFor("ignoring", newPod("elsewhere", twoCPUs)))
	expect.NoError(t, want("its hint on a node that ignores hints", elsewhere.Annotations[planner.HintAnnotation], ""))
}
