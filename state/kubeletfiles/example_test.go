package kubeletfiles_test

import (
	"fmt"

	"github.com/berth/berth/state"
	"github.com/berth/berth/state/kubeletfiles"
)

// This reads a kubelet's files without a state folder. A berth.Node takes them in by Config.KubeletFiles.
func ExampleImport() {
	tx := &state.Tx{Snapshot: &state.Snapshot{}}
	damage := kubeletfiles.Import(tx, kubeletfiles.Dirs{Root: "testdata/v1.34"}) // a kubelet's is /var/lib/kubelet
	for _, pod := range tx.Pods() {
		fmt.Println("a pod holds CPUs", pod.CPUs())
	}
	fmt.Println("damage:", damage)
	// Output:
	// a pod holds CPUs 2-5
	// a pod holds CPUs 8-10
	// damage: []
}
