package cluster

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/agent/internal/apiclient"
	"github.com/berth/berth/agent/internal/membership"
	"github.com/berth/berth/internal/testing/expect"
)

func agentWith(t *testing.T, credentials *rest.Config, wasForceDeleted bool) membership.Daemon {
	client, err := apiclient.New(credentials)
	expect.NoError(t, err)
	return membership.Daemon{
		API:             client,
		Namespace:       metav1.NamespaceSystem,
		Node:            "node",
		Kind:            "berth-agent",
		WasForceDeleted: func() bool { return wasForceDeleted },
	}
}

func TestAnAgentTellsLeavingItsPoolFromBeingReplaced(t *testing.T) {
	t.Parallel() // it waits for most of its time
	c, ctx := startControlPlane(t), t.Context()
	nodes := c.client.CoreV1().Nodes()
	_, err := nodes.Create(ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}, metav1.CreateOptions{})
	expect.NoError(t, err)
	label := func(value string) {
		patch := fmt.Appendf(nil, `{"metadata": {"labels": {"berth/pool": %s}}}`, value)
		_, err := nodes.Patch(ctx, "node", types.MergePatchType, patch, metav1.PatchOptions{})
		expect.NoError(t, err)
	}
	expectLeft := func(when string, agent membership.Daemon, wanted bool) {
		t.Helper()
		hasLeft, err := agent.HasLeft(ctx)
		expect.NoError(t, err)
		expect.NoError(t, want(when, hasLeft, wanted))
	}
	agent := agentWith(t, c.as("berth-agent", nil), false)
	for pool, hasLeft := range map[string]bool{`"default"`: false, `"berth-kubelet"`: true, `"unknown"`: true, `""`: true, "null": true} {
		label(pool)
		expectLeft("with the label "+pool, agent, hasLeft)
	}

	label(`"default"`)
	for needs, wanted := range map[string]bool{"": false, "isolation": false, "interrupts isolation": true} {
		own := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{"berth/needs": needs}}}
		expect.NoError(t, want("the next agent lacks any of "+needs, agent.NextLacksRights(ctx, own), wanted))
	}
	withoutToken := rest.CopyConfig(c.admin)
	withoutToken.BearerToken = "revoked"
	expectLeft("without its account", agentWith(t, withoutToken, false), true)
	expectLeft("after a forced deletion", agentWith(t, withoutToken, true), false)
	expectLeft("without its rights", agentWith(t, c.as("berth-observer", nil), false), true)

	hasLeft, err := agentWith(t, &rest.Config{Host: "https://127.0.0.1:" + freePort(t)}, false).HasLeft(ctx)
	expect.Mentions(t, err, "connection refused")
	expect.Equal(t, hasLeft, false)

	// No garbage collector runs, so the DaemonSet stays.
	foreground := metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationForeground)}
	expect.NoError(t, c.client.AppsV1().DaemonSets(metav1.NamespaceSystem).Delete(ctx, "berth-agent-default", foreground))
	expectLeft("while its DaemonSet is being deleted", agent, true)
}
