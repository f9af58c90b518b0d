package kubelet

import (
	"context"
	"errors"
	"testing"

	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/podresources"
)

func follow(t *testing.T, socket string) *ViewFollower {
	t.Helper()
	client, err := podresources.Dial(socket)
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, client.Close()) })
	return NewViewFollower(client)
}

func TestAFollowerWaitsForTheKubeletAndKnowsWhenItIsAway(t *testing.T) {
	socket := testnode.Socket(t)
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	f := follow(t, socket)
	ended := make(chan error)
	go func() { ended <- f.Run(t.Context()) }()
	t.Cleanup(func() { expect.NoError(t, <-ended) })

	serving, stop := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- podresources.Serve(serving, socket, node) }()
	expect.Eventually(t, "the first view", func() bool { return f.Healthy() == nil })
	changed := f.Changed()
	_, err := node.Admit(t.Context(), testpod.New("pod", "cpu=2 memory=1Gi"))
	expect.NoError(t, err)
	<-changed
	expect.Equal(t, f.View().Snapshot().Usage().CPUs.String(), "1,9")

	stop()
	expect.NoError(t, <-served)
	expect.Eventually(t, "the failure", func() bool { return f.Healthy() != nil })
}

func TestAStockKubeletEndsAFollower(t *testing.T) {
	socket := testnode.Socket(t)
	listener, err := podresources.Listen(t.Context(), socket)
	expect.NoError(t, err)
	server := grpc.NewServer()
	api.RegisterPodResourcesListerServer(server, api.UnimplementedPodResourcesListerServer{})
	go func() { _ = server.Serve(listener) }() // its client notices if it ends early
	defer server.Stop()
	expect.Equal(t, errors.Is(follow(t, socket).Run(t.Context()), errNoView), true)
}
