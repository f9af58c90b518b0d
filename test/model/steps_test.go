package model_test

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/class"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

// steps are drawn evenly, so a likelier one is listed more often.
var steps = slices.Concat(
	slices.Repeat([]func(*history){(*history).admit}, 5),
	slices.Repeat([]func(*history){(*history).start}, 9),
	slices.Repeat([]func(*history){(*history).stopContainer, (*history).deletePod, (*history).sweep, (*history).healAll}, 2),
	slices.Repeat([]func(*history){(*history).compareWithDecodedView}, 2),
	[]func(*history){
		(*history).track, (*history).resize, (*history).badSweep, (*history).restart, (*history).reboot, (*history).reconfigure,
		(*history).plug, (*history).plug, (*history).unplug, (*history).fillDisk, (*history).breakRuntime,
		(*history).changeClasses, (*history).editAnnotation, (*history).restartWithOtherClasses, (*history).damageLedger,
		(*history).restartWithOtherMemory, (*history).compareWithRestart,
	},
)

const (
	twoCPUs = "cpu=2 memory=1Gi"
	onePair = gpu + "=1 " + nic + "=1"
)

// wideShapes have more memory than one NUMA node.
var wideShapes = [][]string{
	{"cpu=1 memory=40Gi"},
	{"cpu=2 memory=34Gi", "", "pod cpu=4 memory=44Gi"},
	{"cpu=1 memory=1Gi", "", "pod cpu=2500m memory=36Gi"},
}

var shapes = append([][]string{
	{""},
	{"burstable cpu=1"},
	{"cpu=1 memory=1Gi"},
	{twoCPUs},
	{"cpu=2500m memory=1Gi"},
	{twoCPUs, "cpu=500m memory=1Gi"},
	{"init cpu=4 memory=1Gi", twoCPUs},
	{twoCPUs + " " + gpu + "=1"},
	{gpu + "=1", gpu + "=1"},
	{"cpu=4 memory=20Gi"},
	{"init cpu=1 memory=1Gi", "init " + twoCPUs, "cpu=500m memory=10Gi"},
	{twoCPUs + " " + onePair},
	{"init " + onePair, gpu + "=1"},
	{"cpu=4 memory=1Gi " + gpu + "=3"},
	{"sidecar", "init " + twoCPUs, "", "pod cpu=4 memory=4Gi"},
	{onePair, "pod cpu=2 memory=2Gi"},
}, wideShapes...)

func (h *history) newManifest() *v1.Pod {
	h.serial++
	shape := pick(h, shapes...)
	className := testclass.Name(h.IntN)
	for _, c := range h.config.Classes.Classes {
		// Chance alone would seldom bring such a class and such a pod together.
		if c.Memory == class.Split && c.TopologyPolicy != topology.PolicySingleNUMANode && h.oneIn(3) {
			className, shape = c.Name, pick(h, wideShapes...)
		}
	}
	manifest := testpod.InClass(className, fmt.Sprint("p", h.serial), shape...)
	if h.oneIn(4) {
		manifest.Spec.ResourceClaims = []v1.PodResourceClaim{{Name: "nic", ResourceClaimName: &manifest.Name}}
		manifest.Spec.Containers[0].Resources.Claims = []v1.ResourceClaim{{Name: "nic"}}
	}
	h.note("new pod", manifest.Name, className, fmt.Sprintf("%q, claims: %d", shape, len(manifest.Spec.ResourceClaims)))
	return manifest
}

func (h *history) livePod() *pod {
	live := slices.DeleteFunc(slices.Clone(h.pods), func(p *pod) bool { return p.deleted })
	if len(live) == 0 {
		return nil
	}
	return pick(h, live...)
}

// excused fails the test unless the error is a refusal, or comes from a full disk. It reports whether there is one.
func (h *history) excused(err error) bool {
	h.t.Helper()
	if _, refused := errors.AsType[*berth.Refusal](err); !refused && (!h.diskFull || !errors.Is(err, syscall.ENOSPC)) {
		h.must(err)
	}
	if err != nil {
		h.note("  ", err.Error())
	}
	return err != nil
}

func (h *history) admit() {
	manifest := h.newManifest()
	h.addHint(manifest)
	verdict, err := h.node.Fit(manifest, berth.FitQuery{})
	h.must(err)
	before := h.node.Snapshot()
	_, err = h.node.Admit(h.t.Context(), manifest)
	if !h.excused(err) {
		granted := h.node.Snapshot().Pod(manifest.UID)
		h.note("   granted", holdings(granted))
		h.checkClass(manifest, granted)
		h.pods = append(h.pods, &pod{manifest: manifest, holds: holdings(granted), class: granted.Class})
	} else if h.node.Snapshot().Pod(manifest.UID) != nil {
		h.fail("a refusal has left a trace")
	}
	// What a resize leaves is freed in the background.
	if verdict.Refusal == nil && err != nil && !h.diskFull && before.Find((*ledger.Pod).IsResizing) == nil {
		h.fail("Fit has promised what Admit refuses")
	}
}

// track has a container run whose pod's manifest is not known.
func (h *history) track() {
	h.serial++
	manifest := testpod.New(fmt.Sprint("tracked", h.serial), "")
	h.note("track", manifest.Name)
	h.must(h.node.Track(h.t.Context(), manifest.UID, types.NamespacedName{Namespace: manifest.Namespace, Name: manifest.Name}))
	options, err := h.node.PrepareUndeclared(h.t.Context(), manifest.UID, "c0")
	h.pods = append(h.pods, &pod{manifest: manifest, next: 1})
	if !h.excused(err) {
		h.run(manifest.UID, "c0", options)
	}
}

// start takes a pod one container further. Once all have run, it restarts the last if that has stopped.
func (h *history) start() {
	p := h.livePod()
	if p == nil || h.node.Snapshot().Pod(p.manifest.UID).IsTrackedOnly() {
		return
	}
	ctx, uid := h.t.Context(), p.manifest.UID
	containers := slices.Concat(p.manifest.Spec.InitContainers, p.manifest.Spec.Containers)
	next := min(p.next, len(containers)-1)
	name := containers[next].Name
	for _, c := range h.world.running() {
		if c.Pod == uid && (c.Name == name || h.node.Snapshot().Pod(uid).Container(c.Name).Kind == ledger.Init) {
			h.end(c)
		}
	}
	h.note("start", string(uid), name)
	if !p.hasSandbox {
		if h.excused(h.node.PrepareClaims(ctx, p.manifest)) {
			return
		}
		p.hasSandbox = true
		h.world.change(func() { h.world.inSandbox.Insert(uid) })
	}
	options, err := h.node.PrepareContainer(ctx, uid, name)
	h.checkStart(p, name, options, err)
	if h.excused(err) {
		return
	}
	if h.oneIn(10) {
		h.must(h.node.AbandonStart(ctx, uid, name))
		return
	}
	p.next = next + 1
	h.run(uid, name, options)
}

func (h *history) run(uid types.UID, name string, options berth.ContainerOptions) {
	h.serial++
	c := &container{RunningContainer: berth.RunningContainer{Pod: uid, Name: name, ID: fmt.Sprint(h.serial)}, cpus: options.CPUs, mems: options.Mems}
	h.world.change(func() { h.world.containers = append(h.world.containers, c) })
	h.must(h.node.ContainerStarted(h.t.Context(), uid, name, c.ID))
}

func (h *history) exit(c container) {
	h.note("exit", string(c.Pod), c.Name)
	h.world.change(func() {
		h.world.containers = slices.DeleteFunc(h.world.containers, func(other *container) bool { return other.ID == c.ID })
	})
}

func (h *history) end(c container) {
	h.exit(c)
	h.must(h.node.ContainerStopped(h.t.Context(), c.ID))
}

// stopContainer sometimes loses the event.
func (h *history) stopContainer() {
	running := h.world.running()
	switch {
	case len(running) == 0:
	case h.oneIn(4):
		h.exit(pick(h, running...))
	default:
		h.end(pick(h, running...))
	}
}

// deletePod leaves its containers running, and sometimes leaves the news to a sweep.
func (h *history) deletePod() {
	if p := h.livePod(); p != nil {
		h.delete(p)
	}
}

func (h *history) delete(p *pod) {
	p.deleted = true
	h.note("delete", p.manifest.Name)
	if !h.world.runs(p.manifest.UID) {
		h.excused(h.node.UnprepareClaims(h.t.Context(), p.manifest.UID))
	}
	if !h.oneIn(3) {
		h.must(h.node.Release(h.t.Context(), p.manifest.UID))
	}
}

func (h *history) resize() {
	p := h.livePod()
	if p == nil || p.manifest.Spec.Containers[0].Resources.Limits.Cpu().IsZero() {
		return
	}
	resized := p.manifest.DeepCopy()
	cpus := testpod.New("", fmt.Sprint("cpu=", 1+h.IntN(4))).Spec.Containers[0].Resources.Limits[v1.ResourceCPU]
	resized.Spec.Containers[0].Resources.Limits[v1.ResourceCPU] = cpus
	resized.Spec.Containers[0].Resources.Requests[v1.ResourceCPU] = cpus
	h.note("resize", resized.Name, cpus.String())
	if _, err := h.node.Resize(h.t.Context(), resized); h.excused(err) {
		return
	}
	p.manifest, p.holds = resized, holdings(h.node.Snapshot().Pod(resized.UID))
	h.check()
	stuck := slices.ContainsFunc(h.world.running(), func(c container) bool { return c.fault != healthy })
	if h.swept && !stuck {
		h.must(h.node.ConfirmResize(h.t.Context(), resized))
	}
}

func (h *history) lists(meanwhile func(context.Context) error) lists {
	l := lists{meanwhile: meanwhile}
	for _, p := range h.pods {
		if !p.deleted {
			l.pods = append(l.pods, p.manifest.UID)
		}
	}
	for _, c := range h.world.running() {
		l.running = append(l.running, c.RunningContainer)
	}
	return l
}

// sweep may have the host go on while its answer is under way.
func (h *history) sweep() {
	h.sweepWhile(pick(h, nil, nil, h.readmitAll, h.admit, h.start, h.stopContainer))
}

func (h *history) sweepWhile(meanwhile func()) {
	h.note("sweep, lagging:", fmt.Sprint(meanwhile != nil))
	h.must(h.node.RemoveStaleState(h.t.Context(), h.lists(func(context.Context) error {
		if meanwhile != nil {
			meanwhile()
		}
		return nil
	})))
	h.swept = true
	if meanwhile == nil {
		h.checkFreed()
	}
}

// badSweep has empty lists, from a host that is not ready, fails or hangs.
func (h *history) badSweep() {
	h.note("bad sweep")
	ctx, cancel := context.WithTimeout(h.t.Context(), time.Millisecond)
	defer cancel()
	_ = h.node.RemoveStaleState(ctx, lists{meanwhile: pick(h,
		func(context.Context) error { return berth.ErrHostNotReady },
		func(context.Context) error { return errors.New("the runtime is down") },
		func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	)})
}

func (h *history) readmitAll() {
	h.note("admit all again")
	for _, p := range h.pods {
		if known := h.node.Snapshot().Pod(p.manifest.UID); !p.deleted && !known.IsTrackedOnly() {
			_, err := h.node.Admit(h.t.Context(), p.manifest)
			h.must(err)
		}
	}
}

// restart is a clean one, or a kill.
func (h *history) restart() {
	h.note("restart")
	if h.oneIn(2) {
		h.cutPower(func(size int) int { return size })
	}
	h.stop()
	h.reopen()
}

func (h *history) reboot() {
	h.note("reboot")
	h.cutPower(func(size int) int { return size * h.IntN(3) / 2 })
	h.world.change(func() {
		h.world.containers = nil
		h.world.inSandbox.Clear()
	})
	for _, p := range h.pods {
		p.next, p.hasSandbox = 0, false
	}
	h.boots++
	machine := *h.config.Machine
	machine.BootID = fmt.Sprint("boot ", h.boots)
	h.config.Machine = &machine
	if h.oneIn(2) {
		h.gpuSeries++
	}
	h.reopen()
}

// cutPower ends the process with no further write, and keeps what survives of the unsynced ones.
func (h *history) cutPower(survives func(size int) int) {
	h.note("  without a Close")
	h.unplug()
	h.disk.SetHook(func(faultfs.Op) error { return syscall.ENOSPC })
	h.diskFull = true
	h.stop()
	h.disk = h.disk.PowerCut(survives)
}

func (h *history) reopen() {
	if !h.diskFull && h.oneIn(3) {
		h.config = h.drawConfig()
	}
	h.disk.SetHook(nil)
	h.diskFull = false
	h.open()
	h.followReport(h.node.Report())
	for _, p := range h.pods {
		if p.holds == "" && h.node.Snapshot().Pod(p.manifest.UID) == nil {
			h.trackAgain(p.manifest)
			p.class = nil
		}
	}
	if !h.oneIn(4) {
		h.plug()
		h.sweep()
	}
}

// trackAgain is for a pod that held nothing, and so may have been lost.
func (h *history) trackAgain(manifest *v1.Pod) {
	h.must(h.node.Track(h.t.Context(), manifest.UID, types.NamespacedName{Namespace: manifest.Namespace, Name: manifest.Name}))
	for _, c := range h.world.running() {
		if c.Pod == manifest.UID {
			h.must(h.node.ContainerStarted(h.t.Context(), c.Pod, c.Name, c.ID))
		}
	}
}

func (h *history) reconfigure() {
	if h.diskFull {
		return // a restart would undo it
	}
	h.note("reconfigure")
	h.setClasses(class.Config{}) // the new policies may not serve the old ones
	followsHints := h.config.FollowHints
	h.config = h.drawConfig()
	h.config.FollowHints = followsHints // only Open reads it
	report, err := h.node.Reconfigure(h.t.Context(), h.config)
	h.must(err)
	h.followReport(report)
	h.setClasses(h.config.Classes)
}

func (h *history) changeClasses() {
	if !h.diskFull {
		h.setClasses(h.drawClasses(h.config))
	}
}

func (h *history) setClasses(classes class.Config) {
	h.config.Classes = classes
	before := h.node.Snapshot()
	report, err := h.node.SetClasses(h.t.Context(), classes)
	h.must(err)
	h.checkNothingTaken(before)
	h.followReport(report)
}

// restartWithOtherClasses is an edit of the file while the node is down.
func (h *history) restartWithOtherClasses() {
	h.settle()
	h.note("restart with other classes")
	before := h.node.Snapshot()
	h.config.Classes = h.drawClasses(h.config)
	h.restartSettled()
	h.checkNothingTaken(before)
}

// restartWithOtherMemory changes nothing else, so that what is pinned has to be fitted again.
func (h *history) restartWithOtherMemory() {
	h.settle()
	machine := *h.config.Machine
	machine.Nodes = slices.Clone(machine.Nodes)
	for i := range machine.Nodes {
		machine.Nodes[i].Memory = pick[int64](h, 18, 24, 32) << 30
		h.note(fmt.Sprintf("restart with %d GiB on node %d", machine.Nodes[i].Memory>>30, i))
	}
	h.config.Machine = &machine
	h.restartSettled()
}

// settle ends all that is under way, so that the ledger says just what runs where.
func (h *history) settle() {
	h.healAll()
	if h.plugins == nil {
		h.plug()
	}
	h.sweepWhile(nil)
	h.check()
	for _, p := range h.pods {
		if h.node.Snapshot().Pod(p.manifest.UID).IsResizing() {
			h.must(h.node.ConfirmResize(h.t.Context(), p.manifest))
		}
	}
	h.check()
}

// restartSettled is a clean restart, after which the plugins and the host report at once.
func (h *history) restartSettled() {
	h.stop()
	h.open()
	h.followReport(h.node.Report())
	h.plug()
	h.sweepWhile(nil)
}

// editAnnotation must change nothing, now or in a later resize or admission.
func (h *history) editAnnotation() {
	if p := h.livePod(); p != nil {
		p.manifest.Annotations = map[string]string{class.Annotation: testclass.Name(h.IntN)}
		h.note("annotate", p.manifest.Name, p.manifest.Annotations[class.Annotation])
	}
}

// followReport takes the only excuse for other holdings.
func (h *history) followReport(report berth.Report) {
	if report.Damage != nil {
		h.fail(fmt.Sprint("damage: ", report.Damage))
	}
	for _, p := range h.pods {
		if slices.ContainsFunc(report.Displaced, func(d berth.Displaced) bool { return d.UID == p.manifest.UID }) {
			p.holds = holdings(h.node.Snapshot().Pod(p.manifest.UID))
			h.note("  displaced", p.manifest.Name, p.holds)
		}
	}
}

func (h *history) plug() {
	h.unplug()
	h.note("plug")
	h.startPlugin(gpu, fmt.Sprint("gpu", h.gpuSeries, "-"))
	h.startPlugin(nic, "nic")
	h.awaitPlugins(true)
}

// startPlugin starts one that always prefers the last of the available devices.
func (h *history) startPlugin(resource, idPrefix string) {
	config := berthtest.PluginConfig{Resource: resource, Socket: filepath.Join(h.dir, idPrefix+".sock"), Prefers: true}
	for i, port := range rootPorts[v1.ResourceName(resource)] {
		config.Devices = append(config.Devices, berthtest.Device(fmt.Sprint(idPrefix, i), port/2))
	}
	config.Behavior.Prefer = func(_ context.Context, request *api.ContainerPreferredAllocationRequest) ([]string, error) {
		available := request.GetAvailableDeviceIDs()
		return available[len(available)-1:], nil
	}
	started, err := berthtest.StartPlugin(h.t.Context(), config)
	h.must(err)
	h.plugins = append(h.plugins, started)
	endpoint := plugin.Endpoint{Resource: v1.ResourceName(resource), Socket: config.Socket, Versions: []string{api.Version}}
	h.must(h.node.RegisterDevicePlugin(h.t.Context(), endpoint))
}

func (h *history) unplug() {
	if h.plugins == nil {
		return
	}
	h.note("unplug")
	for _, p := range h.plugins {
		p.Stop()
	}
	h.plugins = nil
	h.awaitPlugins(false)
}

func (h *history) awaitPlugins(connected bool) {
	h.eventually(func() string {
		for resource := range rootPorts {
			pool, _ := h.node.Snapshot().Usage().Pool(resource)
			if pool.Connected() != connected && h.t.Context().Err() == nil {
				return "a plugin's coming or going is not noticed"
			}
		}
		return ""
	})
}

func (h *history) fillDisk() {
	h.note("fill the disk")
	h.diskFull = true
	h.disk.SetHook(func(faultfs.Op) error { return syscall.ENOSPC })
}

func (h *history) breakRuntime() {
	h.world.change(func() {
		for _, c := range h.world.containers {
			c.fault = max(c.fault, fault(h.IntN(int(faults))))
			h.note("fault of", string(c.Pod), c.Name, fmt.Sprint(c.fault))
		}
	})
}

func (h *history) healAll() {
	h.note("heal")
	h.diskFull = false
	h.disk.SetHook(nil)
	h.world.heal()
}
