package berth_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/class"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// classesOf takes the items of a YAML list.
func classesOf(t failer, items string) class.Config {
	t.Helper()
	classes, err := berthconfig.Parse([]byte("classes: [" + items + "]"))
	must(t, err)
	return classes
}

func (r *rig) admitAs(className, name string, containers ...string) berth.Grant {
	r.t.Helper()
	grant, err := r.Admit(r.t.Context(), testpod.InClass(className, name, containers...))
	must(r.t, errors.Join(err, r.Snapshot().Check()))
	return grant
}

func (r *rig) setClasses(items string) {
	r.t.Helper()
	_, err := r.SetClasses(r.t.Context(), classesOf(r.t, items))
	must(r.t, err)
}

func equal[T comparable](t failer, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func TestAClassThatTheNodeCannotServeIsAnError(t *testing.T) {
	for fields, change := range map[string]func(*berth.Config){
		"cpus: shared-local":                    func(c *berth.Config) { c.CPU = cpumanager.Config{} },
		"cpuKind: performance":                  func(c *berth.Config) { c.CPU = cpumanager.Config{} },
		"cpuOptions: {full-pcpus-only: 'true'}": func(c *berth.Config) { c.CPU = cpumanager.Config{} },
		"cpuOptions: {align-by-socket: 'true'}": func(*berth.Config) {},
		"memory: split":                         func(c *berth.Config) { c.Memory = memorymanager.Config{} },
		"cpuKind: isolated":                     func(c *berth.Config) { c.Machine.Isolated = c.Machine.CPUs },
	} {
		config := smallConfig(t)
		config.Classes = classesOf(t, "{name: x, "+fields+"}")
		change(&config)
		field, _, _ := strings.Cut(fields, ":")
		_, err := berth.Open(t.Context(), config)
		if !errors.Is(err, berth.ErrInvalidConfig) || !strings.Contains(err.Error(), `class "x": `+field) {
			t.Errorf("%s: got %v", fields, err)
		}
	}
}

// A kubelet changes a ConfigMap's volume by replacing a link to a folder.
func TestRunFollowsAConfigMap(t *testing.T) {
	dir := t.TempDir()
	publish := func(version, text string) {
		must(t, os.Mkdir(filepath.Join(dir, version), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, version, "classes.yaml"), []byte(text), 0o600))
		must(t, os.Symlink(version, filepath.Join(dir, "new")))
		must(t, os.Rename(filepath.Join(dir, "new"), filepath.Join(dir, "..data")))
	}
	publish("1", "classes: [{name: a, cpus: shared}]")
	must(t, os.Symlink("..data/classes.yaml", filepath.Join(dir, "classes.yaml")))
	config := smallConfig(t)
	config.Memory = memorymanager.Config{}
	must(t, berthconfig.Follow(&config, filepath.Join(dir, "classes.yaml")))
	r := open(t, config)
	cpusOf := func(pod string) int { return r.admitAs("a", pod, twoCPUs).Container("c0").CPUs.Size() }
	awaitError := func(part string) {
		eventually(t, part, func() bool { return strings.Contains(fmt.Sprint(r.ReloadError()), part) })
	}

	publish("2", "classes: [{name: a, cpus: sharred}]")
	awaitError("sharred")
	publish("3", "classes: [{name: a, memory: split}]")
	awaitError("memoryManagerPolicy")
	equal(t, "under the last good file", cpusOf("first"), 0)

	publish("4", "classes: [{name: a}]")
	awaitError("<nil>")
	equal(t, "under the new file", cpusOf("second"), 2)
	equal(t, "the earlier pod", cpusOf("first"), 0)

	_, err := r.Reconfigure(t.Context(), config)
	must(t, err)
	equal(t, "after a change of the machine", cpusOf("third"), 2)
}

func TestFormat2IsWrittenOnlyWhileItIsNeeded(t *testing.T) {
	config := smallConfig(t)
	config.FS = nil
	config.StateDir = t.TempDir()
	expect := func(when string, version int) {
		t.Helper()
		text, err := os.ReadFile(filepath.Join(config.StateDir, "ledger.jsonl"))
		must(t, err)
		header, _, _ := strings.Cut(string(text), "\n")
		equal(t, when+", "+header, strings.Contains(header, fmt.Sprintf(`"version":%d`, version)), true)
	}
	r := open(t, config)
	r.admitAs("a", "plain", twoCPUs)
	expect("without classes", 1)
	r.setClasses("{name: a}")
	expect("with classes", 2)
	r.admitAs("a", "classy", twoCPUs)
	r.setClasses("")
	expect("with a pod of a class", 2)
	r.close()

	r = open(t, config)
	expect("after a restart", 2)
	r.sweep(listing("plain"))
	expect("once that has gone", 1)
	r.close()
	open(t, config).expect("plain:active")
}

func TestAClassThatPinsNothingOutlastsAPowerCut(t *testing.T) {
	config := smallConfig(t)
	config.Classes = classesOf(t, "{name: a, cpus: shared, memory: unpinned}")
	r := open(t, config)
	r.admitAs("a", "p", twoCPUs)
	config.FS = r.disk().PowerCut(func(int) int { return 0 })
	config.Classes = classesOf(t, "{name: a}")
	equal(t, "its CPUs", open(t, config).admitAs("a", "p", twoCPUs).Container("c0").CPUs.String(), "")
}

func TestAnEncodedViewKnowsClasses(t *testing.T) {
	config := smallConfig(t)
	config.Machine.Isolated = cpuset.New(7, 15)
	config.Classes = classesOf(t, `
		{name: wide, topologyPolicy: fewest-numa-nodes, topologyScope: pod, memory: split, devicePairing: required},
		{name: fast, namespaces: [telco], cpus: exclusive-and-shared, cpuKind: isolated, cpuOptions: {full-pcpus-only: true}}`)
	config.Classes.Default = "wide"
	r := open(t, config)
	r.admit("p", "cpu=2 memory=40Gi")
	data, err := r.View().Encode()
	must(t, err)
	view, err := planner.Decode(data)
	must(t, err)
	got, want := view.Snapshot().Pod("p"), r.Snapshot().Pod("p")
	if !reflect.DeepEqual(view.Config().Classes, config.Classes) || !reflect.DeepEqual(got.Class, want.Class) {
		t.Errorf("it has the classes %+v, and the pod %+v", view.Config().Classes, got.Class)
	}
	equal(t, "the pod's memory", fmt.Sprint(got.Memory()), "[{0 [{memory 21474836480}]} {1 [{memory 21474836480}]}]")

	place := planner.Place{Container: "c0", Mems: cpuset.New(0, 1)}
	view, err = view.WithAt(testpod.New("q", "cpu=500m memory=20Gi"), place)
	must(t, err)
	equal(t, "the blocks of a pod at a given place", len(view.Snapshot().Pod("q").Memory()), 2)
}

func TestPreemptionGoesByTheClass(t *testing.T) {
	config := smallConfig(t)
	config.Machine.Isolated = cpuset.New(7, 15)
	config.Classes = classesOf(t, "{name: fast, cpuKind: isolated}")
	r := open(t, config)
	r.admitAs("fast", "holder", twoCPUs)
	r.admit("bystander", twoCPUs)
	pod := testpod.InClass("fast", "urgent", twoCPUs)
	pod.Spec.Priority = new(int32(10))
	eviction, err := r.View().Preempt(t.Context(), pod, nil)
	must(t, err)
	equal(t, "the victims", fmt.Sprint(eviction.Victims), "[holder]")

	pod.Annotations[class.Annotation] = "faster"
	_, err = r.View().Preempt(t.Context(), pod, nil)
	equal(t, "the reason", refusalIn(t, err).Reason, ledger.InvalidClass)
}

func TestAPreferenceNeverBreaksARequiredPair(t *testing.T) {
	for preferred, want := range map[string]string{"GPU-a": "GPU-b::1 0000:22:00.0", "GPU-c": "GPU-c 0000:32:00.0"} {
		config := pcieConfig(t)
		config.Classes = classesOf(t, "{name: paired, devicePairing: required}")
		r := openWithPlugins(t, config)
		r.plugPairs(preferring(preferred))
		equal(t, "preferring "+preferred, allDevices(r.admitAs("paired", "p", onePair).Container("c0")), want)
	}
}

// On one NUMA node, its cpuset is the same before and after.
func TestAMixedContainerThatIsPinnedLateIsToldToLiftItsQuota(t *testing.T) {
	config := staticConfig(t, topology.Synthetic{CoresPerCache: 4, MemoryPerNode: 32 << 30})
	config.Classes = classesOf(t, "{name: mixed, cpus: exclusive-and-shared, memory: unpinned}")
	config.Runtime = &mover{}
	node, err := berth.Open(t.Context(), config)
	must(t, err)
	defer node.Close()
	must(t, node.Track(t.Context(), "p", types.NamespacedName{Namespace: "default", Name: "p"}))
	options, err := node.PrepareUndeclared(t.Context(), "p", "c0")
	must(t, errors.Join(err, node.ContainerStarted(t.Context(), "p", "c0", "id")))
	_, err = node.Admit(t.Context(), testpod.InClass("mixed", "p", "cpu=1500m memory=1Gi"))
	must(t, err)
	moves := node.PendingMoves()
	if len(moves) != 1 || !moves[0].Exclusive || !moves[0].CPUs.Equals(options.CPUs) {
		t.Errorf("it started on %v, and its moves are %+v", options.CPUs, moves)
	}
}
