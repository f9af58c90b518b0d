//go:build vm

package guest

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/unixsock"
)

// TestStart starts berth-kubelet on nodes that are out of the ordinary. No step needs an earlier one.
func TestStart(t *testing.T) {
	reserveHugePages(t)
	startContainerd(t)
	loadProbeImage(t)
	t.Run("with swap, on a kernel before 6.4", startWithSwap)
	t.Run("while another holds the lock file", startLockedOut)
	t.Run("before the runtime is ready", startBeforeTheRuntime)
	t.Run("after the policy none, with a CPU offline", startAfterPolicyNone)
	t.Run("with no room for a running pod", startWithoutRoom)
}

// A trial is a kubelet that ends with its test at the latest.
type trial struct {
	daemon
	exited <-chan struct{}
}

func startTrial(t *testing.T, flags ...string) trial {
	t.Helper()
	kubelet := startKubelet(t, berthed, append(flags, "--config-dir", "/etc/kubernetes/static")...)
	k := trial{kubelet, kubelet.whenEnded()}
	t.Cleanup(k.end)
	return k
}

func (k trial) end() {
	_ = k.Process.Signal(syscall.SIGTERM) // it may have ended already
	<-k.exited
}

// awaitRunning waits until Berth shows its metrics, which is the last step of the start.
func (k trial) awaitRunning(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		select {
		case <-k.exited:
			t.Fatalf("the kubelet has ended with %v", k.ProcessState)
		default:
		}
		out, err := call(t.Context(), http.MethodGet, "http://127.0.0.1:10255/metrics", nil)
		return errors.Join(err, want("Berth runs", strings.Contains(string(out), "berth_pods"), true))
	})
}

func startWithSwap(t *testing.T) {
	write(t, "/var/swap", strings.Repeat("\x00", 1<<20))
	mustRun(t, "mkswap", "/var/swap")
	mustRun(t, "swapon", "/var/swap")
	defer mustRun(t, "swapoff", "/var/swap")
	startTrial(t).awaitRunning(t)
}

func startLockedOut(t *testing.T) {
	const lockFile, stateDir = "/run/kubelet.lock", "/var/lib/berth-locked"
	lock, err := os.Create(lockFile)
	expect.NoError(t, err)
	defer lock.Close()
	expect.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_EX))

	kubelet := startTrial(t, "--lock-file", lockFile, "--berth-state-dir", stateDir)
	eventually(t, func() error {
		return want("it waits for the lock", strings.Contains(read("/proc/locks"), "-> FLOCK"), true)
	})
	_, err = os.Stat(stateDir)
	expect.NoError(t, want("it has yet to open its state", errors.Is(err, os.ErrNotExist), true))

	expect.NoError(t, syscall.Flock(int(lock.Fd()), syscall.LOCK_UN))
	kubelet.awaitRunning(t)
}

func startBeforeTheRuntime(t *testing.T) {
	const socket = "/run/slow-runtime.sock"
	containerd, err := unixsock.Dial("/run/containerd/containerd.sock")
	expect.NoError(t, err)
	var asked atomic.Int32
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		method, _ := grpc.MethodFromServerStream(stream)
		if strings.HasSuffix(method, "/RuntimeConfig") && asked.Add(1) <= 2 {
			return status.Error(codes.Unavailable, "server is not initialized yet")
		}
		return forward(stream, containerd, method)
	}))
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	expect.NoError(t, err)
	go func() { _ = server.Serve(listener) }() // until it is stopped
	t.Cleanup(server.Stop)

	startTrial(t, "--container-runtime-endpoint", "unix://"+socket).awaitRunning(t)
}

// forward passes on a call that has one request. An empty message keeps all fields, as unknown ones.
func forward(from grpc.ServerStream, to *grpc.ClientConn, method string) error {
	var message emptypb.Empty
	if err := from.RecvMsg(&message); err != nil {
		return err
	}
	call, err := to.NewStream(from.Context(), &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if err := call.SendMsg(&message); err != nil {
		return err
	}
	for {
		err := call.RecvMsg(&message)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if err := from.SendMsg(&message); err != nil {
			return err
		}
	}
}

func startAfterPolicyNone(t *testing.T) {
	const podsRoot = "/sys/fs/cgroup/kubepods/"
	setOnline(t, 15, false)
	defer setOnline(t, 15, true)
	kubelet := startTrial(t, "--cpu-manager-policy=none")
	kubelet.awaitRunning(t)
	eventually(t, func() error { return want("the pods' CPUs", read(podsRoot+"cpuset.cpus"), "0-14") })
	kubelet.end()

	startTrial(t).awaitRunning(t)
	awaitBerthSees(t, 15, false)
	setOnline(t, 15, true)
	awaitBerthSees(t, 15, true)
	expect.NoError(t, want("the pods' CPUs", read(podsRoot+"cpuset.cpus"), "0-15"))
	expect.NoError(t, want("the pods' huge pages", read(podsRoot+"hugetlb.2MB.max"), "134217728"))
}

func startWithoutRoom(t *testing.T) {
	const container = "wide.c0"
	awaitQuotas := func(wanted string) {
		t.Helper()
		eventually(t, func() error {
			own, pod := quotas(t, container)
			return want("its quota and its pod's", own+" "+pod, wanted)
		})
	}
	addStatic(t, probePod("wide", "cpu=6 memory=64Mi hugepages-2Mi=8Mi"))
	kubelet := startTrial(t)
	expect.NoError(t, atStart(t, container).pinned(6))
	awaitQuotas("max max")
	awaitStaticPods(t)
	kubelet.end()

	kubelet = startTrial(t, "--reserved-cpus=0-2,8-10")
	eventually(t, func() error { return want("its CPUs", now(t, container).cpus.String(), allCPUs.String()) })
	awaitQuotas("600000 600000")
	writesHugePages(t, container)
	kubelet.end()

	// As a runbook has it.
	expect.NoError(t, os.Remove("/var/lib/kubelet/cpu_manager_state"))
	expect.NoError(t, os.Remove("/var/lib/kubelet/memory_manager_state"))
	startTrial(t)
	eventually(t, func() error { return now(t, container).pinned(6) })
	awaitQuotas("max max")
	writesHugePages(t, container)
	expect.NoError(t, want("its starts", len(strings.Fields(read(probeDir+"/"+container+".starts"))), 1))
}
