package kubeletfiles

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
)

// describe gives each holder as name=CPUs/memory nodes:MiB/devices.
func describe(s *ledger.Snapshot) string {
	var all []string
	add := func(name string, d ledger.Demand, a ledger.Assignment) {
		var bytes int64
		for _, amount := range d.Memory {
			bytes += amount.Quantity
		}
		text := fmt.Sprintf("%s=%v/%v:%d", name, a.CPUs, a.Mems, bytes>>20)
		for _, grant := range a.Devices {
			text += fmt.Sprintf("/%.4s@%v:%s", grant.IDs(), grant.Devices[0].Nodes, grant.Access.DeviceNodes[0].HostPath)
		}
		all = append(all, text)
	}
	for _, pod := range s.Pods() {
		if pod.PodLevel != nil {
			add("pod", pod.PodLevel.Demand, pod.PodLevel.Assignment)
		}
		for _, c := range pod.Containers {
			add(c.Name, c.Demand, c.Assignment)
		}
	}
	return strings.Join(all, " ")
}

func TestSamplesImportWithTheSameHoldings(t *testing.T) {
	const first = "web=1-2,33-34/0:4096 agent=/0:256 dpdk=3-6,35-38/0:6144 "
	third := func(fetch, trainer, infer string) string {
		return first + "fetch=7,39/:0" + fetch + " proxy=7/0:512 trainer=8-11,40-43/0:16384" + trainer + infer
	}
	const podScope = " pod=12-14,44-46/0:6144 helper=13-14,45-46/0:4096 main=12,44/0:2048"
	for dir, want := range map[string]string{
		"v1.34":                   "main=2-5/0:272 init=8-10/:0 main=8-10/1:128/[6f67]@:/dev/zero",
		"default":                 third("/[gpu0]@0:/dev/gpu0", "/[gpu0 gpu2]@0:/dev/gpu0", " infer=/:0/[gpu1]@0:/dev/gpu1"),
		"podlevel-podscope":       third("/[gpu3]@0:/dev/gpu3", "/[gpu1 gpu3]@0:/dev/gpu3", " infer=/:0/[gpu0]@0:/dev/gpu0") + podScope,
		"podlevel-containerscope": third("/[gpu1]@0:/dev/gpu1", "/[gpu1 gpu3]@0:/dev/gpu1", " infer=/:0/[gpu0]@0:/dev/gpu0") + " main=12,44/0:2048",
		"resize-exclusive-cpus":   third("/[gpu0]@0:/dev/gpu0", "/[gpu0 gpu2]@0:/dev/gpu0", " infer=/:0/[gpu1]@0:/dev/gpu1"),
		"cpu-v2-memory-v1":        third("", "", ""),
		"cpu-v3-memory-v2":        third("", "", "") + podScope,
	} {
		tx := &ledger.Tx{Snapshot: &ledger.Snapshot{}}
		if damage := Import(tx, Dirs{Root: filepath.Join("testdata", dir)}); damage != nil || describe(tx.Snapshot) != want {
			t.Errorf("%s: %q\n got %s\nwant %s", dir, damage, describe(tx.Snapshot), want)
		}
	}
}

func samples(t testing.TB, pattern string) (all [][]byte) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join("testdata", pattern, "*_*"))
	expect.NoError(t, err)
	for _, path := range paths {
		data, err := os.ReadFile(path)
		expect.NoError(t, err)
		expect.NoError(t, Check(data))
		all = append(all, data)
	}
	return all
}

func TestCheckNoticesEveryCutAndFlippedByte(t *testing.T) {
	for _, data := range append(samples(t, "v1.34"), samples(t, "default")...) {
		for at := 0; at < len(data); at += 1 + len(data)/1000 {
			flipped := bytes.Clone(data)
			flipped[at] ^= 0x10
			if Check(flipped) == nil || Check(data[:at]) == nil {
				t.Fatalf("a change at byte %d is not noticed: %s", at, flipped[max(at-30, 0):min(at+30, len(data))])
			}
		}
	}
}

func TestADamagedFileIsLeftOutAndNamed(t *testing.T) {
	dir := t.TempDir()
	expect.NoError(t, os.CopyFS(dir, os.DirFS("testdata/v1.34")))
	expect.NoError(t, os.WriteFile(filepath.Join(dir, memoryFileName), nil, 0o600))
	tx := &ledger.Tx{Snapshot: &ledger.Snapshot{}}
	if damage := Import(tx, Dirs{Root: dir}); len(damage) != 1 || !strings.Contains(damage[0], memoryFileName) || tx.Usage().CPUs.String() != "2-5,8-10" {
		t.Errorf("got %q and %s", damage, describe(tx.Snapshot))
	}
}

// A checksum of 0 lets the fuzzer past the CPU and memory files' own.
func FuzzRead(f *testing.F) {
	for _, data := range samples(f, "*") {
		f.Add(data)
		if body, _, ok := bytes.Cut(data, []byte(`"checksum"`)); ok {
			f.Add(fmt.Appendf(nil, `%s"checksum":0}`, body))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		sound := Check(data) == nil
		for _, format := range (Dirs{}).formats() {
			var h holdings
			if _, err := format.read(data, &h); err != nil {
				continue
			}
			tx := &ledger.Tx{Snapshot: &ledger.Snapshot{}}
			tx.Restore(h.list())
			tx.RestoreClaims(h.claims)
			if written, err := format.write(tx.Snapshot); sound && (err != nil || Check(written) != nil) {
				t.Fatalf("wrote %s: %v, %v", written, err, Check(written))
			}
		}
	})
}

func TestClaimsComeOutAsTheyWentIn(t *testing.T) {
	tx := &ledger.Tx{Snapshot: &ledger.Snapshot{}}
	if damage := Import(tx, Dirs{Root: "testdata/default"}); damage != nil {
		t.Fatal(damage)
	}
	want, err := os.ReadFile(filepath.Join("testdata/default", claimFileName))
	expect.NoError(t, err)
	got, err := writeClaims(tx.Snapshot)
	if expect.NoError(t, err); !bytes.Equal(got, bytes.TrimSpace(want)) || len(tx.ClaimsOf("00000007-0000-4000-8000-000000000007")) != 2 {
		t.Errorf("got %s\nwant %s", got, want)
	}
}
