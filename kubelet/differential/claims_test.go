package differential

import (
	"os"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/kubelet/cm/dra"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/state/kubeletfiles"
)

func TestTheKubeletsDRAManagerStartsOnExportedClaims(t *testing.T) {
	driver := ledger.ClaimDriver{Name: "gpu.example.com", SkipUnprepare: true, Devices: []ledger.ClaimDevice{{Pool: "node", Name: "g0", ShareID: "s", CDIDevices: []string{"a/b=c"}}}}
	store, err := ledger.Open(t.Context(), ledger.Config{Dir: t.TempDir(), Seed: func(tx *ledger.Tx) []string {
		return tx.RestoreClaims([]*ledger.Claim{
			{UID: "x", Namespace: "default", Name: "x", Phase: ledger.ClaimPrepared, Drivers: []ledger.ClaimDriver{driver}, Users: []ledger.ClaimUser{{Pod: "user", Ready: true}}},
			{UID: "y", Namespace: "default", Name: "y", Phase: ledger.ClaimUnpreparing, Drivers: []ledger.ClaimDriver{driver}, LastUser: "gone"},
		})
	}})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	root := t.TempDir()
	if err := kubeletfiles.Export(store.Snapshot(), kubeletfiles.Dirs{Root: root}); err != nil {
		t.Fatal(err)
	}
	manager, err := dra.NewManager(klog.Background(), nil, root)
	if err != nil {
		written, _ := os.ReadFile(filepath.Join(root, "dra_manager_state"))
		t.Fatalf("%v: %s", err, written)
	}
	for pod, want := range map[types.UID]bool{"user": true, "gone": true, "other": false} {
		if manager.PodMightNeedToUnprepareResources(pod) != want {
			t.Errorf("pod %s has claims: want %v", pod, want)
		}
	}
	pod := testpod.Using(testpod.New("user", "cpu=1"), "x")
	if info, err := manager.GetResources(pod, &pod.Spec.Containers[0]); err != nil || len(info.CDIDevices) != 1 || info.CDIDevices[0].Name != "a/b=c" {
		t.Errorf("got %+v and %v", info, err)
	}
}
