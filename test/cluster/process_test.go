package cluster

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/testing/expect"
)

// waitBudget only keeps a broken test from hanging. It ends before the scheduler tries a pod again unasked.
const waitBudget = 4 * time.Minute

var (
	controlPlaneDir = flag.String("control-plane", "", "the folder with etcd and Kubernetes' programs")
	kubernetesDir   = flag.String("kubernetes", "", "a folder with another version of Kubernetes' programs")
	schedulerPath   = flag.String("scheduler", "", "berth-scheduler")
)

func kubernetesProgram(name string) string {
	return filepath.Join(cmp.Or(*kubernetesDir, *controlPlaneDir), name)
}

func TestMain(m *testing.M) {
	if socket := os.Getenv(echoVariable); socket != "" {
		fmt.Println(runEcho(socket))
		return
	}
	klog.SetLogger(klog.Logger{})
	os.Exit(m.Run())
}

// eventually polls until check returns nil.
func eventually(t testing.TB, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitBudget)
	for err := check(); err != nil; err = check() {
		if time.Now().After(deadline) {
			t.Fatalf("gave up: %v", err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func want[T comparable](what string, got, wanted T) error {
	if got != wanted {
		return fmt.Errorf("%s: got %v, want %v", what, got, wanted)
	}
	return nil
}

// sleep returns false if ctx has ended.
func sleep(ctx context.Context, duration time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(duration):
		return true
	}
}

func freePort(t testing.TB) string {
	t.Helper()
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
	expect.NoError(t, err)
	_, port, err := net.SplitHostPort(listener.Addr().String())
	expect.NoError(t, errors.Join(err, listener.Close()))
	return port
}

func write(t testing.TB, name, text string) (path string) {
	t.Helper()
	path = filepath.Join(t.TempDir(), name)
	expect.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// A process runs until it is killed, or its test ends. It fails the test if it ends by itself, or finds a race.
type process struct {
	*exec.Cmd

	kill func()
}

func start(t testing.TB, program string, args ...string) *process {
	t.Helper()
	var log bytes.Buffer
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), program, args...)
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	expect.NoError(t, cmd.Start())
	killed, ended := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(ended)
		err := cmd.Wait()
		select {
		case <-killed:
		default:
			t.Errorf("%s has ended: %v\n%s", program, err, tail(log.Bytes()))
		}
	}()
	kill := sync.OnceFunc(func() {
		close(killed)
		_ = cmd.Process.Kill() // it may have ended
		<-ended
		for _, fault := range []string{"WARNING: DATA RACE", "Observed a panic"} {
			if _, report, found := bytes.Cut(log.Bytes(), []byte(fault)); found {
				t.Errorf("%s: %s%.8000s", program, fault, report)
			}
		}
		if t.Failed() {
			t.Logf("the end of the log of %s:\n%s", program, tail(log.Bytes()))
		}
	})
	t.Cleanup(kill)
	return &process{Cmd: cmd, kill: kill}
}

func tail(log []byte) []byte { return log[max(len(log)-2000, 0):] }
