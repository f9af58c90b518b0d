package history_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	deviceapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	testingclock "k8s.io/utils/clock/testing"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
)

var changes = flag.Int("changes", 20_000, "how many changes the history is to outlast")

const twoCPUs = "cpu=2 memory=1Gi"

// smallest is the least Config.MaxBytes.
const smallest = 256 << 10

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	os.Exit(m.Run())
}

// record returns a function that waits until all has been written.
func record(t *testing.T, node *berth.Node, config history.Config) (stop func()) {
	t.Helper()
	recorder, err := history.NewRecorder(node, config)
	expect.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		recorder.Run(ctx)
	}()
	stop = func() {
		cancel()
		<-done
	}
	t.Cleanup(stop)
	return stop
}

// story leaves out the states.
func story(t *testing.T, dir string) string {
	t.Helper()
	var words []string
	_, _ = history.Walk(dir, func(r history.Record, _ *history.Moment) bool { // the folder may be away
		if r.Pod != nil {
			words = append(words, fmt.Sprintf("%s:%s:%v", r.Kind, r.Pod.Name, r.Pod.CPUs()))
		} else if r.Kind != history.State {
			words = append(words, string(r.Kind))
		}
		return true
	})
	return strings.Join(words, " ")
}

func admit(t *testing.T, node *berth.Node, name string, containers ...string) {
	t.Helper()
	_, err := node.Admit(t.Context(), testpod.New(name, containers...))
	expect.NoError(t, err)
}

func TestWhatHappensIsRecordedAcrossRestarts(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	config := testnode.Config(t, testnode.Small)
	node := testnode.Run(t, config)
	stop := record(t, node, history.Config{Dir: dir})
	admit(t, node, "a", twoCPUs)
	admit(t, node, "a", twoCPUs)
	for range 3 {
		_, _ = node.Admit(ctx, testpod.New("b", "cpu=9 memory=1Gi"))
		_, _ = node.Resize(ctx, testpod.New("a", "cpu=9 memory=1Gi"))
	}
	_, err := node.Resize(ctx, testpod.New("a", "cpu=4 memory=1Gi"))
	expect.NoError(t, err)
	config.CPU.Reserved = cpuset.New(0, 8, 1, 9)
	_, err = node.Reconfigure(ctx, config)
	expect.NoError(t, err)
	stop()
	expect.NoError(t, node.Close())

	config.CPU.Reserved = cpuset.New(0, 8, 2, 10)
	node = testnode.Run(t, config)
	stop = record(t, node, history.Config{Dir: dir})
	expect.NoError(t, node.RemoveStaleState(ctx, emptyHost{}))
	stop()
	expect.Equal(t, story(t, dir), "start grant:a:1,9 refusal:b: resize-refusal:a: resize:a:1-2,9-10 "+
		"displacement:a:2-3,10-11 start change:a:1,3,9,11 displacement:a:1,3,9,11 release:a:1,3,9,11")
}

type emptyHost struct{}

func (emptyHost) ActivePods(context.Context) ([]types.UID, error) { return nil, nil }

func (emptyHost) RunningContainers(context.Context) ([]berth.RunningContainer, error) {
	return nil, nil
}

func places(s *ledger.Snapshot) (text string) {
	for _, pod := range s.Pods() {
		text += fmt.Sprintln(pod, pod.CPUs(), pod.Memory())
	}
	return text + s.SharedCPUs().String()
}

// The history is small, so it is in many files, and loses its oldest.
func TestEachMomentIsAsTheNodeWas(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	config := testnode.Config(t, testnode.Small)
	node := testnode.Run(t, config)
	clock := testingclock.NewFakeClock(time.Unix(1e9, 0))
	stop := record(t, node, history.Config{Dir: dir, MaxBytes: smallest, Clock: clock})
	random := rand.New(rand.NewPCG(1, 2))
	before := map[int64]string{}
	for range 1500 {
		clock.Step(time.Second)
		before[clock.Now().Unix()] = places(node.Snapshot())
		pod := testpod.New(fmt.Sprint("p", random.IntN(8)), fmt.Sprintf("cpu=%d memory=1Gi", 1+random.IntN(4)))
		// Refusals are part of it.
		switch random.IntN(20) {
		case 0:
			config.CPU.Reserved = cpuset.New(random.IntN(16))
			_, _ = node.Reconfigure(ctx, config)
		case 1, 2, 3:
			_, _ = node.Resize(ctx, pod)
		case 4, 5, 6, 7, 8, 9:
			_ = node.Release(ctx, pod.UID)
		default:
			_, _ = node.Admit(ctx, pod)
		}
	}
	stop()
	compared := 0
	var last time.Time
	end, err := history.Walk(dir, func(r history.Record, m *history.Moment) bool {
		if r.Kind != history.State && r.Time.After(last) {
			view, err := m.View()
			expect.NoError(t, err)
			expect.Equal(t, places(view.Snapshot()), before[r.Time.Unix()])
			compared++
			last = r.Time
		}
		return true
	})
	expect.NoError(t, err)
	view, err := end.View()
	expect.NoError(t, err)
	expect.Equal(t, places(view.Snapshot()), places(node.Snapshot()))
	expect.Equal(t, compared > 200 && !strings.HasPrefix(story(t, dir), "start"), true)
}

func sizeOf(dir string) (size int64) {
	entries, _ := os.ReadDir(dir) // it may have yet to be made
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
	}
	return size
}

func TestItStaysWithinItsSize(t *testing.T) {
	dir := t.TempDir()
	limit := int64(smallest)
	if *changes >= 1e6 {
		limit = 16 << 20 // the default
	}
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	stop := record(t, node, history.Config{Dir: dir, MaxBytes: limit})
	admit(t, node, "huge", strings.Split(strings.Repeat(",", 999), ",")...)
	var most int64
	for i := range *changes / 2 {
		admit(t, node, "a", twoCPUs)
		expect.NoError(t, node.Release(t.Context(), "a"))
		if i%100 == 0 {
			most = max(most, sizeOf(dir))
		}
	}
	stop()
	most = max(most, sizeOf(dir))
	t.Logf("at most %d of %d bytes after %d changes", most, limit, *changes)
	expect.Equal(t, most <= limit && most > limit/2, true)
}

func TestLosingItCostsNothingElse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "history")
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	record(t, node, history.Config{Dir: dir})
	awaitStory := func(want string) {
		t.Helper()
		expect.Eventually(t, want, func() bool { return story(t, dir) == want })
	}
	admit(t, node, "a", twoCPUs)
	awaitStory("start grant:a:1,9")

	// A file in the folder's place fails every write, for root too.
	expect.NoError(t, os.Rename(dir, dir+".old"))
	expect.Eventually(t, "a new folder", func() bool { return story(t, dir) == "gap" })
	expect.Eventually(t, "a file in its place", func() bool {
		return os.RemoveAll(dir) == nil && os.WriteFile(dir, nil, 0o600) == nil
	})
	admit(t, node, "b", twoCPUs)
	expect.NoError(t, os.Remove(dir))
	expect.Eventually(t, "both pods", func() bool {
		end, err := history.Walk(dir, func(history.Record, *history.Moment) bool { return true })
		return err == nil && len(end.Pods()) == 2
	})
}

func TestDamageIsAGap(t *testing.T) {
	dir := t.TempDir()
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	stop := record(t, node, history.Config{Dir: dir})
	admit(t, node, "a", twoCPUs)
	admit(t, node, "b", twoCPUs)
	admit(t, node, "c", twoCPUs)
	stop()
	path := filepath.Join(dir, "000000000001.jsonl")
	text, err := os.ReadFile(path)
	expect.NoError(t, err)
	damaged := strings.Replace(string(text[:len(text)-9]), `"uid":"a"`, "\x00", 1)
	expect.NoError(t, os.WriteFile(path, []byte(damaged), 0o600))
	expect.Equal(t, story(t, dir), "start gap grant:b:2,10")
}

func TestNoReplyOfAPluginIsRecorded(t *testing.T) {
	const gpu = "example.com/gpu"
	dir := t.TempDir()
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	stop := record(t, node, history.Config{Dir: dir})
	config := berthtest.PluginConfig{
		Resource: gpu,
		Socket:   testnode.Socket(t),
		Devices:  []*deviceapi.Device{berthtest.Device("g0")},
	}
	config.Behavior.Allocate = func(context.Context, []string) (*deviceapi.AllocateResponse, error) {
		reply := &deviceapi.ContainerAllocateResponse{Envs: map[string]string{"TOKEN": "secret"}}
		return &deviceapi.AllocateResponse{ContainerResponses: []*deviceapi.ContainerAllocateResponse{reply}}, nil
	}
	p, err := berthtest.StartPlugin(t.Context(), config)
	expect.NoError(t, err)
	defer p.Stop()
	endpoint := plugin.Endpoint{Resource: gpu, Socket: config.Socket, Versions: []string{deviceapi.Version}}
	expect.NoError(t, node.RegisterDevicePlugin(t.Context(), endpoint))
	expect.Eventually(t, "its list", func() bool { return !node.Snapshot().Usage().Devices[0].Healthy.IsEmpty() })
	admit(t, node, "a", gpu+"=1")
	stop()
	text, err := os.ReadFile(filepath.Join(dir, "000000000001.jsonl"))
	expect.NoError(t, err)
	expect.Equal(t, strings.Contains(string(text), `"id":"g0"`) && !strings.Contains(string(text), "secret"), true)
	end, err := history.Walk(dir, func(history.Record, *history.Moment) bool { return true })
	expect.NoError(t, err)
	_, err = end.View()
	expect.NoError(t, err)
}

func TestOnlyOneRecorderWritesToAFolder(t *testing.T) {
	dir := t.TempDir()
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	stop := record(t, node, history.Config{Dir: dir})
	expect.Eventually(t, "the start", func() bool { return story(t, dir) == "start" })
	record(t, testnode.Run(t, testnode.Config(t, testnode.Small)), history.Config{Dir: dir})()
	admit(t, node, "a", twoCPUs)
	stop()
	expect.Equal(t, story(t, dir), "start grant:a:1,9")
}

// largePod asks for resources that no plugin offers, with names that do not compress.
func largePod(name, container string) *v1.Pod {
	pod := testpod.New(name, container)
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		resourceName := v1.ResourceName(fmt.Sprintf("example.com/%x", random.Uint64()))
		pod.Spec.Containers[0].Resources.Limits[resourceName] = resource.MustParse("1")
	}
	return pod
}

func TestALargePodLeavesNoGap(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	config := history.Config{Dir: dir, MaxBytes: smallest}
	stop := record(t, node, config)
	_, err := node.Admit(ctx, largePod("refused", "cpu=99 memory=1Gi"))
	expect.Equal(t, err != nil, true)
	_, err = node.Admit(ctx, largePod("large", twoCPUs))
	expect.NoError(t, err)
	named := testpod.New("named", twoCPUs)
	named.UID = types.UID(strings.Repeat("u", 1<<20))
	_, err = node.Admit(ctx, named)
	expect.NoError(t, err)
	stop()
	stop = record(t, node, config)
	expect.NoError(t, node.Release(ctx, named.UID))
	stop()

	expect.Equal(t, story(t, dir), "start refusal:refused: grant:large:1,9 grant:named:2,10 start release:named:2,10")
	end, err := history.Walk(dir, func(history.Record, *history.Moment) bool { return true })
	expect.NoError(t, err)
	view, err := end.View()
	expect.NoError(t, err)
	expect.Equal(t, places(view.Snapshot()), places(node.Snapshot()))
}
