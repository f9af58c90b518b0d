// Package crash cuts the power at each disk operation, deletes files under a node, and kills one for real.
package crash

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

var (
	kills    = flag.Int("kills", 30, "how often to kill the node")
	cycles   = flag.Int("cycles", 10_000, "how many pods to admit and release")
	churnDir = flag.String("churn", "", "be the node that is killed, on this state folder")
)

func TestMain(m *testing.M) {
	klog.SetLogger(klog.Logger{})
	if flag.Parse(); *churnDir != "" {
		fmt.Println("failed:", churn(context.Background(), *churnDir))
		os.Exit(1)
	}
	m.Run()
}

func open(ctx context.Context, dir string) (*berth.Node, error) {
	machine, err := topology.Synthetic{Sockets: 2, CoresPerCache: 16, ThreadsPerCore: 2, MemoryPerNode: 1 << 30}.Build()
	if err != nil {
		return nil, err
	}
	return berth.Open(ctx, berth.Config{Machine: machine, StateDir: dir, CPU: cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 2}})
}

// churn prints "open", each grant once it is acknowledged, and each release before it is made.
func churn(ctx context.Context, dir string) error {
	node, err := open(ctx, dir)
	if err != nil {
		return err
	}
	var pods []types.UID
	for _, pod := range node.Snapshot().Pods() {
		pods = append(pods, pod.UID)
	}
	err = node.RemoveStaleState(ctx, testnode.Listing(pods...))
	fmt.Println("open")
	for i := 0; err == nil; i++ {
		if len(pods) >= 12 {
			fmt.Println("release", pods[0])
			err, pods = node.Release(ctx, pods[0]), pods[1:]
			continue
		}
		pod := testpod.New(fmt.Sprint(time.Now().UnixNano()), fmt.Sprintf("cpu=%d memory=1", 1+i%3), "cpu=1 memory=1")
		pod.Namespace = strings.Repeat("n", 20<<10) // spans pages, and soon fills the log
		if _, err = node.Admit(ctx, pod); err == nil {
			fmt.Println("grant", pod.UID, node.Snapshot().Pod(pod.UID).CPUs())
			pods = append(pods, pod.UID)
		}
	}
	return err
}

func TestKillsLoseNoGrant(t *testing.T) {
	dir, random, granted, grants := t.TempDir(), rand.New(rand.NewPCG(1, 1)), map[types.UID]string{}, 0
	for kill := range *kills {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-churn", dir)
		out, err := cmd.StdoutPipe()
		expect.NoError(t, errors.Join(err, cmd.Start()))
		killSoon := func() {
			time.AfterFunc(time.Duration(random.IntN(30_000))*time.Microsecond, func() { _ = cmd.Process.Kill() })
		}
		early := kill%5 == 0 // some come during the start
		if early {
			killSoon()
		}
		for lines := bufio.NewScanner(out); lines.Scan(); {
			switch words := strings.Fields(lines.Text()); words[0] {
			case "open":
				killSoon()
			case "grant":
				granted[types.UID(words[1])], grants = words[2], grants+1
			case "release":
				delete(granted, types.UID(words[1]))
			default:
				t.Fatalf("start %d: %s", kill, lines.Text())
			}
		}
		if err := cmd.Wait(); err == nil || cmd.ProcessState.Exited() {
			t.Fatalf("start %d ended by itself: %v", kill, err)
		}

		node, err := open(t.Context(), dir)
		expect.NoError(t, err)
		for _, uid := range slices.Sorted(maps.Keys(granted)) {
			if pod := node.Snapshot().Pod(uid); pod == nil || pod.CPUs().String() != granted[uid] {
				t.Fatalf("kill %d lost the CPUs %s of pod %s", kill, granted[uid], uid)
			}
		}
		if expect.NoError(t, errors.Join(node.Snapshot().Check(), node.Close())); node.Report().Damage != nil {
			t.Fatalf("kill %d caused damage: %q", kill, node.Report().Damage)
		}
	}
	t.Logf("%d kills, %d grants", *kills, grants)
}

func TestTheFolderAndTheHeapAreBounded(t *testing.T) {
	dir, ctx := t.TempDir(), t.Context()
	node, err := open(ctx, dir)
	expect.NoError(t, err)
	run := func(from, to int) (folder int64, heap uint64) {
		for i := from; i < to; i++ {
			pod := testpod.New(fmt.Sprint("pod", i), "cpu=2 memory=1")
			_, err := node.Admit(ctx, pod)
			expect.NoError(t, errors.Join(err, node.ContainerStarted(ctx, pod.UID, "c0", pod.Name), node.Release(ctx, pod.UID), node.ContainerStopped(ctx, pod.Name)))
		}
		entries, err := os.ReadDir(dir)
		expect.NoError(t, err)
		for _, entry := range entries {
			info, err := entry.Info()
			expect.NoError(t, err)
			folder += info.Size()
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return folder, stats.HeapAlloc
	}
	_, before := run(0, 100)
	folder, after := run(100, *cycles)
	t.Logf("after %d cycles the folder has %d KiB, and the heap went from %d to %d KiB", *cycles, folder>>10, before>>10, after>>10)
	if expect.NoError(t, node.Close()); folder > 2<<20 || after > before+128<<10 {
		t.Error("that is not bounded")
	}
}
