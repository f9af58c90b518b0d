package scheduler

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/informers"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/berth/berth/internal/bitset"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// longestFirstList is how long scheduling waits for the views at the start.
const longestFirstList = time.Minute

// A cluster is what all profiles know. It is safe for concurrent use.
type cluster struct {
	apiPods   corelisters.PodLister
	apiNodes  corelisters.NodeLister
	apiSynced []cache.InformerSynced
	activator fwk.PodActivator
	dra       claimReader

	// listed is closed once the views have been listed, or cannot be.
	listed     chan struct{}
	markListed func()

	mu    sync.RWMutex
	nodes map[string]*node
	// nodesCopy is never changed. It is nil if the nodes have changed since it was made.
	nodesCopy map[string]*node
	usedIDs   topology.Set
	// selectorKeys are the labels that the classes of any view have selected by.
	selectorKeys sets.Set[string]

	decoder planner.Decoder // only the reflector uses it

	cycles       atomic.Int64
	reservations reservations
	waiting      waitingPods
	warnOfBinder sync.Once
}

// A node is a name that has an object, or that a pod was kept off for lack of one.
type node struct {
	name string
	// id is small, so that a set of nodes is too.
	id int
	// report is never nil.
	report atomic.Pointer[report]
	// forecast is the latest for the scheduler's own list of pods. It may be nil, or of an earlier report.
	forecast atomic.Pointer[forecast]

	// supply is the latest for a pod with claims. It may be nil.
	supply atomic.Pointer[supply]

	// awaitsView is set while pods may be kept off the node only because it is expected to publish a view.
	awaitsView atomic.Bool

	// filtered has the last score that Filter has found, which saves Score from finding it again.
	filtered lastScore

	// Only the review uses these.
	reviewedSum         [sha256.Size]byte
	reviewedFingerprint string
	mismatches          int
	disagreements       map[types.UID]int
}

func newCluster(factory informers.SharedInformerFactory, activator fwk.PodActivator) *cluster {
	pods, nodes := factory.Core().V1().Pods(), factory.Core().V1().Nodes()
	listed := make(chan struct{})
	return &cluster{
		apiPods:      pods.Lister(),
		apiNodes:     nodes.Lister(),
		apiSynced:    []cache.InformerSynced{pods.Informer().HasSynced, nodes.Informer().HasSynced},
		activator:    activator,
		listed:       listed,
		markListed:   sync.OnceFunc(func() { close(listed) }),
		nodes:        map[string]*node{},
		selectorKeys: sets.New[string](),
	}
}

func (c *cluster) start(ctx context.Context, config *rest.Config) error {
	if config == nil {
		return errors.New("the scheduler has no kubeconfig")
	}
	reflector, err := c.newReflector(config)
	if err != nil {
		return err
	}
	time.AfterFunc(longestFirstList, c.markListed)
	go reflector.RunWithContext(ctx)
	go c.wakeOnChanges(ctx)
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), c.apiSynced...) {
			wait.UntilWithContext(ctx, func(context.Context) { c.review() }, reviewInterval)
		}
	}()
	return nil
}

// lookUp may return nil.
func (c *cluster) lookUp(name string) *node {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.nodes[name]
}

func (c *cluster) node(name string) *node {
	if n := c.lookUp(name); n != nil {
		return n
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodes[name] == nil {
		n := &node{name: name, id: bitset.Below[topology.Set](len(c.nodes) + 1).Minus(c.usedIDs).Next(0)}
		n.report.Store(noReport)
		bitset.Add(&c.usedIDs, n.id)
		c.nodes[name] = n
		c.nodesCopy = nil
	}
	return c.nodes[name]
}

func (c *cluster) nodesNow() map[string]*node {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.nodesCopy == nil {
		c.nodesCopy = maps.Clone(c.nodes)
	}
	return c.nodesCopy
}

func (c *cluster) allNodes() (all []*node) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for _, n := range c.nodes {
		all = append(all, n)
	}
	return all
}

// latest returns the pod as the API server has it now, or nil if it has ended or is deleted.
func (c *cluster) latest(pod *v1.Pod) *v1.Pod {
	now, err := c.apiPods.Pods(pod.Namespace).Get(pod.Name)
	if err != nil || now.UID != pod.UID {
		return nil
	}
	return now
}

func (c *cluster) isGone(pod *v1.Pod) bool { return c.latest(pod) == nil }

func (c *cluster) isPending(pod *v1.Pod) bool {
	now := c.latest(pod)
	return now != nil && now.Spec.NodeName == ""
}
