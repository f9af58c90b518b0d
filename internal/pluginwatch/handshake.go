package pluginwatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/unixsock"
)

// retries are the pauses between tries at a plugin whose socket is still there.
var retries = wait.Backoff{Duration: 100 * time.Millisecond, Factor: 2, Cap: 30 * time.Second, Steps: math.MaxInt}

// ErrUnusable ends the tries at a socket.
var ErrUnusable = errors.New("not a usable plugin")

// attend keeps the plugin behind a socket registered until ctx ends.
func (w Watcher) attend(ctx context.Context, socket string) {
	_ = retries.DelayFunc().Until(ctx, true, true, func(ctx context.Context) (unusable bool, _ error) {
		registered, disconnect := context.WithCancel(ctx)
		defer disconnect()
		gone, err := w.handshake(registered, socket)
		if err == nil {
			select {
			case <-gone:
			case <-ctx.Done():
			}
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).V(2).Info("Not registering a plugin", "socket", socket, "cause", err)
		}
		return errors.Is(err, ErrUnusable), nil
	})
}

func (w Watcher) handshake(ctx context.Context, socket string) (gone <-chan struct{}, err error) {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	client := registration.NewRegistrationClient(conn)
	call, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	info, err := client.GetInfo(call, &registration.InfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return nil, err
	}
	if info.GetType() != w.Type {
		// Plugins of all types share the folder. They are not told "no", which would make them exit.
		return nil, fmt.Errorf("%w: its type is %.40q", ErrUnusable, info.GetType())
	}

	info.Endpoint = cmp.Or(info.GetEndpoint(), socket)
	gone, err = w.Register(ctx, info)
	err = clip.Error(err) // it may quote the endpoint
	if errors.Is(err, ErrUnusable) {
		klog.FromContext(ctx).Error(err, "Refused a plugin", "type", w.Type, "socket", socket)
	}
	verdict := &registration.RegistrationStatus{PluginRegistered: err == nil}
	if err != nil {
		verdict.Error = err.Error()
	}
	notify, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	_, notifyErr := client.NotifyRegistrationStatus(notify, verdict)
	return gone, cmp.Or(err, notifyErr)
}
