package isolation

import (
	"context"
	"maps"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

func TestEachFieldHoldsAndIsUndone(t *testing.T) {
	r := newRig(t)
	first := r.values()
	r.run("", "a")
	r.run("quiet", "b")
	r.run("poll", "c")
	r.run("plain", "d")
	r.expectPartitions("poda/a root 1,9", "podb/b isolated 2,10", "podc/c root 3", "../berth/idle isolated 11")
	expect.Equal(t, r.files[affinityFile(0)], "0-1,3-9,11-15")
	expect.Equal(t, r.files[defaultAffinityFile], "fbfb")
	expect.Equal(t, r.files[latencyFile(1)]+r.files[latencyFile(10)]+r.files[latencyFile(11)], "0n/a20")

	for _, pod := range []string{"a", "b", "c", "d"} {
		r.end(pod)
		r.dropCgroup(podsCgroup + "/pod" + pod)
		r.mustRound()
	}
	expectSame(t, r.values(), first)
	_, err := os.Stat(filepath.Join(r.config.RunDir, journalFile))
	expect.Equal(t, os.IsNotExist(err), true)
}

func TestWithoutTheDefaultNothingIsTouchedUnlessAClassAsks(t *testing.T) {
	r := newRig(t)
	r.config.PartitionsByDefault = false
	r.restart()
	r.beforeWrite = func() { t.Error("it has written") }
	r.run("", "a")
	r.run("mixed", "b")
}

// cri-o#9405 and OCPBUGS-34812.
func TestASuccessorGetsTheSameCPUsWhileTheOldCgroupsRemain(t *testing.T) {
	r := newRig(t)
	r.run("quiet", "old")
	r.end("old")
	r.run("quiet", "new")
	r.dropCgroup(podsCgroup + "/podold")
	r.mustRound()
	r.expectPartitions("podnew/new isolated 1,9")
	expect.Equal(t, r.files[affinityFile(0)], "0,2-8,10-15")
}

// cri-o#10208.
func TestAnInitContainerHandsItsPartitionOn(t *testing.T) {
	r := newRig(t)
	r.MustAdmitAs("quiet", "a", "init cpu=4 memory=1Gi", "cpu=2 memory=1Gi")
	r.mustRound(r.create("a", "c0", "init"))
	r.expectPartitions("poda/init isolated 1-2,9-10")
	r.files[podsCgroup+"/poda/init/"+cpusFile] = "1-2,9-10"
	r.populated[podsCgroup+"/poda/init"] = false
	r.mustRound(r.create("a", "c1", "app")) // nobody has reported the first one's end, or removed its cgroup
	r.mustRound()
	r.expectPartitions("poda/app isolated 1,9")
}

// cri-o#9228 and cri-o#9989.
func TestTwoContainersStartAtOnce(t *testing.T) {
	r := newRig(t)
	r.MustAdmitAs("quiet", "a", "cpu=2 memory=1Gi", "cpu=2 memory=1Gi")
	r.mustRound(r.create("a", "c0", "x"), r.create("a", "c1", "y"))
	r.expectPartitions("poda/x isolated 1,9", "poda/y isolated 2,10")
	expect.Equal(t, r.files[affinityFile(0)], "0,3-8,11-15")
}

// cri-o#6145.
func TestAMaskNamesNoCPUThatCannotExist(t *testing.T) {
	expect.Equal(t, maskLike("ff,ffffffff", setOf("0,33,39-50")), "82,00000001")
}

// cluster-node-tuning-operator#396 and cri-o#6388.
func TestWhatAnAdministratorHasNarrowedStays(t *testing.T) {
	r := newRig(t)
	r.startIrqbalance("15")
	r.files[affinityFile(0)] = "0-1"
	r.files[affinityFile(1)] = "1"
	r.files[defaultAffinityFile] = "c003"
	r.files[latencyFile(2)] = "5"
	r.files[podsCgroup+"/"+exclusiveFile] = "7"
	first := r.values()
	r.run("away", "a")
	r.run("poll", "b")
	expect.Equal(t, r.bans, "1,9,15")
	expect.Equal(t, r.files[affinityFile(0)]+" "+r.files[affinityFile(1)], "0 0,14")
	expect.Equal(t, r.files[latencyFile(2)], "5")

	r.files[affinityFile(2)] = "8-9"
	first[affinityFile(2)] = "8-9"
	r.mustRound()
	expect.Equal(t, r.files[affinityFile(2)], "8")
	expect.NoError(t, r.reconciler.Release(t.Context()))
	r.dropCgroup(podsCgroup + "/poda")
	r.dropCgroup(podsCgroup + "/podb")
	expectSame(t, r.values(), first)
	expect.Equal(t, r.bans, "15") // though irqbalance has never shown another list
}

// cri-o#8834: irqbalance is never restarted, and one that is gets the bans again.
func TestANewIrqbalanceAndANewInterruptAreFound(t *testing.T) {
	r := newRig(t)
	r.run("away", "a")
	r.startIrqbalance("")
	r.addInterrupt(40, "1-2")
	r.mustRound()
	expect.Equal(t, r.bans+" "+r.files[affinityFile(40)], "1,9 2")
}

func TestAnInterruptThatCannotBeMovedIsNamedAndHoldsUpNoStart(t *testing.T) {
	r := newRig(t)
	r.managed[affinityFile(2)] = true
	r.MustAdmitAs("away", "a", "cpu=2 memory=1Gi")
	starting := r.create("a", "c0", "a")
	status := r.round(starting)
	expect.NoError(t, status.obstacleTo(starting.container))
	expect.Mentions(t, status.err(), "cannot be moved: 2 (device2)")

	r.writes = nil
	expect.Mentions(t, r.round().err(), "2 (device2)")
	expect.Equal(t, len(r.writes), 0)
}

func TestAPartitionFollowsAResize(t *testing.T) {
	r := newRig(t)
	r.run("", "a")
	for _, size := range []struct{ container, partition string }{{"cpu=4", "1-2,9-10"}, {"cpu=2", "1,9"}} {
		_, err := r.Resize(t.Context(), testpod.New("a", size.container+" memory=1Gi"))
		expect.NoError(t, err)
		r.mustRound()
		r.expectPartitions("poda/a root " + size.partition)
	}
}

func TestAnInvalidPartitionIsMadeAnew(t *testing.T) {
	r := newRig(t)
	r.run("", "a")
	r.files[podsCgroup+"/poda/a/"+partitionFile] = "root invalid (Cpu list in cpuset.cpus not exclusive)"
	r.mustRound()
	r.expectPartitions("poda/a root 1,9")
}

func TestOnlyASettingThatAClassNamesHoldsUpAStart(t *testing.T) {
	r := newRig(t)
	r.addCgroup(cgroupDir+"/other", true)
	r.files[cgroupDir+"/other/"+exclusiveFile] = "1-2"
	for pod, className := range map[string]string{"a": "", "b": "quiet"} {
		r.MustAdmitAs(className, pod, "cpu=2 memory=1Gi")
	}
	a, b := r.create("a", "c0", "a"), r.create("b", "c0", "b")
	status := r.round(a, b)
	expect.NoError(t, status.obstacleTo(a.container))
	expect.Mentions(t, status.obstacleTo(b.container), "isolation: invalid argument")
	r.expectConfinement("0,3-8,11-15")
}

func TestAStartWaitsForCPUsThatAreAboutToBeFree(t *testing.T) {
	r := newRig(t)
	const claim = cgroupDir + "/dying/" + exclusiveFile
	r.addCgroup(path.Dir(claim), false)
	r.files[claim] = "1"
	r.MustAdmitAs("quiet", "a", "cpu=2 memory=1Gi")
	starting := r.create("a", "c0", "a")
	r.beforeWrite = func() {
		if r.reconciler.Status().Failures != nil {
			r.files[claim] = ""
		}
	}
	stop := r.runReconciler(r.Node)
	expect.NoError(t, r.reconciler.BeforeStart(t.Context(), r.Node, starting.container))
	stop()
	r.expectPartitions("poda/a isolated 1,9")
}

func TestWithoutPartitionsTheQoSCgroupsAreConfined(t *testing.T) {
	r := newRig(t)
	r.makeOld()
	first := r.values()
	expect.Mentions(t, r.reconciler.CheckClass(class.Class{Isolation: class.Partition}), "isolation: ", "Linux 6.11")
	r.MustAdmit("a", "cpu=2 memory=1Gi")
	findings := r.round(r.create("a", "c0", "a")).Findings()
	expect.Equal(t, len(findings) == 1 && !findings[0].GetFault(), true)
	r.expectConfinement("0,2-8,10-15")

	r.end("a")
	r.dropCgroup(podsCgroup + "/poda")
	r.mustRound()
	expectSame(t, r.values(), first)
}

func TestAContainerInASandboxLosesNoCPUsToAnEmptyCgroup(t *testing.T) {
	r := newRig(t)
	r.MustAdmit("a", "cpu=2 memory=1Gi")
	starting := r.create("a", "c0", "a")
	r.populated[podsCgroup+"/poda/a"] = false
	expect.Mentions(t, r.round(starting).err(), "gVisor")
	expect.Mentions(t, r.round().err(), "gVisor")
	r.expectPartitions()
	r.expectConfinement("0,2-8,10-15")
}

func TestACgroupThatTheRuntimeNeverUsesGivesItsCPUsBack(t *testing.T) {
	r := newRig(t)
	r.config.CreatesCgroups = true
	r.restart()
	r.run("quiet", "a")
	r.mustRound()
	r.expectPartitions("poda/a isolated 1,9")
	for c, since := range r.reconciler.memory.emptySince {
		r.reconciler.memory.emptySince[c] = since.Add(-emptyGrace)
	}
	for range 2 {
		expect.Mentions(t, r.round().err(), "gVisor")
		r.expectPartitions()
	}
	// That instance was abandoned, which is no obstacle to the next.
	next := r.create("a", "c0", "next")
	expect.NoError(t, r.round(next).obstacleTo(next.container))
	r.expectPartitions("poda/next isolated 1,9")
}

func TestAPodsOwnPoolIsConfinedInstead(t *testing.T) {
	r := newRig(t)
	config := testnode.SmallConfig(t)
	config.PodLevelResourceManagers = true
	config.Alignment.Scope = topology.ScopePod
	r.Rig = testnode.Open(t, config)
	r.MustAdmit("a", "pod cpu=2 memory=1Gi", "")
	expect.Mentions(t, r.round(r.create("a", "c0", "a")).err(), "pod-level resources")
	r.expectPartitions()
	r.expectConfinement("0,2-8,10-15")
}

func TestNoOrdinaryCPULosesItsLoadBalancingUnasked(t *testing.T) {
	r := newRig(t)
	r.files[cpuDir+"/isolated"] = "1-3,9"
	r.run("", "all")
	r.run("quiet", "asks")
	r.MustAdmit("some", "cpu=2 memory=1Gi")
	expect.Mentions(t, r.round(r.create("some", "c0", "some")).err(), "isolcpus")
	r.expectPartitions("podall/all isolated 1,9", "podasks/asks isolated 2,10")
	r.expectConfinement("0,4-8,12-15")
}

func TestAProcessThatCannotSeeTheInterruptsKeepsTheirFirstValues(t *testing.T) {
	r := newRig(t)
	first := r.values()
	r.run("away", "a")
	r.end("a")
	r.dropCgroup(podsCgroup + "/poda")
	moved := maps.Clone(r.files)
	maps.DeleteFunc(r.files, func(file, _ string) bool { return strings.HasPrefix(file, irqDir) })
	r.restart()
	expect.Mentions(t, r.round().err(), "cannot write /proc/irq")

	maps.DeleteFunc(moved, func(file, _ string) bool { return !strings.HasPrefix(file, irqDir) })
	maps.Copy(r.files, moved)
	r.restart()
	r.mustRound()
	expectSame(t, r.values(), first)
}

func TestACgroupThatWasMadeForAStartThatFailsIsRemoved(t *testing.T) {
	r := newRig(t)
	r.config.CreatesCgroups = true
	r.restart()
	r.run("quiet", "a")
	r.expectPartitions("poda/a isolated 1,9")
	expect.NoError(t, r.ContainerStopped(t.Context(), "a"))
	r.mustRound()
	_, exists := r.populated[podsCgroup+"/poda/a"]
	expect.Equal(t, exists, false)
}

// A damagedNode has the pods of another, in a ledger that awaits its adoption.
type damagedNode struct {
	Node
	snapshot *state.Snapshot
}

func (n damagedNode) Snapshot() *state.Snapshot { return n.snapshot }

func damage(t *testing.T, node Node) damagedNode {
	s := node.Snapshot()
	parts := ledger.Parts{Allocatable: s.Allocatable(), Incomplete: true}
	for _, pod := range s.Pods() {
		parts.Pods = append(parts.Pods, pod.Clone())
		parts.Presences = append(parts.Presences, ledger.Presence{Phase: pod.Phase()})
	}
	damaged, err := ledger.Assemble(parts)
	expect.NoError(t, err)
	return damagedNode{node, damaged}
}

func TestWhileTheLedgerIsDamagedOnlyAPodWithoutNamedSettingsStarts(t *testing.T) {
	r := newRig(t)
	r.MustAdmitAs("quiet", "a", "cpu=2 memory=1Gi")
	r.MustAdmit("b", "cpu=2 memory=1Gi")
	a, b := r.create("a", "c0", "a").container, r.create("b", "c0", "b").container
	r.beforeWrite = func() { t.Error("it has written") }
	node := damage(t, r.Node)
	defer r.runReconciler(node)()
	expect.Mentions(t, r.reconciler.BeforeStart(t.Context(), node, a), "have yet to be adopted")
	expect.NoError(t, r.reconciler.BeforeStart(t.Context(), node, b))
}

// The sample never changes, since an upgrade leaves the settings in place for the next release to undo.
func TestAStoredJournalIsUndone(t *testing.T) {
	const sample = `{"boot": "first", "podsCgroup": "/sys/fs/cgroup/kubepods", "settings": {
		"/proc/irq/0/smp_affinity_list": {"first": "0-3", "written": ["0-3", "0,2-3"]},
		"/sys/fs/cgroup/kubepods/cpuset.cpus.exclusive": {"first": "", "written": ["", "1"]}},
	"partitions": [{"cgroup": "/sys/fs/cgroup/kubepods/a", "created": true, "container": {"Pod": "a", "Name": "c", "ID": "a"}}]}`
	r := newRig(t)
	first := r.values()
	first[affinityFile(0)] = "0-3"
	r.files[affinityFile(0)] = "0,2-3"
	r.addCgroup(podsCgroup+"/a", false)
	r.files[podsCgroup+"/"+exclusiveFile] = "1"
	r.files[podsCgroup+"/a/"+exclusiveFile] = "1"
	r.files[podsCgroup+"/a/"+partitionFile] = balanced
	expect.NoError(t, os.WriteFile(filepath.Join(r.config.RunDir, journalFile), []byte(sample), 0o600))
	r.mustRound()
	expectSame(t, r.values(), first)
}

func TestAnEarlierBootsFirstValuesAreNotWritten(t *testing.T) {
	r := newRig(t)
	r.run("away", "a")
	r.end("a")
	r.files[bootIDFile] = "second"
	after := r.values() // as it happens, the administrator now narrows the same
	r.restart()
	r.mustRound()
	expectSame(t, r.values(), after)
}

func TestNothingIsChangedBeforeItsFirstValueIsStored(t *testing.T) {
	r := newRig(t)
	r.config.RunDir = filepath.Join(os.DevNull, "state")
	r.restart()
	r.MustAdmitAs("quiet", "a", "cpu=2 memory=1Gi")
	starting := r.create("a", "c0", "a")
	first := r.values()
	expect.Mentions(t, r.round(starting).obstacleTo(starting.container), "first values")
	expectSame(t, r.values(), first)
}

func TestRunFollowsTheLedger(t *testing.T) {
	r := newRig(t)
	r.MustAdmitAs("quiet", "a", "cpu=2 memory=1Gi")
	r.MustAdmit("shared", "burstable cpu=1")
	pinned := r.create("a", "c0", "a").container
	expect.NoError(t, r.reconciler.BeforeStart(t.Context(), r.Node, berth.RunningContainer{Pod: "shared", Name: "c0", ID: "s"}))

	undone := make(chan struct{})
	ctx, stop := context.WithCancel(quietly(t))
	r.afterWrite = func() {
		if strings.HasSuffix(r.writes[len(r.writes)-1], "default_smp_affinity") && r.files[defaultAffinityFile] == "ffff" {
			stop()
		}
	}
	r.writes = []string{""}
	go func() { r.reconciler.Run(ctx, r.Node); close(undone) }()
	expect.NoError(t, r.reconciler.BeforeStart(t.Context(), r.Node, pinned))
	r.end("a")
	<-undone
	r.expectPartitions()
}
