package pluginwatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"k8s.io/klog/v2"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/unixsock"
)

// The pauses between tries at a plugin whose socket is still there.
const (
	firstRetry   = 100 * time.Millisecond
	longestRetry = 30 * time.Second
)

// ErrUnusable ends the tries at a socket.
var ErrUnusable = errors.New("not a usable plugin")

// Plugin is a plugin as it introduces itself.
type Plugin struct {
	Name, Socket string
	Versions     []string
}

// Connection is a registered plugin.
type Connection struct {
	// Gone is closed if the plugin must register again.
	Gone       <-chan struct{}
	Disconnect func()
}

// attend keeps the plugin behind a socket registered until ctx ends.
func (w Watcher) attend(ctx context.Context, socket string) {
	for pause := firstRetry; ; pause = min(2*pause, longestRetry) {
		connection, err := w.handshake(ctx, socket)
		if err == nil {
			select {
			case <-connection.Gone:
			case <-ctx.Done():
				connection.Disconnect()
			}
		} else if ctx.Err() == nil {
			klog.FromContext(ctx).V(2).Info("Not registering a plugin", "socket", socket, "cause", err)
		}
		if errors.Is(err, ErrUnusable) {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

func (w Watcher) handshake(ctx context.Context, socket string) (Connection, error) {
	conn, err := unixsock.Dial(socket)
	if err != nil {
		return Connection{}, err
	}
	defer conn.Close()
	client := registration.NewRegistrationClient(conn)
	call, cancel := context.WithTimeout(ctx, w.Timeout)
	defer cancel()
	info, err := client.GetInfo(call, &registration.InfoRequest{}, grpc.WaitForReady(true))
	if err != nil {
		return Connection{}, err
	}
	if info.GetType() != w.Type {
		// Plugins of all types share the folder. They are not told "no", which would make them exit.
		return Connection{}, fmt.Errorf("%w: its type is %.40q", ErrUnusable, info.GetType())
	}

	connection, err := w.Register(ctx, Plugin{info.GetName(), cmp.Or(info.GetEndpoint(), socket), info.GetSupportedVersions()})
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
	if _, notifyErr := client.NotifyRegistrationStatus(notify, verdict); notifyErr != nil && err == nil {
		connection.Disconnect()
		return Connection{}, notifyErr
	}
	return connection, err
}
