package cluster

import (
	"context"
	"os"

	"github.com/containerd/nri/pkg/api"
	"github.com/containerd/nri/pkg/stub"
	"google.golang.org/protobuf/proto"
)

// echoVariable makes the test's program an NRI plugin on the socket that it names.
const echoVariable = "BERTH_TEST_ECHO_SOCKET"

// echo is the yardstick for the agent: a plugin that does nothing but return the reply that the agent has just given.
type echo struct {
	replyFile string
	reply     api.CreateContainerResponse
}

func runEcho(socket string) error {
	plugin, err := stub.New(&echo{replyFile: socket + ".reply"},
		stub.WithPluginName("echo"), stub.WithPluginIdx("90"), stub.WithSocketPath(socket))
	if err != nil {
		return err
	}
	return plugin.Run(context.Background())
}

// PostStartContainer is not timed, and so is when the next reply is read.
func (e *echo) PostStartContainer(context.Context, *api.PodSandbox, *api.Container) error {
	data, err := os.ReadFile(e.replyFile)
	if err != nil {
		return err
	}
	return proto.Unmarshal(data, &e.reply)
}

func (*echo) RunPodSandbox(context.Context, *api.PodSandbox) error { return nil }

func (*echo) StartContainer(context.Context, *api.PodSandbox, *api.Container) error { return nil }

func (e *echo) CreateContainer(context.Context, *api.PodSandbox, *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	return e.reply.GetAdjust(), e.reply.GetUpdate(), nil
}
