package podresources_test

import (
	"testing"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/planner"
)

func TestTheSocketServesThePresentView(t *testing.T) {
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	client, _ := testnode.Serve(t, node)
	for i, name := range []string{"a", "b"} {
		admit(t, node, name, "cpu=2 memory=1Gi")
		reply, err := client.GetView(t.Context(), &berthv1.GetViewRequest{})
		expect.NoError(t, err)
		view, err := planner.Decode(reply.GetView())
		expect.NoError(t, err)
		expect.Equal(t, reply.GetRevision(), node.Snapshot().Revision())
		expect.Equal(t, view.Snapshot().Len(), i+1)
		expect.Equal(t, view.Snapshot().SharedCPUs().String(), node.SharedCPUs().String())
	}
}
