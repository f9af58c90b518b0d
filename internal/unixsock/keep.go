package unixsock

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"
)

// checkInterval is how long a deleted socket stays away.
const checkInterval = time.Second

// ListenAndKeep is Listen, but Accept binds the socket again whenever its file or folder has been
// deleted. That leaves open connections alone, and does not run beforeBind.
func ListenAndKeep(ctx context.Context, path string, beforeBind func() error) (net.Listener, error) {
	first, err := Listen(ctx, path, beforeBind)
	if err != nil {
		return nil, err
	}
	return &keeper{current: first}, nil
}

type keeper struct {
	mu      sync.Mutex
	current *Listener
	closed  bool
}

func (k *keeper) listener() *Listener {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.current
}

func (k *keeper) Accept() (net.Conn, error) {
	for {
		l := k.listener()
		if err := l.SetDeadline(time.Now().Add(checkInterval)); err != nil {
			return nil, err
		}
		conn, err := l.Accept()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
		k.rebind()
	}
}

// rebind does nothing while the socket is in place, or while something else is in the way.
func (k *keeper) rebind() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.closed || k.current.isInPlace() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), checkInterval)
	defer cancel()
	if next, err := Listen(ctx, k.current.path, nil); err == nil {
		_ = k.current.Close() // nobody can reach it
		k.current = next
	}
}

func (k *keeper) Addr() net.Addr { return k.listener().Addr() }

func (k *keeper) Close() error {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.closed = true
	return k.current.Close()
}
