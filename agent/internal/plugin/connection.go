package plugin

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"time"

	"github.com/containerd/nri/pkg/stub"
	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	reconnectPause = time.Second
	// firstListWait is how long the first connection waits for the API server to say which pods are stopping.
	firstListWait = 5 * time.Second
	// stopCheckTimeout is below the 5 s within which a runtime wants a plugin to register.
	stopCheckTimeout  = 2 * time.Second
	stopCheckInterval = 3 * time.Second
)

var errPutOff = errors.New("a pod is slow to stop")

type connection struct {
	runtimeTraits
	stub stub.Stub
	// unasked is held during an update outside a reply.
	unasked *semaphore.Weighted
	// sharesContainers is set once the CRI socket has shown a container that NRI has too.
	sharesContainers atomic.Bool
}

// stayConnected returns when ctx ends.
func (p *Plugin) stayConnected(ctx context.Context) {
	listed := func(context.Context) (bool, error) { return p.config.Specs.Complete(), nil }
	_ = wait.PollUntilContextTimeout(ctx, reconcilePause, firstListWait, true, listed) // the API server may be away
	var mayConnect wait.ConditionWithContextFunc = func(ctx context.Context) (bool, error) {
		return !p.isPutOff(ctx), nil
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		err := p.serve(ctx)
		switch {
		case errors.Is(err, errPutOff):
			p.logger.Info("Not connecting to the container runtime yet", "cause", p.Healthy())
			_ = wait.PollUntilContextCancel(ctx, stopCheckInterval, false, mayConnect) // it fails only at the end
		case ctx.Err() == nil:
			p.logger.Info("No connection to the container runtime; trying again", "socket", p.config.Socket, "cause", err)
		}
	}, reconnectPause)
}

// isPutOff reports whether a container is in a long graceful stop, and records its pod for Healthy.
//
// containerd holds NRI's read lock for the whole of a stop. A plugin that registers waits for the write lock, and every
// later call waits behind it, also if the plugin hangs up. So nothing would start or stop until that container has.
func (p *Plugin) isPutOff(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, stopCheckTimeout)
	defer cancel()
	pod := p.config.Specs.SlowToStop(ctx)
	p.awaitedPod.Store(pod)
	return pod != nil
}

// serve returns when the connection ends.
func (p *Plugin) serve(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	conn, err := new(net.Dialer).DialContext(ctx, "unix", p.config.Socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	if p.isPutOff(ctx) {
		return errPutOff
	}
	h := &handlers{Plugin: p}
	h.stub, err = stub.New(h, stub.WithPluginName(Name), stub.WithPluginIdx(index), stub.WithConnection(watched{conn, hangUp}), stub.WithOnClose(hangUp))
	if err != nil {
		return err
	}
	defer p.connection.Store(nil)
	// If the runtime dies before its first request, Start never returns, and Stop would wait for it.
	started := make(chan error, 1)
	go func() { started <- h.stub.Start(ctx) }()
	select {
	case err := <-started:
		if err != nil {
			return err
		}
		defer h.stub.Stop()
		<-ctx.Done()
	case <-ctx.Done():
	}
	return errors.New("the runtime has hung up")
}

// watched reports the end of a connection even while the stub is starting.
type watched struct {
	net.Conn
	ended func()
}

func (w watched) Read(b []byte) (int, error) {
	n, err := w.Conn.Read(b)
	if err != nil {
		w.ended()
	}
	return n, err
}
