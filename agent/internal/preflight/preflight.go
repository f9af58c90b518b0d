// Package preflight says whether the agent could run on a node that the observer runs on.
//
// It connects to nothing. Whoever can reach the runtime's sockets controls the node, so the observer has no mount of
// them. It is on the host's network, and there the kernel lists the sockets that are listening.
package preflight

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
)

// OldestKubelet is the oldest that the agent and the observer support.
var OldestKubelet = version.MajorMinor(1, 33)

// A runtime is one that has NRI.
type runtime struct {
	oldest *version.Version
	// socketName is the file name of its CRI socket.
	socketName string
	// nriSetting is where its configuration turns NRI on.
	nriSetting string
}

// runtimes are by their names in a Node's status.
var runtimes = map[string]runtime{
	"containerd": {version.MajorMinor(1, 7), "containerd.sock", `disable = false under [plugins."io.containerd.nri.v1.nri"]`},
	"cri-o":      {version.MajorMinor(1, 26), "crio.sock", "enable_nri = true under [crio.nri]"},
}

const (
	// k3sSocket is the kubelet's even if another containerd, such as Docker's, listens in the usual place.
	k3sSocket = "/run/k3s/containerd/containerd.sock"
	// acceptsConnections is the flag of a listening socket in /proc/net/unix.
	acceptsConnections = 1 << 16
)

// Node is all that is looked at.
type Node struct {
	// Root holds proc and sys.
	Root string
	// NRISocket and RuntimeSocket are the paths on the host that the agent would be given.
	NRISocket, RuntimeSocket string
	// Policies are the kubelet's.
	Policies planner.Config
	// Info is from the Node's status, unless InfoError is set.
	Info      v1.NodeSystemInfo
	InfoError error
}

type check struct {
	Node
	result *berthv1.AgentCheck
}

// Check has a fault for each obstacle, and a warning for each thing that it could not look at.
func Check(node Node) *berthv1.AgentCheck {
	c := check{Node: node, result: &berthv1.AgentCheck{}}
	c.checkPolicies()
	c.checkKernel()
	if node.InfoError != nil {
		c.unknown("runtime", "the Node cannot be read: "+node.InfoError.Error())
		return c.result
	}
	c.checkKubeletVersion()
	if runtime, isUsable := c.checkRuntime(); isUsable {
		c.checkSockets(runtime)
	}
	return c.result
}

func (c check) obstacle(kind, problem, advice string) {
	c.result.Findings = append(c.result.Findings, &berthv1.Finding{Kind: kind, Fault: true, Problem: problem, Advice: advice})
}

func (c check) unknown(kind, problem string) {
	const advice = "try again, or check by hand what docs/agent.md says that the node needs"
	c.result.Findings = append(c.result.Findings, &berthv1.Finding{Kind: kind, Problem: problem, Advice: advice})
}

func (c check) checkPolicies() {
	const advice = "drain the node, set %s, delete the kubelet's %s, and restart the kubelet. Or use berth-kubelet, which needs no drain"
	if c.Policies.CPU.Policy == cpumanager.PolicyStatic {
		c.obstacle("kubelet-policies", "the kubelet pins CPUs itself", fmt.Sprintf(advice, "cpuManagerPolicy to none", "cpu_manager_state"))
	}
	if c.Policies.Memory.Policy == memorymanager.PolicyStatic {
		c.obstacle("kubelet-policies", "the kubelet pins memory itself", fmt.Sprintf(advice, "memoryManagerPolicy to None", "memory_manager_state"))
	}
}

func (c check) checkKernel() {
	cgroups := filepath.Join(c.Root, "sys/fs/cgroup")
	if _, err := os.Stat(filepath.Join(cgroups, "cpuset/cpuset.cpus")); err == nil {
		return // version 1
	}
	controllers, err := os.ReadFile(filepath.Join(cgroups, "cgroup.controllers"))
	if err != nil {
		c.unknown("kernel", "neither version of the cpuset controller is to be seen: "+err.Error())
	} else if !slices.Contains(strings.Fields(string(controllers)), "cpuset") {
		c.obstacle("kernel", "the kernel has no cpuset controller",
			"use a kernel with CONFIG_CPUSETS, and remove cgroup_disable=cpuset from its command line")
	}
}

func (c check) checkKubeletVersion() {
	found, err := version.ParseGeneric(c.Info.KubeletVersion)
	if err != nil {
		c.unknown("kubelet", "the kubelet's version cannot be read: "+err.Error())
	} else if found.LessThan(OldestKubelet) {
		c.obstacle("kubelet", "the kubelet is "+c.Info.KubeletVersion, fmt.Sprintf("upgrade it to %v or later", OldestKubelet))
	}
}

func (c check) checkRuntime() (_ runtime, isUsable bool) {
	name, release, _ := strings.Cut(c.Info.ContainerRuntimeVersion, "://")
	known, hasNRI := runtimes[name]
	found, err := version.ParseGeneric(release)
	switch {
	case !hasNRI:
		c.obstacle("runtime", fmt.Sprintf("the container runtime is %q", c.Info.ContainerRuntimeVersion), "use containerd or CRI-O")
	case err != nil:
		c.unknown("runtime", "the container runtime's version cannot be read: "+err.Error())
	case found.LessThan(known.oldest):
		c.obstacle("runtime", fmt.Sprintf("%s %s has no NRI", name, release), fmt.Sprintf("upgrade it to %v or later", known.oldest))
		return known, false
	}
	return known, hasNRI
}

func (c check) checkSockets(runtime runtime) {
	listening, err := c.listeningSockets()
	if err != nil {
		c.unknown("nri", "the node's sockets cannot be listed: "+err.Error())
		return
	}
	if !slices.Contains(listening, canonical(c.NRISocket)) {
		advice := fmt.Sprintf("set %s in the container runtime's configuration, and restart the runtime", runtime.nriSetting)
		if other := socketNamed(listening, "nri.sock"); other != "" {
			advice = "set the chart's value paths.nriSocket to " + other
		}
		c.obstacle("nri", "nothing listens on NRI's socket, "+c.NRISocket, advice)
	}
	given := canonical(c.RuntimeSocket)
	right := socketNamed(listening, runtime.socketName)
	switch {
	case slices.Contains(listening, k3sSocket):
		right = k3sSocket
	case slices.Contains(listening, given) && (right == "" || path.Base(given) == runtime.socketName):
		right = given
	}
	if right == "" {
		c.obstacle("runtime", "nothing listens on the runtime's socket, "+c.RuntimeSocket,
			"set the chart's value paths.runtimeSocket to the kubelet's containerRuntimeEndpoint")
	} else if right != given {
		c.obstacle("runtime", "the runtime's socket is not "+c.RuntimeSocket, "set the chart's value paths.runtimeSocket to "+right)
	}
}

func (c check) listeningSockets() (paths []string, _ error) {
	proc, err := procfs.NewFS(filepath.Join(c.Root, "proc"))
	if err != nil {
		return nil, err
	}
	sockets, err := proc.NetUNIX()
	if err != nil {
		return nil, err
	}
	for _, socket := range sockets.Rows {
		if socket.Flags&acceptsConnections != 0 {
			paths = append(paths, canonical(socket.Path))
		}
	}
	return paths, nil
}

// canonical relies on /var/run being a link to /run.
func canonical(socket string) string {
	if rest, isLinked := strings.CutPrefix(socket, "/var/run/"); isLinked {
		return "/run/" + rest
	}
	return socket
}

// socketNamed returns the first below /run that has this file name, or nothing.
func socketNamed(sockets []string, name string) string {
	for _, socket := range sockets {
		if path.Base(socket) == name && strings.HasPrefix(socket, "/run/") {
			return socket
		}
	}
	return ""
}
