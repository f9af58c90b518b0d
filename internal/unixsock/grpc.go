package unixsock

import (
	"context"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/berth/berth/internal/clip"
)

// MaxMessage is the largest message that a client accepts.
const MaxMessage = 64 << 20

// Serve runs the server until ctx ends, and then returns nil. It closes the listener.
func Serve(ctx context.Context, server *grpc.Server, listener net.Listener) error {
	serving, end := context.WithCancel(ctx)
	stop := context.AfterFunc(serving, server.Stop)
	err := server.Serve(cuttingListener{listener, func(cut func()) func() bool { return context.AfterFunc(serving, cut) }})
	stop()
	end()
	server.Stop() // also waits for a Stop that is under way
	if ctx.Err() == nil {
		return err
	}
	return nil
}

// cuttingListener has its connections cut at the end. Left to itself, a server that stops waits two
// minutes for a client that has connected and says nothing.
type cuttingListener struct {
	net.Listener
	atEnd func(cut func()) (forget func() bool)
}

func (l cuttingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &cuttableConn{conn, l.atEnd(func() { _ = conn.Close() })}, nil
}

type cuttableConn struct {
	net.Conn
	forget func() bool
}

func (c *cuttableConn) Close() error {
	c.forget()
	return c.Conn.Close()
}

func clipErrors(
	ctx context.Context, method string, request, reply any,
	conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	err := invoke(ctx, method, request, reply, conn, options...)
	if s := status.Convert(err); len(s.Message()) > clip.MaxCause {
		return status.Error(s.Code(), clip.Text(s.Message(), clip.MaxCause))
	}
	return err
}

// Dial returns a client of the socket. It connects on the first call. A long error of a call is cut short.
func Dial(path string) (*grpc.ClientConn, error) {
	// The path goes to the dialer, not into the target, where "%" or "?" would be read as parts of a URL.
	dial := func(ctx context.Context, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", path)
	}
	return grpc.NewClient("passthrough:///localhost",
		grpc.WithContextDialer(dial),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithIdleTimeout(0),
		grpc.WithUnaryInterceptor(clipErrors),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessage)),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second},
			MinConnectTimeout: 10 * time.Second,
		}),
	)
}
