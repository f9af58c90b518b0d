package preflight_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/agent/internal/preflight"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/memorymanager"
)

const (
	nri        = "/var/run/nri/nri.sock"
	containerd = "/run/containerd/containerd.sock"
	k3s        = "/run/k3s/containerd/containerd.sock"
)

type node struct {
	preflight.Node
	listening   []string
	controllers string
}

func goodNode(t *testing.T) node {
	return node{
		Node: preflight.Node{
			Root: t.TempDir(), NRISocket: nri, RuntimeSocket: containerd,
			Info: v1.NodeSystemInfo{KubeletVersion: "v1.33.5-eks-113cf36", ContainerRuntimeVersion: "containerd://1.7.27-1"},
		},
		listening:   []string{nri, containerd},
		controllers: "cpuset cpu memory",
	}
}

func (n node) write(t *testing.T, file, text string) {
	path := filepath.Join(n.Root, file)
	expect.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o750), os.WriteFile(path, []byte(text), 0o600)))
}

func (n node) check(t *testing.T) (text string) {
	sockets := "Num       RefCount Protocol Flags    Type St Inode Path\n"
	for _, path := range n.listening {
		sockets += "0000000000000000: 00000002 00000000 00010000 0001 01 12345 " + path + "\n"
	}
	n.write(t, "proc/net/unix", sockets)
	n.write(t, "sys/fs/cgroup/cgroup.controllers", n.controllers)
	for _, f := range preflight.Check(n.Node).GetFindings() {
		text += fmt.Sprintf("fault=%v %s: %s\n", f.GetFault(), f.GetProblem(), f.GetAdvice())
	}
	return text
}

func TestEachObstacleIsNamedWithWhatToChange(t *testing.T) {
	for wanted, change := range map[string]func(*node){
		"cpuManagerPolicy to none":            func(n *node) { n.Policies.CPU.Policy = cpumanager.PolicyStatic },
		"memoryManagerPolicy to None":         func(n *node) { n.Policies.Memory.Policy = memorymanager.PolicyStatic },
		"CONFIG_CPUSETS":                      func(n *node) { n.controllers = "cpu memory" },
		"upgrade it to 1.33":                  func(n *node) { n.Info.KubeletVersion = "v1.32.9" },
		"upgrade it to 1.7":                   func(n *node) { n.Info.ContainerRuntimeVersion = "containerd://1.6.38" },
		"use containerd or CRI-O":             func(n *node) { n.Info.ContainerRuntimeVersion = "docker://27.3.1" },
		"set disable = false":                 func(n *node) { n.listening = []string{containerd} },
		"paths.nriSocket to /run/x/nri.sock":  func(n *node) { n.listening[0] = "/run/x/nri.sock" },
		"paths.runtimeSocket to " + k3s:       func(n *node) { n.listening = append(n.listening, k3s) },
		"containerRuntimeEndpoint":            func(n *node) { n.listening = []string{nri} },
		"fault=false the Node cannot be read": func(n *node) { n.InfoError = errors.New("it is away") },
		"paths.runtimeSocket to /run/crio/crio.sock": func(n *node) {
			n.Info.ContainerRuntimeVersion = "cri-o://1.33.4-2.rhaos4.20.git1.el9"
			n.listening = append(n.listening, "/var/run/crio/crio.sock")
		},
	} {
		n := goodNode(t)
		expect.Equal(t, n.check(t), "")
		change(&n)
		if got := n.check(t); !strings.Contains(got, wanted) || strings.Count(got, "\n") != 1 {
			t.Errorf("got %q, want one finding with %q", got, wanted)
		}
	}
}

func TestTheRealKernelShowsAListeningSocket(t *testing.T) {
	n := goodNode(t)
	n.Root = "/"
	n.NRISocket = testnode.Socket(t)
	lacksNRI := func() bool { return strings.Contains(fmt.Sprint(preflight.Check(n.Node)), "nothing listens on NRI") }
	expect.Equal(t, lacksNRI(), true)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", n.NRISocket)
	expect.NoError(t, err)
	defer listener.Close()
	expect.Equal(t, lacksNRI(), false)
}
