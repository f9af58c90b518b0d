package crash

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
)

const twoCPUs = "cpu=2 memory=1Gi"

// A workload opens a node twice, and admits and releases enough to have the log compacted.
type workload struct {
	t      *testing.T
	config berth.Config
	disk   *faultfs.FS
	// required are the acknowledged grants that have not been released, with their holdings.
	required  map[types.UID]string
	snapshots int
	// refused are the grants that have failed. One may be on the disk only until that takes a write again.
	refused, forbidden []types.UID
	diskIsBack         func() bool
}

// newWorkload calls at before each disk operation. A run of zeros counts as one.
func newWorkload(t *testing.T, at func(w *workload, op int) error) *workload {
	w := &workload{t: t, config: testnode.SmallConfig(t), disk: &faultfs.FS{}, required: map[types.UID]string{}}
	w.config.FS = w.disk
	count, last := 0, faultfs.Op("")
	w.disk.SetHook(func(op faultfs.Op) error {
		if op == faultfs.Zero && last == op {
			return nil
		}
		if op == faultfs.Rename {
			w.snapshots++
		}
		count, last = count+1, op
		return at(w, count-1)
	})
	return w
}

func (w *workload) run() {
	for round := range 2 {
		node, err := berth.Open(w.t.Context(), w.config)
		if !w.succeeded(err) {
			continue
		}
		expect.NoError(w.t, node.RemoveStaleState(w.t.Context(), testnode.Listing(slices.Collect(maps.Keys(w.required))...)))
		for i := range 3 {
			pod := testpod.New(fmt.Sprint("p", round, i), "cpu=1 memory=1Gi", "cpu=1 memory=1Gi")
			if round == 0 && i != 1 {
				pod.Namespace = strings.Repeat("n", 530<<10) // two of these fill the log
			}
			if _, err := node.Admit(w.t.Context(), pod); !w.succeeded(err) {
				w.refused = append(w.refused, pod.UID)
				if w.diskIsBack() {
					w.noteWrite()
					w.crash("just after a refusal")
				}
				continue
			}
			w.noteWrite()
			if w.required[pod.UID] = holdings(node.Snapshot().Pod(pod.UID)); i != 1 {
				delete(w.required, pod.UID)
				expect.NoError(w.t, node.Release(w.t.Context(), pod.UID))
			}
		}
		if w.succeeded(node.Close()) {
			w.noteWrite()
		}
		w.refused = nil
	}
}

func (w *workload) noteWrite() { w.forbidden = append(w.forbidden, w.refused...) }

func (w *workload) succeeded(err error) bool {
	if err != nil && !errors.Is(err, syscall.EIO) && !errors.Is(err, syscall.ENOSPC) {
		w.t.Fatal(err)
	}
	return err == nil
}

// crash reopens what each kind of power cut would leave now.
func (w *workload) crash(when string) {
	writes := 0
	for name, survives := range map[string]func(int) int{
		"lost":      nil,
		"kept":      func(size int) int { return size },
		"torn":      func(size int) int { return (size + 1) / 2 },
		"reordered": func(size int) int { writes++; return size * (1 - writes%2) },
	} {
		config := w.config
		config.FS = w.disk.PowerCut(survives)
		node, err := berth.Open(w.t.Context(), config)
		expect.NoError(w.t, err)
		s := node.Snapshot()
		if err := s.Check(); err != nil || node.Report().Damage != nil {
			w.t.Fatalf("%s, with unsynced data %s: %v, %q", when, name, err, node.Report().Damage)
		}
		for uid, want := range w.required {
			if pod := s.Pod(uid); pod == nil || holdings(pod) != want {
				w.t.Fatalf("%s, with unsynced data %s: pod %s has lost %s", when, name, uid, want)
			}
		}
		for _, uid := range w.forbidden {
			if s.Pod(uid) != nil {
				w.t.Fatalf("%s, with unsynced data %s: pod %s was refused, and is there", when, name, uid)
			}
		}
		if s.Usage().CPUs.Len() != 2*s.Len() {
			w.t.Fatalf("%s, with unsynced data %s: a pod is not whole", when, name)
		}
	}
}

func TestACrashAtEveryDiskOperation(t *testing.T) {
	t.Parallel()
	w := newWorkload(t, func(w *workload, op int) error { w.crash(fmt.Sprint("before operation ", op)); return nil })
	if w.run(); w.snapshots < 3 || len(w.required) != 2 {
		t.Errorf("the workload wrote %d snapshots, and ends with %d pods", w.snapshots, len(w.required))
	}
	w.crash("at the end")
}

func TestAFailureAtEveryDiskOperation(t *testing.T) {
	// An I/O error comes once, and a full disk lasts for some operations.
	for fault, lasts := range map[syscall.Errno]int{syscall.EIO: 1, syscall.ENOSPC: 6} {
		t.Run(fault.Error(), func(t *testing.T) {
			t.Parallel()
			for failAt, reached := 0, true; reached; failAt++ {
				reached = false
				w := newWorkload(t, func(w *workload, op int) error {
					if op == failAt+lasts {
						w.crash(fmt.Sprint("just after a failure at operation ", failAt))
					}
					if reached = reached || op == failAt; op >= failAt && op < failAt+lasts {
						return fault
					}
					return nil
				})
				w.diskIsBack = func() bool { return lasts == 1 }
				w.run()
				w.crash(fmt.Sprint("at the end, after a failure at operation ", failAt))
			}
		})
	}
}

// The sync of the record fails, and there is no room for a snapshot.
func TestARefusedGrantIsTakenBackOnAFullDisk(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.Disk().SetHook(func(op faultfs.Op) error {
		if op == faultfs.SyncFile || op == faultfs.Create {
			return syscall.ENOSPC
		}
		return nil
	})
	_, err := r.Admit(t.Context(), testpod.New("a", twoCPUs))
	expect.Equal(t, errors.Is(err, syscall.ENOSPC), true)
	config := r.Setup
	config.FS = r.Disk().PowerCut(func(size int) int { return size })
	r.Disk().SetHook(nil)
	testnode.Open(t, config).ExpectPhases("")
}

func holdings(pod *ledger.Pod) string {
	text := fmt.Sprint(pod.CPUs(), pod.Memory())
	for _, c := range pod.Containers {
		text += fmt.Sprintf(" %v/%v", c.CPUs, c.Mems)
	}
	return text
}
