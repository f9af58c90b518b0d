// Package kubeletfiles reads and writes a kubelet's own state files, so that a node can switch to
// Berth, and back, with its pods running.
//
// It reads cpu_manager_state v2 to v4, memory_manager_state v1 to v3, kubelet_internal_checkpoint and
// dra_manager_state. It writes the newest of each, which older kubelets read too.
package kubeletfiles

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/state"
)

const (
	cpuFileName    = "cpu_manager_state"
	memoryFileName = "memory_manager_state"
	claimFileName  = "dra_manager_state"
	deviceFileName = "kubelet_internal_checkpoint"
	podsDirName    = "pods"
)

// Dirs says where the files are.
type Dirs struct {
	// Root has the CPU, memory and DRA files. A kubelet's default is /var/lib/kubelet.
	Root string
	// DevicePlugins has the device file. The default is Root if the file is there, and otherwise
	// device-plugins in Root.
	DevicePlugins string
}

// A format is one of the files.
type format struct {
	path string
	// read adds the file's holdings. Damage in a part that it does not need is returned as a flaw.
	read  func(data []byte, into *holdings) (flaw, err error)
	write func(*ledger.Snapshot) ([]byte, error)
}

func (d Dirs) formats() []format {
	if _, err := os.Stat(filepath.Join(d.Root, deviceFileName)); err == nil {
		d.DevicePlugins = cmp.Or(d.DevicePlugins, d.Root)
	}
	return []format{
		{filepath.Join(d.Root, cpuFileName), readCPUs, writeCPUs},
		{filepath.Join(d.Root, memoryFileName), readMemory, writeMemory},
		{filepath.Join(d.Root, claimFileName), readClaims, writeClaims},
		{filepath.Join(cmp.Or(d.DevicePlugins, filepath.Join(d.Root, "device-plugins")), deviceFileName), readDevices, writeDevices},
	}
}

// Exist reports whether any of the files is there.
func (d Dirs) Exist() bool {
	for _, f := range d.formats() {
		if _, err := os.Stat(f.path); !errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	return false
}

// Supersede reports whether a kubelet has changed the files since the ledger was exported to them.
// Export ends each with a line feed, and a kubelet does not.
//
// The device file can be an old one, so it counts only for a grant that the ledger lacks, to a pod
// that is still on the node.
func (d Dirs) Supersede(snapshot *state.Snapshot) bool {
	return slices.ContainsFunc(d.formats(), func(f format) bool {
		data, err := document.ReadFile(f.path)
		if err != nil || bytes.HasSuffix(data, []byte("\n")) {
			return false
		}
		var h holdings
		flaw, err := f.read(data, &h)
		if flaw != nil || err != nil {
			return false
		}
		return filepath.Base(f.path) != deviceFileName || slices.ContainsFunc(h.list(), func(pod *ledger.Pod) bool {
			return hasDevicesBeyond(pod, snapshot) && !d.isGone(pod.UID)
		})
	})
}

// isGone reports whether the kubelet's folder of pods is there, and lacks this one.
func (d Dirs) isGone(uid types.UID) bool {
	entries, err := os.ReadDir(filepath.Join(d.Root, podsDirName))
	return err == nil && !slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == string(uid) })
}

// Import adds the files' pods to the ledger as partial ones: the files have no names or demands.
// What the ledger has already stays. A file that is missing has no pods. One that is damaged is left out, with a note that names it.
func Import(tx *state.Tx, dirs Dirs) (damage []string) {
	var h holdings
	for _, f := range dirs.formats() {
		data, err := document.ReadFile(f.path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		// A first reading finds what is wrong before anything of the file has been taken.
		if err == nil {
			_, err = f.read(data, &holdings{})
		}
		if err == nil {
			_, err = f.read(data, &h)
		}
		if err != nil {
			damage = append(damage, fmt.Sprintf("left out: %s: %v", f.path, err))
		}
	}
	for _, resource := range h.resources {
		if _, offered := tx.Usage().Pool(resource); !offered {
			tx.SetInventory(&ledger.Inventory{Resource: resource})
		}
	}
	pods := slices.DeleteFunc(h.list(), func(pod *ledger.Pod) bool { return tx.Pod(pod.UID) != nil })
	claims := slices.DeleteFunc(h.claims, func(claim *ledger.Claim) bool { return tx.Claim(claim.UID) != nil })
	return slices.Concat(damage, tx.Restore(pods), tx.RestoreClaims(claims))
}

// Check verifies one file, which it recognises by its contents.
func Check(data []byte) error {
	keys, err := document.Decode[map[string]json.RawMessage](data)
	var flaw error
	switch {
	case err != nil:
	case keys["defaultCpuSet"] != nil:
		flaw, err = readCPUs(data, &holdings{})
	case keys["machineState"] != nil:
		flaw, err = readMemory(data, &holdings{})
	case len(keys["Data"]) > 0 && keys["Data"][0] == '"':
		_, err = readClaims(data, &holdings{})
	case keys["Data"] != nil:
		_, err = readDevices(data, &holdings{})
	default:
		err = errors.New("it is none of the kubelet's state files")
	}
	return cmp.Or(err, flaw)
}
