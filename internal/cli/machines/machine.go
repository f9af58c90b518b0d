// Package machines reads the description of a machine that is not at hand. docs/planning.md has the format.
package machines

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth/internal/cli/capture"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/topology"
)

type machineFields struct {
	Sockets          count         `json:"sockets"`
	NodesPerSocket   count         `json:"nodesPerSocket"`
	CachesPerNode    count         `json:"cachesPerNode"`
	CoresPerCache    count         `json:"coresPerCache"`
	ThreadsPerCore   count         `json:"threadsPerCore"`
	MemoryPerNode    size          `json:"memoryPerNode"`
	HugePagesPerNode pageCounts    `json:"hugepagesPerNode"`
	MemoryOnlyNodes  uint32        `json:"memoryOnlyNodes"`
	Offline          document.Text `json:"offline"`
	Efficient        document.Text `json:"efficient"`
	Isolated         document.Text `json:"isolated"`
	MovableOnly      document.Text `json:"movableOnly"`
	Sysfs            string        `json:"sysfs"`
	Capture          string        `json:"capture"`
	Nodes            []nodeFields  `json:"nodes"`
}

// A count is at least 1 if it is given.
type count int

func (c *count) UnmarshalJSON(data []byte) error {
	if err := json.Unmarshal(data, (*int)(c)); err != nil || *c < 1 {
		return fmt.Errorf("%.40s is not a whole number of at least 1", data)
	}
	return nil
}

// A size is a quantity of bytes above zero.
type size int64

func (s *size) UnmarshalJSON(data []byte) error {
	var q resource.Quantity
	if err := q.UnmarshalJSON(data); err != nil || !(q.AsApproximateFloat64() > 0 && q.AsApproximateFloat64() < math.MaxInt64) {
		return fmt.Errorf("%.40s is not a size such as 32Gi", data)
	}
	*s = size(q.Value())
	return nil
}

// Parse reads one without devices. A path in it is relative to dir.
func Parse(raw json.RawMessage, dir string) (*topology.Machine, error) {
	h, err := parse(raw, dir)
	return h.Machine, err
}

// parse returns devices only if the description starts from a capture that has some.
func parse(raw json.RawMessage, dir string) (h Hardware, err error) {
	f, err := document.DecodeStrict[machineFields](raw)
	if err != nil {
		return h, err
	}
	if f.Sysfs != "" || f.Capture != "" {
		h, err = f.copied(raw, dir)
	} else {
		h.Machine, err = f.built()
	}
	if err != nil {
		return Hardware{}, err
	}
	if err := f.changeMemory(h.Machine); err != nil {
		return Hardware{}, err
	}
	return h, h.Machine.Validate()
}

func (f machineFields) built() (*topology.Machine, error) {
	if f.MemoryPerNode == 0 {
		return nil, errors.New("memoryPerNode: required")
	}
	offline, err := topology.ParseSet(string(f.Offline))
	if err != nil {
		return nil, fmt.Errorf("offline: %w", err)
	}
	shape := topology.Synthetic{
		Sockets: int(f.Sockets), NodesPerSocket: int(f.NodesPerSocket), CachesPerNode: int(f.CachesPerNode),
		CoresPerCache: int(f.CoresPerCache), ThreadsPerCore: int(f.ThreadsPerCore),
		MemoryPerNode: int64(f.MemoryPerNode), MemoryOnlyNodes: int(f.MemoryOnlyNodes), Offline: offline.CPUSet(),
	}
	if shape.HugePagesPerNode, err = f.HugePagesPerNode.list(); err != nil {
		return nil, fmt.Errorf("hugepagesPerNode: %w", err)
	}
	machine, err := f.withFewerCores(shape)
	if err != nil {
		return nil, err
	}
	return machine, f.addKinds(machine)
}

func (f machineFields) addKinds(machine *topology.Machine) error {
	cpus := topology.SetOf(machine.CPUs)
	efficient, efficientErr := listAmong("efficient", f.Efficient, cpus)
	isolated, isolatedErr := listAmong("isolated", f.Isolated, cpus)
	movable, movableErr := listAmong("movableOnly", f.MovableOnly, machine.NodeIDs())
	machine.Efficient = efficient.CPUSet()
	machine.Isolated = isolated.CPUSet()
	for i, node := range machine.Nodes {
		machine.Nodes[i].MovableOnly = movable.Has(node.ID)
	}
	return errors.Join(efficientErr, isolatedErr, movableErr)
}

func listAmong(field string, list document.Text, all topology.Set) (topology.Set, error) {
	set, err := topology.ParseSet(string(list))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", field, err)
	}
	if !set.Within(all) {
		return nil, fmt.Errorf("%s: %v is not among the machine's %v", field, set.Minus(all), all)
	}
	return set, nil
}

// besideCopy are the fields that can change a machine from sysfs or from a capture.
var besideCopy = []string{"memoryPerNode", "hugepagesPerNode", "nodes"}

// copied returns the machine that the description starts from.
func (f machineFields) copied(raw json.RawMessage, dir string) (h Hardware, err error) {
	field, path := "sysfs", f.Sysfs
	if path == "" {
		field, path = "capture", f.Capture
	}
	keys, _ := document.Decode[map[string]json.RawMessage](raw) // it has been decoded before
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		if key != field && !slices.Contains(besideCopy, key) {
			return h, fmt.Errorf("%s: stands instead of %s", field, key)
		}
	}
	if slices.ContainsFunc(f.Nodes, func(node nodeFields) bool { return node.Cores > 0 }) {
		return h, fmt.Errorf("%s: stands instead of a node's cores", field)
	}
	if !filepath.IsAbs(path) {
		path = filepath.Join(dir, path)
	}
	if field == "sysfs" {
		h.Machine, err = capture.Discover(path)
	} else {
		h, err = document.Load(path, ofCapture)
	}
	if err != nil {
		return h, fmt.Errorf("%s: %w", field, err)
	}
	return h, nil
}
