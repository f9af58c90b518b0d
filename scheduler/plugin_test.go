package scheduler

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/scheduler/internal/views"
	"github.com/berth/berth/topology"
)

// placesOnNode1 alone are a hint in the form of release 9609ca3.
const placesOnNode1 = `[{"container":"c0","nodes":"1","cpus":"4,12","mems":"1"}]`

func hintToNode1(uid string) string { return `{"uid":"` + uid + `","places":` + placesOnNode1 + "}" }

func noRoomFor(cpus string) string {
	return reasonPrefix + "TopologyAffinityError: no aligned NUMA nodes have cpu=" + cpus + " for container c0"
}

func onNUMANode(hint, id string) bool { return strings.Contains(hint, `"nodes":"`+id+`"`) }

func TestAReservedPodIsAssumedUntilItsBindFails(t *testing.T) {
	r := newRig(t)
	first := pinned("first", "7")
	expect.Equal(t, onNUMANode(r.reserve(first), "1"), true)
	expect.Equal(t, r.filter(pinned("second", "7")), noRoomFor("7"))

	r.plugin.Unreserve(t.Context(), framework.NewCycleState(), r.pods[0], r.node.Name)
	r.remove(first)
	r.reserve(pinned("second", "7"))
	expect.Equal(t, r.filter(first), noRoomFor("7"))
}

func TestAfterARestartABoundPodIsAssumedAtItsHint(t *testing.T) {
	r := newRig(t)
	pod := pinned("bound", "2")
	pod.Annotations = map[string]string{planner.HintAnnotation: hintToNode1("bound")}
	r.bind(pod)
	expect.Equal(t, r.filter(pinned("seven", "7")), noRoomFor("7"))
	expect.Equal(t, r.filter(pinned("six", "6")), "")
}

func TestAPendingPodsOwnHintCountsForNothing(t *testing.T) {
	pod := pinned("forged", "2")
	pod.Annotations = map[string]string{planner.HintAnnotation: hintToNode1("forged")}
	expect.Equal(t, onNUMANode(newRig(t).reserve(pod), "0"), true)
}

func TestEachPodOfOneSignatureGetsAHintOfItsOwn(t *testing.T) {
	r := newRig(t)
	expect.Equal(t, r.filter(pinned("first", "2")), "") // the outcome is cached
	for _, name := range []string{"second", "third"} {
		expect.Equal(t, strings.Contains(r.reserve(pinned(name, "2")), `"uid":"`+name+`"`), true)
	}
}

func TestAHintThatTheNodeWillIgnoreLeavesThePodsPlaceUnknown(t *testing.T) {
	for name, c := range map[string]struct {
		hint, mirrorOf string
		ignoresHints   bool
	}{
		"of a copied pod":       {hint: hintToNode1("original")},
		"of an older scheduler": {hint: placesOnNode1},
		"of a mirror pod":       {hint: hintToNode1("static"), mirrorOf: "static"},
		"on a node without":     {hint: hintToNode1("bound"), ignoresHints: true},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, func(config *berth.Config) { config.FollowHints = !c.ignoresHints })
			pod := pinned("bound", "2")
			pod.Annotations = map[string]string{planner.HintAnnotation: c.hint}
			if c.mirrorOf != "" {
				pod.Annotations[v1.MirrorPodAnnotationKey] = c.mirrorOf
			}
			r.bind(pod)
			expect.Equal(t, r.filter(pinned("eight", "8")), reasonUncertain)
		})
	}
}

func TestANodeThatIgnoresHintsGetsNoneAndKeepsItsClasses(t *testing.T) {
	r := newRig(t, ignoringHints, func(c *berth.Config) {
		c.Classes.Classes = []class.Class{{Name: "wide", TopologyPolicy: class.FewestNUMANodes}}
	})
	wide := pinned("wide", "10")
	wide.Annotations = map[string]string{class.Annotation: "wide"}
	expect.Equal(t, r.filter(wide)+r.filter(pinned("three", "2", "6", "6")), "")

	copied := pinned("copied", "4")
	copied.Annotations = map[string]string{planner.HintAnnotation: hintToNode1("original")}
	expect.Equal(t, r.reserve(copied), "")
	expect.Equal(t, r.filter(pinned("small", "4")), "")
	expect.Equal(t, r.filter(pinned("large", "8")), reasonUncertain)
}

func TestBesideAPodWithoutAHintAPodNeedsRoomInAnyOrder(t *testing.T) {
	r := newRig(t)
	other := r.bind(pinned("other", "4"))
	expect.Equal(t, r.filter(pinned("small", "4")), "")
	expect.Equal(t, r.filter(pinned("large", "8")), reasonUncertain)
	expect.Equal(t, r.woken(), "")

	r.remove(other)
	r.run(other, 0)
	expect.Equal(t, r.woken(), "large")
	expect.Equal(t, r.filter(pinned("large", "8")), "")
}

func TestOnAStockKubeletThereIsNoHintNoClassAndNoSecondTry(t *testing.T) {
	r := newRig(t, func(c *berth.Config) {
		c.Classes.Classes = []class.Class{{Name: "wide", TopologyPolicy: class.FewestNUMANodes}}
	})
	wide := pinned("wide", "10")
	wide.Annotations = map[string]string{class.Annotation: "wide"}
	three := pinned("three", "2", "6", "6")
	expect.Equal(t, r.filter(wide)+r.filter(three), "")

	var err error
	r.view, err = r.view.OnStockKubelet(nil)
	expect.NoError(t, err)
	r.publish()
	expect.Equal(t, r.filter(wide), noRoomFor("10")+", even if empty")
	expect.Equal(t, r.filter(three) != "", true)
	expect.Equal(t, r.reserve(pinned("first", "4")), "")
	expect.Equal(t, r.filter(pinned("second", "8")), reasonUncertain)
}

func TestOnlyAPodThatCanNeverFitIsUnresolvable(t *testing.T) {
	r := newRig(t)
	r.run(pinned("running", "2"), 1)
	for cpus, want := range map[string]fwk.Code{"8": fwk.Unschedulable, "9": fwk.UnschedulableAndUnresolvable} {
		pod := pinned("pod", cpus)
		expect.Equal(t, r.plugin.Filter(t.Context(), r.begin(pod), pod, r.info()).Code(), want)
	}
}

func TestTheSharedPoolKeepsACPUForThoseInIt(t *testing.T) {
	shared := testpod.New("shared", "")
	shared.Status.QOSClass = v1.PodQOSBestEffort
	r := newRig(t, func(c *berth.Config) { c.CPU.Options.StrictCPUReservation = true })
	r.run(pinned("first", "6"), 0)
	r.reserve(shared)
	expect.Equal(t, r.filter(pinned("last", "8")), reasonSharedPool)
	r.remove(shared)
	r.reserve(pinned("last", "8"))
	expect.Equal(t, r.filter(shared), reasonSharedPool)
}

func TestTheRoomOfANominatedPodIsKept(t *testing.T) {
	r := newRig(t)
	victim := r.run(pinned("victim", "4"), 1)
	victim.DeletionTimestamp = &metav1.Time{}
	r.run(pinned("neighbour", "4"), 0)
	r.nominated = []*v1.Pod{pinned("nominated", "8")}
	expect.Equal(t, r.filter(pinned("four", "4")), reasonNominated)
	expect.Equal(t, onNUMANode(r.reserve(pinned("two", "2")), "0"), true)
}

func TestAPodIsNominatedForRoomThatTheViewHasYetToShow(t *testing.T) {
	r := newRig(t)
	victim := r.run(pinned("victim", "8"), 1)
	pod := pinned("pod", "8")
	nominates := func() bool {
		state := r.begin(pod)
		statuses := framework.NewDefaultNodeToStatus()
		statuses.Set(r.node.Name, r.plugin.Filter(t.Context(), state, pod, r.info()).WithPlugin(Name))
		result, status := r.plugin.PostFilter(t.Context(), state, pod, statuses)
		return status.IsSuccess() && result.NominatedNodeName == r.node.Name
	}
	expect.Equal(t, nominates(), false)
	r.remove(victim)
	r.publish()
	expect.Equal(t, r.filter(pod), noRoomFor("8"))
	expect.Equal(t, nominates(), true)

	// The victim does not stop, so other pods must make the room.
	expect.NoError(t, r.apiPods.Add(pod))
	for range maxReviews {
		r.plugin.review()
	}
	expect.Equal(t, r.woken(), "pod")
	expect.Equal(t, nominates(), false)
}

func TestANominationIsNotLeftBehind(t *testing.T) {
	r := newRig(t)
	leaving := r.run(pinned("leaving", "8"), 1)
	// nomination returns "kept" if the plugin leaves it as it is.
	nomination := func(pod *v1.Pod) string {
		state := r.begin(pod)
		statuses := framework.NewDefaultNodeToStatus()
		statuses.Set(r.node.Name, r.plugin.Filter(t.Context(), state, pod, r.info()).WithPlugin(Name))
		result, _ := r.plugin.PostFilter(t.Context(), state, pod, statuses)
		if result == nil || result.Mode() == fwk.ModeNoop {
			return "kept"
		}
		return result.NominatedNodeName
	}
	preempting := pinned("preempting", "8")
	preempting.Spec.Priority = new(int32(1))
	preempting.Status.NominatedNodeName = r.node.Name
	never := preempting.DeepCopy()
	never.Spec.PreemptionPolicy = new(v1.PreemptNever)

	// In a profile without DefaultPreemption, nothing else would clear it.
	expect.Equal(t, nomination(preempting), "")
	leaving.DeletionTimestamp = new(metav1.Now())
	expect.Equal(t, nomination(preempting), "kept")
	expect.Equal(t, nomination(never), "")
	r.remove(leaving)
	expect.Equal(t, nomination(preempting), r.node.Name)
	expect.Equal(t, nomination(never), "")
}

func TestANodeWithoutAViewIsHeldBackOnlyWhileOneIsExpected(t *testing.T) {
	const held = reasonPrefix + "the view is missing"
	r := newRig(t)
	r.plugin.setReport(r.node.Name, noReport)
	pod := pinned("pod", "2")
	expect.NoError(t, r.apiPods.Add(pod))
	r.woken()
	publisher := testpod.New("publisher", "burstable cpu=10m")
	publisher.Labels = map[string]string{"app.kubernetes.io/name": "berth-observer"}
	publisher.Spec.Containers[0].Args = []string{"--observe", "--publish"}
	r.bind(publisher) // any tenant could make such a pod
	expect.Equal(t, r.filter(pod), "")
	r.remove(publisher)
	publisher.Spec.HostNetwork = true

	ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue, LastTransitionTime: metav1.Now()}
	for _, install := range []func(){
		func() { r.node.CreationTimestamp = metav1.Now() },
		func() { r.node.Status.Conditions = []v1.NodeCondition{ready} },
		func() { r.node.Labels = map[string]string{"berth/pool": "gpu"} },
		func() { r.bind(publisher) },
	} {
		install()
		expect.Equal(t, r.filter(pod), held)
		r.plugin.review()
		expect.Equal(t, r.woken(), "")

		*r.node = v1.Node{ObjectMeta: metav1.ObjectMeta{Name: r.node.Name}}
		r.remove(publisher)
		r.plugin.review()
		expect.Equal(t, r.woken(), "pod")
		expect.Equal(t, r.filter(pod), "")
	}
}

func TestThePodsThatAPublisherNeedsDoNotWaitForItsView(t *testing.T) {
	r := newRig(t)
	r.plugin.setReport(r.node.Name, noReport)
	r.node.Labels = map[string]string{"berth/pool": "gpu"}
	critical := pinned("critical", "1")
	critical.Spec.PriorityClassName = "system-node-critical"
	expect.Equal(t, r.filter(critical), "")

	daemon := pinned("daemon", "1")
	daemon.OwnerReferences = []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}
	expect.Equal(t, r.filter(daemon), reasonPrefix+"the view is missing")
	proxy := daemon.DeepCopy()
	proxy.Spec.HostNetwork = true
	expect.Equal(t, r.filter(proxy), "")
	expect.Equal(t, signatureOf(proxy) != signatureOf(daemon), true)
}

// withoutAll is the first step of a preemption's dry run.
func (r *rig) withoutAll(pod *v1.Pod) string {
	state := r.begin(pod).Clone()
	info := r.info()
	for _, victim := range r.info().GetPods() {
		expect.NoError(r.t, info.RemovePod(klog.Logger{}, victim.GetPod()))
		expect.NoError(r.t, r.plugin.RemovePod(r.t.Context(), state, pod, victim, info).AsError())
	}
	return r.plugin.Filter(r.t.Context(), state, pod, info).Message()
}

func TestNoVictimIsChosenWhileAPodsPlaceIsUnknown(t *testing.T) {
	r := newRig(t)
	r.run(pinned("known", "2"), 1)
	unknown := r.bind(pinned("unknown", "2"))
	expect.Equal(t, r.withoutAll(pinned("pod", "8")), reasonUncertain)
	r.remove(unknown)
	r.run(unknown, 1)
	expect.Equal(t, r.woken(), "pod")
	expect.Equal(t, r.withoutAll(pinned("pod", "8")), "")
}

func TestAViewThatChangesInMidCycleIsJudgedAgain(t *testing.T) {
	r := newRig(t)
	pod := pinned("pod", "8")
	state := r.begin(pod)
	expect.NoError(t, r.plugin.Filter(t.Context(), state, pod, r.info()).AsError())
	r.run(pinned("static", "2"), 1)
	expect.Equal(t, r.plugin.Reserve(t.Context(), state, pod, r.node.Name).Message(), noRoomFor("8"))
	expect.Equal(t, r.woken(), "pod")
}

func TestCyclesRunBesideChangesAndReviews(t *testing.T) {
	r := newRig(t)
	empty := objectOf(t, r.node.Name, r.view, nil)
	r.run(pinned("running", "8"), 1)
	full := objectOf(t, r.node.Name, r.view, nil)
	var group sync.WaitGroup
	for _, step := range []func(){
		func() { r.plugin.read(empty); r.plugin.read(full) },
		func() { expect.NoError(t, reportStore{r.plugin.cluster}.Delete(full)) },
		func() { r.plugin.review(); r.plugin.countViews() },
		func() { r.woken() },
		func() { r.filter(pinned("filtered", "8")) },
		func() { r.withoutAll(pinned("preemptor", "8")) },
	} {
		group.Go(func() {
			for range 500 {
				step()
			}
		})
	}
	group.Wait()
	r.publish()
	expect.Equal(t, r.filter(pinned("pod", "8")), noRoomFor("8"))
}

func TestAChangeWakesOnlyThePodsThatNowFit(t *testing.T) {
	r := newRig(t)
	r.run(pinned("left", "6"), 0)
	r.run(pinned("stays", "4"), 1)
	goes := r.run(pinned("goes", "4"), 1)
	r.woken()
	for _, cpus := range []string{"4", "8"} {
		expect.Equal(t, r.filter(pinned("needs-"+cpus, cpus)) != "", true)
	}
	r.remove(goes)
	r.view = r.view.Without(goes.UID)
	r.publish()
	expect.Equal(t, r.woken(), "needs-4")
}

func TestAViewThatStopsFollowingThePodsIsStale(t *testing.T) {
	r := newRig(t)
	ended := r.run(pinned("ended", "8"), 1)
	for range 2 * maxReviews {
		r.plugin.review()
	}
	r.remove(ended)
	pod := pinned("pod", "8")
	expect.NoError(t, r.apiPods.Add(pod))
	for range maxReviews {
		expect.Equal(t, r.filter(pod), noRoomFor("8"))
		r.plugin.review()
	}
	expect.Equal(t, r.plugin.countViews()[views.Stale], 1)
	expect.Equal(t, r.woken(), "pod")
	expect.Equal(t, r.filter(pod), reasonPrefix+"the view is stale")

	r.publish()
	expect.Equal(t, r.plugin.countViews()[views.Usable], 1)
}

func TestTheReviewForgetsWhatIsGone(t *testing.T) {
	r := newRig(t)
	r.reserve(pinned("bound", "8"))
	r.filter(pinned("deleted", "8"))
	r.plugin.node("gone")
	r.plugin.review()
	r.plugin.review()
	expect.Equal(t, len(r.plugin.reservations.byNode), 0)
	expect.Equal(t, len(r.plugin.waiting.requests), 0)
	expect.Equal(t, len(r.plugin.nodes), 1)
}

func TestScoresPreferAlignedThenFull(t *testing.T) {
	score := func(cpusOn0, cpusOn1 string) int64 {
		r := newRig(t, func(c *berth.Config) {
			c.Alignment.Policy = topology.PolicyBestEffort
			c.Memory = memorymanager.Config{}
		})
		r.run(pinned("a", cpusOn0), 0)
		r.run(pinned("b", cpusOn1), 1)
		pod := pinned("pod", "4")
		score, status := r.plugin.Score(t.Context(), r.begin(pod), pod, r.info())
		expect.NoError(t, status.AsError())
		return score
	}
	full, roomy, split := score("2", "1"), score("1", "1"), score("4", "6")
	if full != fwk.MaxScore || roomy >= full || split >= roomy || split <= 0 {
		t.Errorf("a full NUMA node scores %d, one with room left %d, and two together %d", full, roomy, split)
	}
}

func TestPodsThatNodesTellApartHaveOtherSignatures(t *testing.T) {
	plain := signatureOf(pinned("plain", "2"))
	expect.Equal(t, signatureOf(pinned("other", "2")), plain)
	for _, change := range []func(*v1.Pod){
		func(p *v1.Pod) { p.Namespace = "other" },
		func(p *v1.Pod) { p.Annotations = map[string]string{class.Annotation: "dpdk"} },
		func(p *v1.Pod) { p.Spec.Containers = pinned("", "4").Spec.Containers },
		func(p *v1.Pod) { p.Spec.InitContainers = p.Spec.Containers },
		func(p *v1.Pod) { p.Spec.Resources = &p.Spec.Containers[0].Resources },
		func(p *v1.Pod) { p.Spec.ResourceClaims = []v1.PodResourceClaim{{}} },
	} {
		pod := pinned("changed", "2")
		change(pod)
		expect.Equal(t, signatureOf(pod) != plain, true)
	}
}

func TestOnlyTheLabelsThatAClassSelectsByTellPodsApart(t *testing.T) {
	selector := &metav1.LabelSelector{MatchLabels: map[string]string{"app": "router"}}
	r := newRig(t, func(c *berth.Config) {
		c.Classes.Classes = []class.Class{{Name: "dpdk", Selector: selector, CPUOptions: &class.CPUOptions{FullPCPUsOnly: true}}}
	})
	labelled := func(key, value string) *v1.Pod {
		pod := pinned("pod", "3")
		pod.Labels = map[string]string{key: value}
		return pod
	}
	sign := func(pod *v1.Pod) string {
		fragments, _ := r.plugin.SignPod(t.Context(), pod)
		return fmt.Sprint(fragments)
	}
	expect.Equal(t, sign(labelled("index", "1")), sign(labelled("index", "2")))
	expect.Equal(t, sign(labelled("app", "router")) != sign(labelled("app", "web")), true)
	expect.Equal(t, strings.Contains(r.filter(labelled("app", "router")), "SMTAlignmentError"), true)
	expect.Equal(t, r.filter(labelled("app", "web")), "")
}

func TestBesideTheAgentAPodWaitsUnlessTheKubeletsGPUHasCPUs(t *testing.T) {
	r := newRig(t)
	config := r.view.Config()
	config.KubeletDevices.Policy = topology.PolicySingleNUMANode
	r.reset(config, 0, 1)
	full := r.run(pinned("full", "6"), 0)
	pod := pinned("pod", "2 example.com/gpu=1")
	expect.Equal(t, strings.Contains(r.filter(pod), "TopologyAffinityError"), true)

	r.run(pinned("small", "500m example.com/gpu=1"), 0)
	expect.Equal(t, r.filter(pod), "")

	// The kubelet may or may not have freed the first GPU by the time that the pod arrives.
	r.remove(r.pods[1])
	expect.Equal(t, r.filter(pod), reasonUncertain)
	r.view = r.view.Without("small", full.UID)
	r.remove(full)
	r.publish()
	expect.Equal(t, r.filter(pod), "")
}

func TestAMisspeltArgumentIsRefused(t *testing.T) {
	_, err := new(Factory).New(t.Context(), &runtime.Unknown{Raw: []byte(`{"requireViews": true}`)}, nil)
	expect.Equal(t, strings.Contains(fmt.Sprint(err), `unknown field "requireViews"`), true)
}

// The scheduler reserves a group's pods one after the other, on one snapshot.
func TestPodsOfAGroupAreReservedBesideEachOther(t *testing.T) {
	r := newRig(t)
	r.run(pinned("running", "4"), 1)
	for numaNode, cpus := range []string{"6", "4"} {
		pod := pinned("member-"+cpus, cpus)
		expect.NoError(t, r.apiPods.Add(pod))
		state := r.begin(pod)
		pod = onNode(pod, r.node.Name)
		expect.NoError(t, r.plugin.Reserve(t.Context(), state, pod, r.node.Name).AsError())
		expect.Equal(t, onNUMANode(r.plugin.reservations.of(pod).hint, fmt.Sprint(numaNode)), true)
	}
}

func TestANodeOnWhichAPodGrowsWaitsForItsNextView(t *testing.T) {
	r := newRig(t)
	r.remove(r.run(pinned("growing", "2"), 1))
	edited := pinned("growing", "2")
	edited.Generation = 2
	r.bind(edited)
	expect.Equal(t, r.filter(pinned("pod", "6")), "")

	r.remove(edited)
	edited.Spec = pinned("", "6").Spec
	r.bind(edited)
	expect.Equal(t, r.filter(pinned("pod", "6")), reasonUncertain)
	r.publish()
	for range maxReviews {
		r.plugin.review()
	}
	expect.Equal(t, r.filter(pinned("pod", "6")), "")
}

func TestAPodWithClaimsMayGoToAnyNUMANode(t *testing.T) {
	r := newRig(t)
	pod := pinned("claims", "4")
	pod.Spec.ResourceClaims = []v1.PodResourceClaim{{}}
	expect.Equal(t, r.reserve(pod), "")
	expect.Equal(t, r.filter(pinned("other", "4")), reasonUncertain)
}

func TestAPodPassesOnlyWhereItLeavesTheNominatedOnesRoom(t *testing.T) {
	r := newRig(t)
	r.run(pinned("running", "4"), 1)
	r.nominated = []*v1.Pod{pinned("four", "4")}
	expect.Equal(t, r.filter(pinned("six", "6")), "")
	r.nominated = []*v1.Pod{pinned("six", "6")}
	expect.Equal(t, r.filter(pinned("four", "4")), "")

	var err error
	r.view, err = r.view.OnStockKubelet(nil)
	expect.NoError(t, err)
	r.publish()
	expect.Equal(t, r.filter(pinned("four", "4")), reasonNominated) // the kubelet would take NUMA node 0
}

func TestAFailedBindBesideANominatedPodHoldsNothingUp(t *testing.T) {
	r := newRig(t)
	goes := r.run(pinned("goes", "4"), 1)
	failed := pinned("failed", "4")
	r.run(pinned("stays", "6"), 0)
	r.reserve(failed)
	r.filter(pinned("other", "1"))
	r.plugin.Unreserve(t.Context(), framework.NewCycleState(), r.pods[2], r.node.Name)
	r.remove(failed)
	expect.NoError(t, r.apiPods.Add(failed))
	r.nominated = []*v1.Pod{pinned("nominated", "1")}
	expect.Equal(t, r.filter(pinned("pod", "7")), noRoomFor("7"))
	r.woken()

	r.remove(goes)
	r.view = r.view.Without(goes.UID)
	r.publish()
	expect.Equal(t, r.woken(), "other pod")
}

func TestAPodThatItsNodeNeverAdmitsHoldsOnlyItsOwnPlace(t *testing.T) {
	r := newRig(t, func(c *berth.Config) {
		c.Alignment.Policy = topology.PolicyBestEffort
		c.Memory = memorymanager.Config{}
	})
	r.run(pinned("running", "2"), 1)
	hint := r.reserve(pinned("stuck", "4"))
	r.pods[1].Annotations = map[string]string{planner.HintAnnotation: hint}
	unhinted := pinned("unhinted", "8")
	unhinted.Spec.ResourceClaims = []v1.PodResourceClaim{{}}
	expect.Equal(t, r.filter(unhinted), reasonUncertain)
	for range maxReviews {
		r.plugin.review()
	}
	expect.Equal(t, r.filter(unhinted), "")
}

func TestADryRunIgnoresOtherNodesVictimsAndItsCancellation(t *testing.T) {
	r := newRig(t)
	pod := pinned("pod", "8")
	state := r.begin(pod)
	elsewhere := framework.NewNodeInfo(onNode(pinned("victim", "2"), "other"))
	expect.NoError(t, r.plugin.RemovePod(t.Context(), state, pod, elsewhere.GetPods()[0], elsewhere).AsError())
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	expect.Equal(t, r.plugin.Filter(cancelled, state, pod, r.info()).Message(), "")
}

func TestAPodThatIsQueuedForItsResizeIsLeftAlone(t *testing.T) {
	r := newRig(t)
	pod := r.run(pinned("pod", "2"), 0)
	state := framework.NewCycleState()
	_, status := r.plugin.PreFilter(t.Context(), state, pod, nil)
	expect.Equal(t, status.Code(), fwk.Skip)
	expect.NoError(t, r.plugin.Reserve(t.Context(), state, pod, r.node.Name).AsError())
}

// NUMA node 0 has one whole core left, and two halves.
func TestAPodThatCouldTakeAnothersWholeCoreWaits(t *testing.T) {
	r := newRig(t, ignoringHints, func(c *berth.Config) {
		c.Classes.Classes = []class.Class{{Name: "whole", CPUOptions: &class.CPUOptions{FullPCPUsOnly: true}}}
	})
	r.run(pinned("full", "8"), 1)
	for cpu := 1; cpu <= 2; cpu++ {
		pod := pinned(fmt.Sprint("half-", cpu), "1")
		var err error
		r.view, err = r.view.WithAt(pod, planner.Place{Container: "c0", CPUs: cpuset.New(cpu), Mems: cpuset.New(0)})
		expect.NoError(t, err)
		r.bind(pod)
	}
	r.publish()
	whole := pinned("whole", "2")
	whole.Annotations = map[string]string{class.Annotation: "whole"}
	r.reserve(whole)
	expect.Equal(t, r.filter(pinned("two", "2")), reasonUncertain)
}
