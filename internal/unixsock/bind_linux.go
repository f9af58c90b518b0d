package unixsock

import (
	"context"
	"errors"
	"net"
	"syscall"
)

// bind sets the mode first. Linux gives the file the socket's, so there is no moment at which it is open to others.
func bind(ctx context.Context, path string) (net.Listener, error) {
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) error {
		var err error
		return errors.Join(conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	return config.Listen(ctx, "unix", path)
}
