// Package model_test runs seeded histories of a host's calls against a whole Node, among a runtime, a
// host, plugins and a disk that fail. After each step it checks the promises against a model of the
// world: above all, where the containers really are.
package model_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	draapi "k8s.io/kubelet/pkg/apis/dra/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

var (
	histories = flag.Int("histories", 60, "how many histories to run; a subtest's name is its seed")
	patience  = flag.Duration("patience", 25*time.Second, "how long a container may take to get to its place")
)

const (
	stepsPerHistory = 50
	gpu             = "example.com/gpu"
	nic             = "example.com/nic"
	driver          = "net.example.com"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	os.Exit(m.Run())
}

// A pod is what the host knows of one that has been admitted.
type pod struct {
	manifest *v1.Pod
	// holds is what Berth has acknowledged.
	holds string
	// class is the one that it was admitted under.
	class *class.Class
	// These are set once it has been seen to have, or to wait for, exclusive CPUs or pinned memory.
	wantsCPUs, wantsMemory bool
	// next is the index of the container that starts next.
	next    int
	deleted bool
	// hasSandbox is set once its claims have been prepared in this boot.
	hasSandbox bool
}

type history struct {
	*rand.Rand
	t   *testing.T
	dir string
	log []string

	world    *world
	config   berth.Config
	disk     *faultfs.FS
	diskFull bool
	pods     []*pod
	serial   int
	boots    int
	// sockets have one NUMA node each. Only the first two have devices.
	sockets int
	// everOffline are CPUs that a container can lack without being confined: it was let go without them.
	everOffline cpuset.CPUSet
	// gpuSeries changes when the GPUs are swapped for others.
	gpuSeries int
	// oldView is what a scheduler that lags behind plans on.
	oldView *planner.View
	// lastHint is the latest that a pod has carried.
	lastHint string

	node   *berth.Node
	client *podresources.Client
	// plugins are those for GPUs and NICs, or none.
	plugins []*berthtest.Plugin
	stop    func()
	// swept is set once this process has been told which containers run.
	swept bool
}

func TestHistories(t *testing.T) {
	for seed := range *histories {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			h := newHistory(t, uint64(seed))
			for range stepsPerHistory {
				steps[h.IntN(len(steps))](h)
				h.check()
			}
			h.healAll()
			h.sweep()
			h.check()
		})
	}
}

func newHistory(t *testing.T, seed uint64) *history {
	h := &history{
		Rand: rand.New(rand.NewPCG(seed, 0)), t: t, dir: filepath.Dir(testnode.Socket(t)), disk: &faultfs.FS{},
		world: &world{healed: make(chan struct{}), inSandbox: sets.New[types.UID]()},
	}
	listener, err := podresources.Listen(t.Context(), filepath.Join(h.dir, "dra.sock"))
	h.must(err)
	server := grpc.NewServer()
	draapi.RegisterDRAPluginServer(server, h.world)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)

	h.sockets = pick(h, 2, 2, 3)
	h.config = h.drawConfig()
	h.open()
	t.Cleanup(func() { h.stop() })
	h.plug()
	h.oldView = h.node.View()
	return h
}

func (h *history) note(words ...string) { h.log = append(h.log, strings.Join(words, " ")) }

func (h *history) fail(problem string) {
	h.t.Helper()
	h.t.Fatalf("%s\nafter:\n%s", problem, strings.Join(h.log, "\n"))
}

func (h *history) must(err error) {
	h.t.Helper()
	if err != nil {
		h.fail(err.Error())
	}
}

func (h *history) oneIn(n int) bool { return h.IntN(n) == 0 }

func pick[T any](h *history, choices ...T) T { return choices[h.IntN(len(choices))] }

func (h *history) drawConfig() berth.Config {
	offline := pick(h, cpuset.New(), cpuset.New(), cpuset.New(2, 10), cpuset.New(7))
	h.everOffline = h.everOffline.Union(offline)
	shape := testnode.Small
	shape.Sockets = h.sockets
	shape.Offline = offline
	shape.MemoryPerNode = pick[int64](h, 32, 32, 18) << 30
	config := testnode.Config(h.t, shape)
	config.Machine.BootID = fmt.Sprint("boot ", h.boots)
	config.CPU.Options.StrictCPUReservation = h.oneIn(2)
	if h.oneIn(5) {
		config.CPU = cpumanager.Config{}
	}
	if h.oneIn(3) {
		config.Memory = memorymanager.Config{}
	}
	config.Alignment.Policy = pick(h, topology.PolicySingleNUMANode, topology.PolicyBestEffort, topology.PolicyRestricted)
	config.Alignment.Scope = pick(h, topology.ScopeContainer, topology.ScopePod)
	config.PodLevelResourceManagers = true
	config.FollowHints = !h.oneIn(3)
	machine := config.Machine
	machine.Isolated = pick(h, cpuset.New(), cpuset.New(3, 11, 6, 14), cpuset.New(2, 3, 5, 6, 7, 10, 11, 13, 14, 15))
	machine.Isolated = machine.Isolated.Intersection(machine.CPUs)
	machine.Efficient = pick(h, cpuset.New(), cpuset.New(4, 12))
	h.note("config:", fmt.Sprint(config.CPU, config.Memory.Policy, config.Alignment), "hints:", fmt.Sprint(config.FollowHints))
	h.note(fmt.Sprintf(
		"machine: %d nodes of %d GiB, offline {%v}, isolated {%v}, efficient {%v}",
		h.sockets, shape.MemoryPerNode>>30, offline, machine.Isolated, machine.Efficient,
	))
	config.Classes = h.drawClasses(config)
	return config
}

func (h *history) drawClasses(config berth.Config) class.Config {
	classes := testclass.Draw(h.IntN, config)
	text, err := json.Marshal(classes)
	h.must(err)
	h.note("classes:", string(text))
	return classes
}

// open starts a process: the node, its socket, and its connection to the driver. Whatever is stored, the node opens.
func (h *history) open() {
	config := h.config
	config.StateDir, config.FS = "state", h.disk
	config.Runtime, config.MoveTimeout = h.world, 20*time.Millisecond
	config.AdmissionGrace = time.Nanosecond
	config.DRA.Claims = h.world
	config.Devices.Locator = h.world
	ctx, cancel := context.WithCancel(h.t.Context())
	node, err := berth.Open(ctx, config)
	if err != nil {
		h.fail("the node does not open: " + err.Error())
	}
	socket := filepath.Join(h.dir, "berth.sock")
	listener, err := podresources.Listen(ctx, socket)
	h.must(err)
	client, err := podresources.Dial(socket)
	h.must(err)

	ended := make(chan error, 2)
	go func() { ended <- node.Run(ctx) }()
	go func() { ended <- podresources.ServeOn(ctx, listener, node, podresources.WithRateLimit(1e6, 1e6)) }()
	h.node, h.client, h.swept = node, client, false
	h.stop = func() {
		h.unplug()
		cancel()
		h.must(<-ended)
		h.must(<-ended)
		h.must(client.Close())
		if err := node.Close(); !h.diskFull {
			h.must(err)
		}
		h.stop = func() {}
	}
	h.must(node.RegisterDRADriver(ctx, dra.Endpoint{Driver: driver, Socket: filepath.Join(h.dir, "dra.sock"), Services: []string{draapi.DRAPluginService}}))
}
