package placement_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.uber.org/goleak"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	_ "github.com/berth/berth/internal/testing/seeded"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

const (
	gpu     = "example.com/gpu"
	nic     = "example.com/nic"
	nvme    = "example.com/nvme"
	twoCPUs = "cpu=2 memory=1Gi"
	withGPU = twoCPUs + " " + gpu + "=1"
	onePair = gpu + "=1 " + nic + "=1"
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	goleak.VerifyTestMain(m)
}

func viewOf(t expect.T, config berth.Config) *planner.View {
	t.Helper()
	view, err := planner.New(config.ForPlanner())
	expect.NoError(t, err)
	return view
}

func alignmentOf(s *ledger.Snapshot, pod types.UID) planner.Alignment {
	return planner.GrantOf(s, s.Pod(pod)).Alignments()[0]
}

// flatConfig has one NUMA node with the CPUs 0-9, of which 0 is reserved.
func flatConfig(t expect.T, offline ...int) berth.Config {
	t.Helper()
	shape := topology.Synthetic{CoresPerCache: 10, MemoryPerNode: 32 << 30, Offline: cpuset.New(offline...)}
	return testnode.Config(t, shape)
}

// strictConfig is flatConfig with a shared pool that can run out.
func strictConfig(t expect.T, offline ...int) berth.Config {
	t.Helper()
	config := flatConfig(t, offline...)
	config.CPU.Options.StrictCPUReservation = true
	return config
}

func reconfigure(r *testnode.Rig, config berth.Config) berth.Report {
	r.T.Helper()
	report, err := r.Reconfigure(r.T.Context(), config)
	expect.NoError(r.T, err)
	expect.NoError(r.T, r.Snapshot().Check())
	return report
}

func restart(r *testnode.Rig, config berth.Config) *testnode.Rig {
	r.T.Helper()
	r.Stop()
	config.FS = r.Setup.FS
	return testnode.Open(r.T, config)
}

// resize resizes pod a, and returns the places as CPUs/memory nodes.
func resize(r *testnode.Rig, containers ...string) string {
	r.T.Helper()
	grant, err := r.Resize(r.T.Context(), testpod.New("a", containers...))
	expect.NoError(r.T, errors.Join(err, r.Snapshot().Check()))
	var places []string
	for _, place := range grant.Containers() {
		places = append(places, fmt.Sprintf("%v/%v", place.CPUs, place.Mems))
	}
	return strings.Join(places, " ")
}

func refuseResize(r *testnode.Rig, containers ...string) *berth.Refusal {
	r.T.Helper()
	_, err := r.Resize(r.T.Context(), testpod.New("a", containers...))
	return expect.ErrorAs[*berth.Refusal](r.T, err)
}

func cpus(count string) string { return "cpu=" + count + " memory=1Gi" }

func reservation(node int, memory string) memorymanager.Reservation {
	return memorymanager.Reservation{Node: node, Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse(memory)}}
}

// A sim is a view that keeps the pods that it admits. Resizes, repairs and plugins' preferences need a testnode.Rig.
type sim struct {
	*planner.View

	t expect.T
}

func simulate(t expect.T, config berth.Config) *sim {
	t.Helper()
	return &sim{viewOf(t, config), t}
}

func (s *sim) try(pod *v1.Pod, options ...planner.PlaceOption) (planner.Grant, error) {
	s.t.Helper()
	with, err := s.With(context.Background(), pod, options...)
	if err != nil {
		return planner.Grant{}, err
	}
	s.View = with
	expect.NoError(s.t, s.Snapshot().Check())
	return planner.GrantOf(s.Snapshot(), s.Snapshot().Pod(pod.UID)), nil
}

func (s *sim) admit(name string, containers ...string) planner.Grant {
	s.t.Helper()
	return s.admitAs("", name, containers...)
}

func (s *sim) admitAs(className, name string, containers ...string) planner.Grant {
	s.t.Helper()
	grant, err := s.try(testpod.InClass(className, name, containers...))
	expect.NoError(s.t, err)
	return grant
}

func (s *sim) refuse(name string, containers ...string) *berth.Refusal {
	s.t.Helper()
	_, err := s.try(testpod.New(name, containers...))
	return expect.ErrorAs[*berth.Refusal](s.t, err)
}

func (s *sim) fit(query planner.FitQuery, container string, options ...planner.PlaceOption) planner.Verdict {
	s.t.Helper()
	verdict, err := s.Fit(context.Background(), testpod.New("new", container), query, options...)
	expect.NoError(s.t, err)
	return verdict
}

func (s *sim) pool(resource v1.ResourceName) ledger.DevicePool {
	pool, _ := s.Snapshot().Usage().Pool(resource)
	return pool
}

// offer lists devices as a plugin would. Those that pathOf knows have their PCI paths.
func (s *sim) offer(resource v1.ResourceName, devices []*api.Device) {
	s.t.Helper()
	var offers []ledger.Offer
	for _, listed := range devices {
		device := ledger.Device{ID: listed.GetID(), PCI: pathOf(listed.GetID())}
		for _, node := range listed.GetTopology().GetNodes() {
			bitset.Add(&device.Nodes, int(node.GetID()))
		}
		offers = append(offers, ledger.Offer{Device: device, Healthy: listed.GetHealth() == api.Healthy})
	}
	inventory, err := ledger.NewInventory(resource, ledger.Plugin{Instance: 1}, offers)
	expect.NoError(s.t, err)
	s.rebuild(inventory, "")
}

// disconnect has a resource's plugin go away.
func (s *sim) disconnect(resource v1.ResourceName) { s.rebuild(s.pool(resource).Disconnected(), "") }

// terminate releases a pod while its container c0 runs.
func (s *sim) terminate(pod types.UID) { s.rebuild(nil, pod) }

// rebuild sets an inventory unless it is nil, and makes a pod terminating unless the UID is empty.
func (s *sim) rebuild(inventory *ledger.Inventory, terminating types.UID) {
	s.t.Helper()
	var parts ledger.Parts
	for _, pool := range s.Snapshot().Usage().Devices {
		parts.Inventories = append(parts.Inventories, pool.Inventory)
	}
	if inventory != nil {
		parts.Inventories = append(parts.Inventories, inventory)
	}
	for _, pod := range s.Snapshot().Pods() {
		presence := pod.Presence()
		if pod.UID == terminating {
			presence = ledger.Presence{Phase: ledger.Terminating, Running: []string{"c0"}}
		}
		parts.Pods = append(parts.Pods, pod.Clone())
		parts.Presences = append(parts.Presences, presence)
	}
	var err error
	s.View, err = s.Assemble(parts)
	expect.NoError(s.t, err)
}
