package isolation

import (
	"context"
	"path"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
)

const classes = `
{name: plain, isolation: none},
{name: quiet, isolation: unbalanced, interrupts: away, wakeLatency: 0s},
{name: poll, isolation: partition, threads: one-per-core, wakeLatency: 20us},
{name: cores, threads: one-per-core},
{name: away, interrupts: away},
{name: mixed, cpus: exclusive-and-shared}`

// A rig has a real node on the machine testnode.Small, and a reconciler whose rounds the test runs.
type rig struct {
	*testnode.Rig
	*model
	config     Config
	reconciler *Reconciler
}

func cgroupOf(c berth.RunningContainer) string {
	return path.Join("/kubepods", "pod"+string(c.Pod), c.ID)
}

func openNode(t testing.TB) *testnode.Rig {
	config := testnode.SmallConfig(t)
	config.Classes = testclass.Parse(t, classes)
	return testnode.Open(t, config)
}

func newRig(t testing.TB) *rig {
	r := &rig{Rig: openNode(t), model: newModel(16, 4)}
	r.config = Config{RunDir: t.TempDir(), CgroupOf: cgroupOf, PartitionsByDefault: true}
	r.restart()
	return r
}

func (r *rig) restart() { r.reconciler = newReconciler(r.config, r.model) }

func quietly(t testing.TB) context.Context { return klog.NewContext(t.Context(), klog.Logger{}) }

func (r *rig) round(starts ...start) *Status {
	return r.reconciler.reconcile(quietly(r.T), goalOf(r.Snapshot(), r.config), starts)
}

// runReconciler leaves the model to another goroutine, until stop has returned.
func (r *rig) runReconciler(node Node) (stop func()) {
	ctx, cancel := context.WithCancel(quietly(r.T))
	var running sync.WaitGroup
	running.Go(func() { r.reconciler.Run(ctx, node) })
	return func() { cancel(); running.Wait() }
}

func (r *rig) mustRound(starts ...start) {
	r.T.Helper()
	expect.NoError(r.T, r.round(starts...).err())
}

// create does what a runtime and a host do up to BeforeStart.
func (r *rig) create(pod types.UID, name, id string) start {
	r.T.Helper()
	c := berth.RunningContainer{Pod: pod, Name: name, ID: id}
	_, err := r.PrepareContainer(r.T.Context(), pod, name)
	expect.NoError(r.T, err)
	expect.NoError(r.T, r.ContainerStarted(r.T.Context(), pod, name, id))
	r.addCgroup(path.Dir(cgroupDir+cgroupOf(c)), true)
	if !r.config.CreatesCgroups {
		r.addCgroup(cgroupDir+cgroupOf(c), true)
	}
	return start{container: c}
}

// run starts a pod of 2 CPUs, whose container has the pod's name as its id.
func (r *rig) run(className, pod string) {
	r.T.Helper()
	r.MustAdmitAs(className, pod, "cpu=2 memory=1Gi")
	r.mustRound(r.create(types.UID(pod), "c0", pod))
}

// end leaves the pod's cgroups, which the runtime and the kubelet remove later.
func (r *rig) end(pod string) {
	r.T.Helper()
	expect.NoError(r.T, r.ContainerStopped(r.T.Context(), pod))
	expect.NoError(r.T, r.Release(r.T.Context(), types.UID(pod)))
}

// expectPartitions takes texts such as "poda/a root 1,9".
func (r *rig) expectPartitions(wanted ...string) {
	r.T.Helper()
	want := map[string]string{}
	for _, text := range wanted {
		cgroup, value, _ := strings.Cut(text, " ")
		want[path.Join(podsCgroup, cgroup)] = value
	}
	expectSame(r.T, r.partitions(), want)
}

func (r *rig) expectConfinement(cpus string) {
	r.T.Helper()
	expect.Equal(r.T, r.files[podsCgroup+"/burstable/"+cpusFile], cpus)
	expect.Equal(r.T, r.files[podsCgroup+"/besteffort/"+cpusFile], cpus)
}

func expectSame(t testing.TB, got, want map[string]string) {
	t.Helper()
	if lines := differences(got, want); lines != nil {
		t.Fatal(strings.Join(lines, "\n"))
	}
}
