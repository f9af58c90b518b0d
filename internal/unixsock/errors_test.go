package unixsock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
)

func TestARefusalQuotesLittleOfAPluginsErrorOrAPodsNames(t *testing.T) {
	const gpu = "example.com/gpu"
	ctx, long := t.Context(), strings.Repeat("é", 1<<20)
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	config := berthtest.PluginConfig{Resource: gpu, Socket: testnode.Socket(t)}
	config.Devices = []*api.Device{berthtest.Device("g0", 0)}
	config.Behavior.Allocate = func(context.Context, []string) (*api.AllocateResponse, error) {
		return nil, status.Error(codes.DataLoss, "first "+long+" last")
	}
	p, err := berthtest.StartPlugin(ctx, config)
	expect.NoError(t, err)
	defer p.Stop()
	endpoint := plugin.Endpoint{Resource: gpu, Socket: config.Socket, Versions: []string{api.Version}}
	expect.NoError(t, node.RegisterDevicePlugin(ctx, endpoint))
	expect.Eventually(t, "its list", func() bool { return !node.Snapshot().Usage().Devices[0].Healthy.IsEmpty() })

	pod := testpod.New(long, gpu+"=1")
	pod.Spec.Containers[0].Name = long
	_, err = node.Admit(ctx, pod)
	refusal, isRefusal := errors.AsType[*berth.Refusal](err)
	expect.Equal(t, isRefusal, true)
	expect.Equal(t, status.Code(refusal.Err), codes.DataLoss)
	for _, text := range []string{err.Error(), refusal.Err.Error()} {
		if len(text) > 4096 || !strings.Contains(text, "first é") || !strings.Contains(text, "é last") {
			t.Errorf("%d bytes: %.300s", len(text), text)
		}
	}

	pod.Spec.Containers = append(pod.Spec.Containers, pod.Spec.Containers[0])
	_, err = node.Admit(ctx, pod)
	expect.Equal(t, errors.Is(err, berth.ErrInvalidPod) && len(fmt.Sprint(err)) < 4096, true)
}
