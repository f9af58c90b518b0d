// Package nvidia reads what NVIDIA's kernel driver says of its GPUs in /proc.
//
// A read hangs when its GPU does, so callers must not wait for one without a deadline.
package nvidia

import (
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
)

// A Driver reads each kind of file once, when it is first needed.
type Driver struct {
	// uuids and memoryNodes are by PCI address.
	uuids, memoryNodes func() map[string]string
}

// NewDriver takes the file system that holds proc.
func NewDriver(root fs.FS) Driver {
	return Driver{
		uuids:       sync.OnceValue(func() map[string]string { return readField(root, "information", "GPU UUID:") }),
		memoryNodes: sync.OnceValue(func() map[string]string { return readField(root, "numa_status", "Node:") }),
	}
}

// Address returns the PCI address of a device of NVIDIA's device plugin, or "" if the id is not that of a whole GPU.
func (d Driver) Address(id string) string {
	id, _, _ = strings.Cut(id, "::") // the plugin numbers the replicas of a shared GPU
	if !strings.HasPrefix(id, "GPU-") {
		return ""
	}
	for address, uuid := range d.uuids() {
		if uuid == id {
			return address
		}
	}
	return ""
}

// MemoryNode returns the NUMA node that a GPU's own memory is, as on Grace and POWER9 machines, or -1 if it is none.
func (d Driver) MemoryNode(address string) int {
	node, err := strconv.Atoi(d.memoryNodes()[address])
	if err != nil {
		return -1
	}
	return node
}

// readField returns, for each GPU that has the file, the rest of the line that has the label.
func readField(root fs.FS, name, label string) map[string]string {
	values := map[string]string{}
	files, _ := fs.Glob(root, "proc/driver/nvidia/gpus/*/"+name) // the pattern is valid
	for _, file := range files {
		text, _ := fs.ReadFile(root, file) // a GPU that has gone has no value
		_, rest, _ := strings.Cut(string(text), label)
		line, _, _ := strings.Cut(rest, "\n")
		values[path.Base(path.Dir(file))] = strings.TrimSpace(line)
	}
	return values
}
