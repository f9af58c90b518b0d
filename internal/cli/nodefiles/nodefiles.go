// Package nodefiles reads the files that describe an empty node which does not run: its machine, its
// KubeletConfiguration and its classes.
package nodefiles

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth"
	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/cli/capture"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/machines"
	"github.com/berth/berth/internal/cli/totals"
	"github.com/berth/berth/internal/kubeletfile"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/planner"
	"github.com/berth/berth/topology"
)

// The help for the flags of the same names.
const (
	ConfigUsage  = "a KubeletConfiguration, or an object with one inside"
	DropInsUsage = "a folder of .conf files to lay over it, as the kubelet does"
	ClassesUsage = "a BerthConfiguration, which defines classes"
	MachineUsage = "a description of a machine and its devices, or a capture to take them from"
)

const configzAdvice = "a running node gives its whole configuration with: kubectl get --raw /api/v1/nodes/NODE/proxy/configz"

// Files are paths, of which any may be empty. Without Machine, Sysfs is read.
type Files struct{ Config, DropIns, Classes, Sysfs, Machine string }

// A Node is empty.
type Node struct {
	View        *planner.View
	Allocatable totals.Amounts
	// Notices say what in the files is ignored, or is likely to be a mistake.
	Notices []string
}

// Load reads the files. An error in a file is a command.BadInput.
func (f Files) Load() (*Node, error) {
	hardware, err := f.hardware()
	if err != nil {
		return nil, command.BadInput(err)
	}
	return f.LoadOn(hardware)
}

func (f Files) hardware() (machines.Hardware, error) {
	if f.Machine != "" {
		return machines.Load(f.Machine)
	}
	machine, err := capture.Discover(f.Sysfs)
	return machines.Hardware{Machine: machine}, err
}

// LoadOn is Load for a machine that is known already.
func (f Files) LoadOn(hardware machines.Hardware) (*Node, error) {
	n := &Node{Notices: MissingFiles(hardware.Machine)}
	config := defaultPolicies(hardware.Machine)
	n.Allocatable = totals.Allocatable(config)
	var err error
	if f.Config != "" || f.DropIns != "" {
		config, err = n.readConfig(f, hardware.Machine)
		if err != nil && !errors.As(err, new(*fs.PathError)) {
			err = fmt.Errorf("%w; %s", err, configzAdvice)
		}
	}
	if err == nil && f.Classes != "" {
		config.Classes, err = berthconfig.Load(f.Classes)
	}
	if err != nil {
		return nil, command.BadInput(err)
	}
	view, err := planner.New(config)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", berth.ErrInvalidConfig, err)
	}
	n.Notices = append(n.Notices, view.Ignored()...)
	n.View, err = view.Assemble(ledger.Parts{Inventories: hardware.Devices})
	return n, err
}

// readConfig returns the policies, and sets what is allocatable under them.
func (n *Node) readConfig(f Files, machine *topology.Machine) (config planner.Config, _ error) {
	found, err := kubeletfile.Load(f.Config, f.DropIns)
	if err != nil {
		return config, err
	}
	source := kubeletfile.Source(f.Config, f.DropIns)
	if found.TotalsFlag != "" {
		return config, fmt.Errorf("%s: settings such as %q are not read", source, found.TotalsFlag)
	}
	policies, err := kubeletconfig.Parse(found.JSON)
	if err == nil {
		policies.Machine = machine
		config = policies.ForPlanner()
		n.Allocatable, err = totals.AllocatableUnder(found.JSON, config)
	}
	if err != nil {
		return config, fmt.Errorf("%s: %w", source, err)
	}
	for _, file := range found.Ignored {
		n.Notices = append(n.Notices, file+" is ignored, as by a kubelet, since its name does not end in .conf")
	}
	if unknown := found.UnknownFields(); len(unknown) > 0 {
		const form = "%s: ignoring fields that are misspelt, or newer than this program: %.500s"
		n.Notices = append(n.Notices, fmt.Sprintf(form, source, strings.Join(unknown, ", ")))
	}
	if config.CPU.Policy != cpumanager.PolicyStatic && config.Memory.Policy != memorymanager.PolicyStatic {
		n.Notices = append(n.Notices, "the configuration pins nothing: neither its CPU policy nor its memory policy is static")
	}
	return config, nil
}

// defaultPolicies are not the kubelet's own, which pin nothing, and would leave nothing to show.
func defaultPolicies(machine *topology.Machine) planner.Config {
	config := planner.Config{
		Machine:   machine,
		CPU:       cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 1},
		Alignment: topology.Alignment{Policy: topology.PolicyBestEffort},
	}
	at := slices.IndexFunc(machine.Nodes, func(node topology.Node) bool { return node.Memory > 0 })
	if at >= 0 && machine.MissingMeminfo == "" {
		limits := v1.ResourceList{v1.ResourceMemory: resource.MustParse("100Mi")}
		config.Memory.Policy = memorymanager.PolicyStatic
		config.Memory.Reserved = []memorymanager.Reservation{{Node: machine.Nodes[at].ID, Limits: limits}}
	}
	return config
}

// MissingFiles has a notice if a copy of sysfs lacks the machine's memory.
func MissingFiles(machine *topology.Machine) []string {
	if machine.MissingMeminfo == "" {
		return nil
	}
	return []string{machine.MissingMeminfo + " is missing, so the machine's memory is not known"}
}
