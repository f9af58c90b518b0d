package plugins

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/pluginwatch"
	"github.com/berth/berth/internal/unixsock"
)

// registrationSocket is the name that every plugin looks for.
const registrationSocket = "kubelet.sock"

func (r *Registry) serveRegistration(ctx context.Context) error {
	// The plugins' sockets go only once it is clear that no other kubelet has the folder.
	listener, err := unixsock.ListenAndKeep(ctx, filepath.Join(r.config.Dir, registrationSocket), r.removeOldSockets)
	if err != nil {
		if ctx.Err() != nil {
			return nil //nolint:nilerr // stopped before it began
		}
		return err
	}
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	api.RegisterRegistrationServer(server, registrar{registry: r, logger: klog.FromContext(ctx)})
	return unixsock.Serve(ctx, server, listener)
}

func (r *Registry) removeOldSockets() error {
	entries, err := os.ReadDir(r.config.Dir)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if entry.Type() != fs.ModeSocket {
			continue
		}
		if err := os.Remove(filepath.Join(r.config.Dir, entry.Name())); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

type registrar struct {
	api.UnimplementedRegistrationServer
	registry *Registry
	logger   klog.Logger
}

func (s registrar) Register(ctx context.Context, request *api.RegisterRequest) (*api.Empty, error) {
	dir := s.registry.config.Dir
	endpoint := plugin.Endpoint{Resource: v1.ResourceName(request.GetResourceName()), Versions: []string{request.GetVersion()}}
	code, err := codes.InvalidArgument, endpoint.Validate()
	if err == nil {
		endpoint.Socket, err = socketWithin(request.GetEndpoint(), dir)
	}
	if err == nil {
		// The kubelet's code. With Unavailable, a plugin would take the kubelet for the one that is down.
		code, err = codes.Unknown, s.registry.Register(ctx, endpoint)
	}
	if err != nil {
		s.logger.Error(err, "Refused a device plugin")
		return nil, status.Error(code, err.Error())
	}
	return &api.Empty{}, nil
}

func (r *Registry) registerWatched(ctx context.Context, found *registration.PluginInfo) (<-chan struct{}, error) {
	socket, err := socketWithin(found.GetEndpoint(), r.config.WatchDir, r.config.Dir)
	resource := v1.ResourceName(found.GetName())
	endpoint := plugin.Endpoint{Resource: resource, Socket: socket, Versions: found.GetSupportedVersions()}
	if err = cmp.Or(endpoint.Validate(), err); err != nil {
		return nil, fmt.Errorf("%w: %w", pluginwatch.ErrUnusable, err)
	}
	in, err := r.register(ctx, endpoint)
	if err != nil {
		return nil, err
	}
	context.AfterFunc(ctx, in.disconnect)
	return in.gone, nil
}

// socketWithin returns the path of an endpoint, which must lie in one of the folders, also once
// links are followed. A relative endpoint is in the first.
func socketWithin(endpoint string, dirs ...string) (string, error) {
	path := endpoint
	if !filepath.IsAbs(endpoint) {
		path = filepath.Join(dirs[0], endpoint)
	}
	for _, dir := range dirs {
		relative, err := filepath.Rel(resolved(dir), resolved(path))
		if dir != "" && err == nil && filepath.IsLocal(relative) && relative != "." && relative != registrationSocket {
			return path, nil
		}
	}
	return "", fmt.Errorf("endpoint %.300q is not a plugin's socket inside the plugin folder %s", endpoint, dirs[0])
}

// resolved makes a path absolute, and follows links as far as it exists.
func resolved(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	if _, err := os.Readlink(path); err == nil || path == filepath.Dir(path) {
		return "" // a dangling link, which could come to point anywhere
	}
	if parent := resolved(filepath.Dir(path)); parent != "" {
		return filepath.Join(parent, filepath.Base(path))
	}
	return ""
}
