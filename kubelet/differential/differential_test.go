package differential

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/kubelet/internal/isolate"
	"github.com/berth/berth/state"
)

const stepsPerSequence = 30

var (
	sequences = flag.Int("sequences", 300, "how many sequences to run")
	firstSeed = flag.Int("seed", 0, "the seed of the first; each has the next")
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	os.Exit(isolate.Run(m.Run))
}

func TestDecidesAsTheKubelet(t *testing.T) {
	outcomes := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*sequences; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			d := dice{rand.New(rand.NewPCG(uint64(seed), 0))}
			p := newPair(t, d.setting())
			for step := range stepsPerSequence {
				if len(p.pods) > 0 && d.oneIn(3) {
					p.remove(oneOf(d, p.pods...))
				} else {
					outcomes[p.admit(fmt.Sprint("p", step), d.pod(p.setting))]++
				}
				expect.NoError(t, p.node.Snapshot().Check())
				if p.kubeletLostAGroup(p.node.Snapshot()) {
					outcomes["sequences ended early: the kubelet has forgotten a set of memory nodes"]++
					break
				}
				if got, want := p.node.SharedCPUs(), p.kubelet.SharedCPUs(); p.config.CPUManagerPolicy == "static" && !got.Equals(want) {
					t.Fatalf("after step %d the shared pool is %v, and the kubelet's is %v\n%v", step, got, want, p.setting)
				}
			}
			p.comparePodResources()
		})
	}
	logCounts(t, outcomes)
}

func logCounts(t *testing.T, counts map[string]int) {
	t.Helper()
	for _, what := range slices.Sorted(maps.Keys(counts)) {
		t.Logf("%6d %s", counts[what], what)
	}
}

// A trial is one pod's admission by both, from the same state.
type trial struct {
	*pair
	pod          *v1.Pod
	containers   []string
	before       *state.Snapshot
	ours, theirs []berth.Place
	grant        berth.Grant
	refusal      *berth.Refusal
	reason       string // the kubelet's, if it refused
	message      string
	preferred    bool // the kubelet's hints were
}

// try has both admit a pod.
func (p *pair) try(name string, containers []string) *trial {
	tr := &trial{pair: p, pod: testpod.New(name, containers...), containers: containers, before: p.node.Snapshot()}
	verdict := p.kubelet.Admit(p.t.Context(), tr.pod)
	tr.reason = verdict.Reason
	tr.message = verdict.Message
	tr.theirs, tr.preferred = p.kubelet.Places(tr.pod)
	var err error
	tr.grant, err = p.node.Admit(p.t.Context(), tr.pod)
	if !errors.As(err, &tr.refusal) {
		expect.NoError(p.t, err)
	}
	tr.ours = tr.grant.Containers()
	p.pods = append(p.pods, tr.pod)
	return tr
}

// admit judges one admission, leaves both with the same state, and names the outcome.
func (p *pair) admit(name string, containers []string) (outcome string) {
	tr := p.try(name, containers)
	switch fault := tr.kubeletsFault(); {
	case tr.reason != "":
		defer p.remove(tr.pod)
		return tr.judgeRefusal()
	case fault != "":
		defer p.remove(tr.pod)
		return fault
	case tr.refusal != nil:
		tr.fail("Berth refuses a pod that the kubelet admits")
		return ""
	case tr.hasInits():
		// The kubelet hands an init container's memory on in a way that the ledger has no form for.
		defer p.remove(tr.pod)
		return tr.judgeWithInits()
	case tr.same():
		tr.compareCpusets()
		return "same place"
	default:
		defer p.follow(tr.pod, tr.theirs)
		return tr.judgeByMeasure()
	}
}

func (tr *trial) hasInits() bool {
	return slices.ContainsFunc(tr.containers, func(c string) bool { return strings.HasPrefix(c, "init") })
}

// mustBeEqual reports whether the trial is of the kind in which no difference is allowed.
func (tr *trial) mustBeEqual() bool {
	return !tr.hasInits() && !slices.ContainsFunc([]string{acrossNUMA, acrossCores, alignBySocket, uncoreCache}, tr.has) &&
		(tr.preferred || tr.config.TopologyManagerPolicy != "best-effort")
}

func describe(places ...berth.Place) (text string) {
	for _, place := range places {
		text += fmt.Sprintf("[cpus %v mems %v %v]", place.CPUs, place.Mems, place.Devices[gpu])
	}
	return text
}

func (tr *trial) same() bool {
	return describe(tr.ours...) == describe(tr.theirs...) && describe(tr.grant.PodLevel()) == describe(tr.kubelet.PodLevel(tr.pod))
}

func (tr *trial) fail(format string, args ...any) {
	tr.t.Helper()
	usage := tr.before.Usage()
	tr.t.Fatalf("%s\n%v\nfree CPUs %v, memory in use %v\npod %q\nBerth:   %s pod %s %v\nkubelet: %s pod %s on %v, preferred %t %s", fmt.Sprintf(format, args...),
		tr.setting, tr.before.Allocatable().CPUs.Minus(usage.CPUs), usage.Memory, tr.containers,
		describe(tr.ours...), describe(tr.grant.PodLevel()), tr.refusal,
		describe(tr.theirs...), describe(tr.kubelet.PodLevel(tr.pod)), tr.theirs[0].Nodes, tr.preferred, tr.message)
}

// compareCpusets covers the containers that run in a pool.
func (tr *trial) compareCpusets() {
	for _, place := range tr.ours {
		options, err := tr.node.PrepareContainer(tr.t.Context(), tr.pod.UID, place.Container)
		cpus, mems := tr.kubelet.Cpuset(tr.pod, place.Container)
		if refusal, ok := errors.AsType[*berth.Refusal](err); ok && refusal.Reason == state.EmptySharedPool && cpus.IsEmpty() {
			continue
		}
		expect.NoError(tr.t, errors.Join(err, tr.node.AbandonStart(tr.t.Context(), tr.pod.UID, place.Container)))
		if !options.CPUs.Equals(cpus) || !options.Mems.Equals(mems) {
			tr.fail("%s starts on CPUs %v and nodes %v, but with the kubelet on %v and %v", place.Container, options.CPUs, options.Mems, cpus, mems)
		}
	}
}
