package ledger

import (
	"bytes"
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/class"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/topology"
)

func withEveryClassField() *Pod {
	shares := []Share{{Node: 0, Memory: Amounts{{"memory", 70}}}, {Node: 1, Memory: Amounts{{"memory", 80}}}}
	return &Pod{
		UID:       "uid",
		Namespace: "ns",
		Name:      "name",
		Class: &class.Class{
			Name:           "wide",
			TopologyPolicy: class.FewestNUMANodes,
			TopologyScope:  "pod",
			CPUOptions: &class.CPUOptions{
				FullPCPUsOnly:            true,
				DistributeAcrossNUMA:     true,
				DistributeAcrossCores:    true,
				AlignBySocket:            true,
				PreferAlignByUncoreCache: true,
			},
			CPUs:          class.ExclusiveAndShared,
			CPUKind:       "performance",
			Memory:        class.Split,
			DevicePairing: class.Required,
		},
		Containers: []Container{{
			Name:       "app",
			Kind:       App,
			Demand:     Demand{Memory: Amounts{{"memory", 150}}},
			Assignment: Assignment{Mems: topology.NewSet(0, 1), Shares: shares},
		}},
	}
}

func withQuietCPUs() *Pod {
	pod := withEveryClassField()
	pod.Class.CPUs = class.Exclusive
	pod.Class.Threads = class.OnePerCore
	pod.Class.Isolation = class.Unbalanced
	pod.Class.Interrupts = class.Away
	pod.Class.WakeLatency = &metav1.Duration{Duration: 20 * time.Microsecond}
	return pod
}

func TestFormatVersion2(t *testing.T) { testFormat(t, "testdata/format-2", withEveryClassField) }
func TestFormatVersion3(t *testing.T) { testFormat(t, "testdata/format-3", withQuietCPUs) }

// A sample is a state folder without its zeros. It never changes: every later release must open it.
func testFormat(t *testing.T, sampleDir string, newPod func() *Pod) {
	dir := t.TempDir()
	store, err := Open(t.Context(), Config{Dir: dir, Allocatable: allocatable})
	expect.NoError(t, err)
	expect.NoError(t, store.Update(t.Context(), func(tx *Tx) error { return tx.Grant(newPod()) }))
	expect.NoError(t, store.Close())
	written, err := os.ReadFile(filepath.Join(dir, "ledger.jsonl"))
	expect.NoError(t, err)
	written = bytes.TrimRight(written, "\x00")
	sample, err := os.ReadFile(filepath.Join(sampleDir, "ledger.jsonl"))
	expect.NoError(t, err)
	if !bytes.Equal(written, sample) {
		t.Errorf("this is not as in %s, so it needs a new version:\n%s", sampleDir, written)
	}

	s, recovery, err := Inspect(sampleDir)
	expect.NoError(t, err)
	got := s.Pod("uid")
	want := newPod()
	if !reflect.DeepEqual(got.Class, want.Class) || !reflect.DeepEqual(got.Containers, want.Containers) ||
		recovery.Damage != nil {
		t.Errorf("got %#v and %+v", got, recovery)
	}
}
