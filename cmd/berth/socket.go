package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cmd/berth/internal/live"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
)

// usualSockets are berth-agent's, berth-kubelet's and a stock kubelet's.
var usualSockets = []string{"/run/berth/berth.sock", "/var/lib/kubelet/pod-resources/berth.sock", "/var/lib/kubelet/pod-resources/kubelet.sock"}

type socket struct {
	path    string
	timeout time.Duration
}

func socketFlags(cmd *cobra.Command) *socket {
	var s socket
	cmd.Flags().StringVar(&s.path, "socket", "", "the socket of a Berth node or a kubelet (default: the first usual one that is there)")
	cmd.Flags().DurationVar(&s.timeout, "timeout", 10*time.Second, "how long to wait for an answer")
	return &s
}

func (s *socket) dial() (*podresources.Client, error) {
	for _, path := range usualSockets {
		if _, err := os.Stat(path); err == nil && s.path == "" {
			s.path = path
		}
	}
	if s.path == "" {
		return nil, command.BadInput(fmt.Errorf("--socket is required, since none of %q is there or open to this user", usualSockets))
	}
	return podresources.Dial(s.path)
}

// ask makes one call within the socket's timeout.
func ask[Request, Reply any](
	ctx context.Context, s *socket,
	method func(*podresources.Client, context.Context, *Request, ...grpc.CallOption) (*Reply, error), request *Request,
) (*Reply, error) {
	client, err := s.dial()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	return method(client, ctx, request)
}

// view asks a live node.
func (s *socket) view(ctx context.Context) (*planner.View, error) {
	reply, err := ask(ctx, s, (*podresources.Client).GetView, &berthv1.GetViewRequest{})
	if err != nil {
		return nil, s.explain(err)
	}
	return planner.Decode(reply.GetView())
}

// explain is for a call that only Berth answers.
func (s *socket) explain(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return fmt.Errorf(
			"%s is a kubelet's socket, and only Berth's own can answer that; berth-agent --observe serves one", s.path,
		)
	}
	return live.Explain("ask the node", s.path, err)
}
