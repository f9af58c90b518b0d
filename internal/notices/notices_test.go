package notices_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/notices"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

// A cluster has one pod, and gets the notices.
type cluster struct {
	mu       sync.Mutex
	findings []*berthv1.Finding
	podUID   types.UID
	failure  error
	sent     []string
}

func (c *cluster) reporter() notices.Reporter {
	return notices.Reporter{
		Node: "node",
		Findings: func(context.Context) []*berthv1.Finding {
			c.mu.Lock()
			defer c.mu.Unlock()
			return c.findings
		},
		UIDOf: func(types.NamespacedName) types.UID { return c.podUID },
		Send: func(_ context.Context, n notices.Notice) error {
			if n.Object.Namespace == "terminating" {
				return errors.New("the namespace takes no new objects")
			}
			if c.failure == nil {
				c.sent = append(c.sent, fmt.Sprint(n.Reason, " ", n.Object.Kind, " ", n.Object.UID))
			}
			return c.failure
		},
	}
}

// after makes a change, and returns what is sent in the time that follows.
func (c *cluster) after(duration time.Duration, change func()) string {
	c.mu.Lock()
	c.sent = nil
	change()
	c.mu.Unlock()
	time.Sleep(duration)
	synctest.Wait()
	return strings.Join(c.sent, "; ")
}

func run(t *testing.T, test func(*testing.T, *cluster)) {
	synctest.Test(t, func(t *testing.T) {
		c := &cluster{podUID: "first"}
		go c.reporter().Run(t.Context())
		test(t, c)
	})
}

func TestALimitOfTheKernelGetsNoEvent(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		limits := []*berthv1.Finding{{Kind: "isolation"}, {Kind: "interrupts", Subject: "default/a"}}
		expect.Equal(t, c.after(time.Minute, func() { c.findings = limits }), "")
		fault := []*berthv1.Finding{{Kind: "interrupts", Subject: "default/a", Fault: true}}
		expect.Equal(t, c.after(time.Minute, func() { c.findings = fault }), "BerthFault Pod first")
	})
}

func TestAPodGetsOneEventForAFindingThatLasts(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		unpinned := []*berthv1.Finding{{Kind: "unpinned", Subject: "default/a"}, {Kind: "unpinned", Subject: "default/a"}}
		expect.Equal(t, c.after(6*time.Second, func() { c.findings = unpinned }), "")
		expect.Equal(t, c.after(time.Minute, func() { c.findings = nil }), "")
		expect.Equal(t, c.after(2*time.Hour, func() { c.findings = unpinned }), "BerthUnpinned Pod first")
		expect.Equal(t, c.after(time.Minute, func() { c.podUID = "second" }), "BerthUnpinned Pod second")
	})
}

func TestAFaultOfTheNodeStaysInSight(t *testing.T) {
	run(t, func(t *testing.T, c *cluster) {
		const event = "BerthBadConfiguration Node node"
		find := func(cause string) func() {
			return func() {
				c.findings = []*berthv1.Finding{{Subject: "terminating/a"}, notices.OfReloadError(errors.New(cause))}
			}
		}
		c.after(0, func() { c.failure = errors.New("the API server is away") })
		expect.Equal(t, c.after(time.Minute, find("one")), "")
		expect.Equal(t, c.after(45*time.Minute, func() { c.failure = nil }), event+"; "+event)
		expect.Equal(t, c.after(10*time.Second, find("two")), event)
		expect.Equal(t, c.after(10*time.Second, find("three")), "")
	})
}

func TestAMessageIsOneShortLineOfText(t *testing.T) {
	problem := "a\x1b[2J\nb" + strings.Repeat("é", 5000) + "end"
	notice := new(cluster).reporter().NoticeOf(&berthv1.Finding{Subject: "default/gone/c0", Problem: problem})
	expect.Equal(t, notice.Object.Kind, "Node")
	expect.Equal(t, len(notice.Message) <= 1024, true)
	expect.Mentions(t, errors.New(notice.Message), "default/gone/c0: a [2J bé", "éend")
}

func TestMisalignmentIsFoundUnlessThePolicyIsNone(t *testing.T) {
	for policy, wanted := range map[topology.Policy]string{topology.PolicyBestEffort: "misaligned default/c", topology.PolicyNone: ""} {
		config := testnode.SmallConfig(t)
		config.Alignment.Policy = policy
		r := testnode.Open(t, config)
		r.MustAdmit("a", "cpu=5 memory=1Gi")
		r.MustAdmit("b", "cpu=5 memory=1Gi")
		r.MustAdmit("c", "cpu=4 memory=1Gi")
		var found []string
		for _, finding := range notices.OfNode(r.Node) {
			found = append(found, finding.GetKind()+" "+finding.GetSubject())
		}
		expect.Equal(t, strings.Join(found, "; "), wanted)
	}
}
