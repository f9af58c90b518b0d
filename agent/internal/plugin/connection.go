package plugin

import (
	"context"
	"errors"
	"net"

	"github.com/containerd/nri/pkg/stub"
	"golang.org/x/sync/semaphore"
)

type connection struct {
	runtimeTraits
	stub stub.Stub
	// unasked is held during an update outside a reply.
	unasked *semaphore.Weighted
}

// serve returns when the connection ends.
func (p *Plugin) serve(ctx context.Context) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	p.probeCRI(ctx)
	conn, err := new(net.Dialer).DialContext(ctx, "unix", p.config.Socket)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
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
