package podresources_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/types"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/berth/berth"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

func admit(t *testing.T, node *berth.Node, name string, containers ...string) {
	t.Helper()
	_, err := node.Admit(t.Context(), testpod.New(name, containers...))
	expect.NoError(t, err)
}

func listOf(state *berthv1.State) *api.ListPodResourcesResponse {
	list := &api.ListPodResourcesResponse{}
	for _, pod := range state.GetPods() {
		if pod.GetListed() {
			list.PodResources = append(list.PodResources, pod.GetResources())
		}
	}
	return list
}

func TestWatchSendsTheStateAndThenItsChanges(t *testing.T) {
	config := testnode.Config(t, testnode.Small)
	node := testnode.Run(t, config)
	client, _ := testnode.Serve(t, node)
	for _, name := range []string{"a", "b", "c"} {
		admit(t, node, name, "cpu=100m memory=1Gi")
	}
	stream, err := client.Watch(t.Context(), &berthv1.WatchRequest{})
	expect.NoError(t, err)
	var state *berthv1.State
	awaits := func(want string) {
		t.Helper()
		event, err := stream.Recv()
		expect.NoError(t, err)
		before := state.GetRevision()
		state = state.Apply(event)
		got := fmt.Sprint("state of ", len(event.GetState().GetPods()))
		if change := event.GetChange(); change != nil {
			got = fmt.Sprint("removed ", change.GetRemovedUids())
			for _, pod := range change.GetPods() {
				got += fmt.Sprint(", ", pod.GetUid(), " ", pod.GetPhase(), " ", pod.GetCpus())
			}
		}
		first := state.GetCapacity().GetNodes()[0]
		got += fmt.Sprintf("; free %s, %d GiB", first.GetFreeCpus(), first.GetMemory()[0].GetFree()>>30)
		now, err := client.GetState(t.Context(), &berthv1.GetStateRequest{})
		if expect.NoError(t, err); got != want || state.GetRevision() <= before || !proto.Equal(state, now) {
			t.Fatalf("got %q, want %q; the watcher has %v\nand the node %v", got, want, state, now)
		}
	}
	awaits("state of 3; free 1-3,9-11, 28 GiB")
	admit(t, node, "d", "init cpu=4 memory=2Gi", "cpu=2 memory=1Gi")
	awaits("removed [], d PHASE_ADMITTED 1-2,9-10; free 3,11, 26 GiB")
	expect.NoError(t, node.ContainerStarted(t.Context(), "d", "c0", "1")) // which no client sees
	expect.NoError(t, node.Release(t.Context(), "d"))
	awaits("removed [], d PHASE_TERMINATING 1-2,9-10; free 3,11, 26 GiB")
	expect.NoError(t, node.ContainerStopped(t.Context(), "1"))
	awaits("removed [d]; free 1-3,9-11, 28 GiB")
	_, err = node.Reconfigure(t.Context(), testnode.Config(t, topology.Synthetic{Sockets: 2, CoresPerCache: 2, MemoryPerNode: 32 << 30}))
	expect.NoError(t, err)
	awaits("state of 3; free 1, 28 GiB")
}

// crowded has 250 pods of 4 containers, each with CPUs, memory and huge pages.
func crowded(t *testing.T) (node *berth.Node, churn func(round int)) {
	t.Helper()
	node = testnode.Run(t, testnode.Config(t, topology.Synthetic{
		Sockets: 8, CoresPerCache: 72, ThreadsPerCore: 2, MemoryPerNode: 512 << 30, HugePagesPerNode: []topology.HugePages{{Size: 1 << 30, Count: 200}},
	}))
	const container = "cpu=1 memory=1Gi hugepages-1Gi=1Gi"
	name := func(i int) string { return fmt.Sprintf("%0253d", i) }
	for i := range 250 {
		admit(t, node, name(i), container, container, container, container)
	}
	return node, func(round int) {
		expect.NoError(t, node.Release(t.Context(), types.UID(name(round))))
		admit(t, node, name(round+250), container, container, container, container)
	}
}

func TestManyListersAndWatchersDuringChurn(t *testing.T) {
	node, churn := crowded(t)
	client, socket := testnode.Serve(t, node)
	ctx, stop := context.WithCancel(t.Context())
	var (
		watchers sync.WaitGroup
		finished atomic.Bool
		states   [40]atomic.Pointer[berthv1.State] // ten more never read
	)
	defer watchers.Wait()
	defer stop()
	for i := range 50 {
		own, err := podresources.Dial(socket)
		expect.NoError(t, err)
		defer own.Close()
		stream, err := own.Watch(ctx, &berthv1.WatchRequest{})
		if expect.NoError(t, err); i >= len(states) {
			continue
		}
		watchers.Go(func() {
			event, err := stream.Recv()
			for ; err == nil; event, err = stream.Recv() {
				states[i].Store(states[i].Load().Apply(event))
			}
			if !finished.Load() {
				t.Errorf("watcher %d: %v", i, err)
			}
		})
	}

	var listers errgroup.Group
	for range 200 {
		listers.Go(func() error {
			own, err := podresources.Dial(socket)
			if err != nil {
				return err
			}
			defer own.Close()
			list, err := own.List(ctx, &api.ListPodResourcesRequest{})
			if count := len(list.GetPodResources()); err == nil && (count < 249 || proto.Size(list) >= 4<<20) {
				return fmt.Errorf("a list of %d pods and %d bytes", count, proto.Size(list))
			}
			return err
		})
	}
	listed := make(chan error, 1)
	go func() { listed <- listers.Wait() }()
	for round := 0; len(listed) == 0 || round < 300; round++ {
		churn(round)
		time.Sleep(time.Millisecond)
	}
	expect.NoError(t, <-listed)

	list, err := client.List(ctx, &api.ListPodResourcesRequest{})
	expect.NoError(t, err)
	t.Log("the list has", proto.Size(list), "bytes")
	for i := range states {
		for deadline := time.Now().Add(time.Minute); states[i].Load().GetRevision() != node.Snapshot().Revision(); time.Sleep(time.Millisecond) {
			if time.Now().After(deadline) {
				t.Fatalf("watcher %d is stuck", i)
			}
		}
		if !proto.Equal(listOf(states[i].Load()), list) {
			t.Errorf("watcher %d has another list", i)
		}
	}
	finished.Store(true)
}

func TestAWatcherThatFallsBehindIsResynchronised(t *testing.T) {
	node, churn := crowded(t)
	_, socket := testnode.Serve(t, node)
	// A fixed window, which the first event overfills.
	conn, err := grpc.NewClient("unix:"+socket, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithInitialWindowSize(1<<16))
	expect.NoError(t, err)
	defer conn.Close()
	stream, err := berthv1.NewNodeClient(conn).Watch(t.Context(), &berthv1.WatchRequest{})
	expect.NoError(t, err)
	_, err = stream.Header()
	expect.NoError(t, err)
	for round := range 600 {
		churn(round)
		time.Sleep(time.Millisecond)
	}
	var state *berthv1.State
	events, states := 0, 0
	for ; state.GetRevision() != node.Snapshot().Revision(); events++ {
		event, err := stream.Recv()
		expect.NoError(t, err)
		if state = state.Apply(event); event.GetState() != nil {
			states++
		}
	}
	if events > 3 || states < 2 || !proto.Equal(state, podresources.DescribeState(node.Snapshot())) {
		t.Errorf("1,200 changes came as %d events, of which %d were states", events, states)
	}
}

func TestFitJudgesPodsInTurnAndChangesNothing(t *testing.T) {
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	client, _ := testnode.Serve(t, node)
	admit(t, node, "a", "cpu=8 memory=1Gi")
	before := node.Snapshot()
	const pod = "{metadata: {name: p}, spec: {containers: [{name: app, resources: {limits: {cpu: 4, memory: 1Gi}}}]}"
	for want, request := range map[string]*berthv1.FitRequest{
		"0 [1] 1-2,9-10;  [] ;  [0 1] TopologyAffinityError; pods: 2": {Pods: []string{pod + "}", pod + ", status: {phase: Failed}}", pod + "}"}, Candidates: []int32{0, 1}},
		"1 [] 4-5,12-13; pods: 1":                                     {Pods: []string{pod + "}"}, WithoutUids: []string{"a"}, Selected: new(int32(1))},
	} {
		reply, err := client.Fit(t.Context(), request)
		expect.NoError(t, err)
		var got strings.Builder
		for _, v := range reply.GetVerdicts() {
			fmt.Fprintf(&got, "%s %v %s", v.GetNodes(), v.GetUnsuitable(), v.GetRefusal().GetReason())
			for _, place := range v.GetPlaces() {
				got.WriteString(place.GetCpus())
			}
			got.WriteString("; ")
		}
		if fmt.Fprint(&got, "pods: ", len(reply.GetState().GetPods())); got.String() != want || node.Snapshot() != before {
			t.Errorf("got %q, want %q", &got, want)
		}
	}
	for want, request := range map[string]*berthv1.FitRequest{
		"pods[1]: invalid pod": {Pods: []string{pod + "}", "{}"}}, "pods[0]: it has 0 documents": {Pods: []string{""}}, "selected: -1": {Selected: new(int32(-1))},
	} {
		if _, err := client.Fit(t.Context(), request); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
