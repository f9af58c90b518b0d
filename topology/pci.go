package topology

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const pciDir = "sys/bus/pci/devices"

// MaxPCIPath is the most bytes that a PCIPath may have. That is enough for 70 bridges.
const MaxPCIPath = 1024

// PCIPath leads from a root complex through each bridge to a device, as below /sys/devices:
//
//	pci0000:00/0000:00:01.0/0000:10:00.0/0000:11:00.0
//
// The longer two devices' paths agree, the nearer they are. It is empty if it is not known.
type PCIPath string

// How many steps the paths of two devices have in common, at least, if they share these.
const (
	SameRootComplex = 1
	SameRootPort    = 2 // so they are behind one switch, or on one card
)

// PCIDevice is a function on a PCI bus.
type PCIDevice struct {
	Path PCIPath
	// Node is its NUMA node, or -1 if the firmware does not say.
	Node int
	// Class is the base class, such as 2 for a network controller.
	Class uint8
}

var (
	pciRoot    = regexp.MustCompile(`^pci[0-9a-f]{4,8}:[0-9a-f]{2}$`)
	pciAddress = regexp.MustCompile(`^(?:([0-9a-f]{4,8}):)?([0-9a-f]{2}:[0-9a-f]{2}\.[0-7])$`)
)

// parseAddress returns an address as the kernel writes it. Some tools use capitals, or a longer domain or none.
func parseAddress(text string) (address string, ok bool) {
	if len(text) < len("00:00.0") || len(text) > len("00000000:00:00.0") || text[len(text)-2] != '.' {
		return "", false
	}
	parts := pciAddress.FindStringSubmatch(strings.ToLower(text))
	if parts == nil {
		return "", false
	}
	domain, err := strconv.ParseUint(cmp.Or(parts[1], "0"), 16, 32)
	return fmt.Sprintf("%04x:%s", domain, parts[2]), err == nil
}

// ParsePCIPath reads a path that may have more before the root complex, such as /sys/devices.
func ParsePCIPath(text string) (PCIPath, error) {
	if len(text) > MaxPCIPath {
		return "", fmt.Errorf("%.40q is too long for a PCI path", text)
	}
	steps := strings.Split(path.Clean(strings.ToLower(strings.TrimSpace(text))), "/")
	root := slices.IndexFunc(steps, pciRoot.MatchString)
	if root < 0 {
		return "", fmt.Errorf("%.100q has no root complex, such as pci0000:00", text)
	}
	for _, step := range steps[root:] {
		// A device can lead to a further root complex, as Intel's VMD does.
		if !pciAddress.MatchString(step) && !pciRoot.MatchString(step) {
			return "", fmt.Errorf("%.40q in %.100q is no PCI address, such as 0000:3b:00.0", step, text)
		}
	}
	return PCIPath(strings.Join(steps[root:], "/")), nil
}

// Address returns the last step.
func (p PCIPath) Address() string { return string(p[strings.LastIndexByte(string(p), '/')+1:]) }

// Bridge returns the path without the device itself. A root complex is its own bridge.
func (p PCIPath) Bridge() PCIPath {
	if end := strings.LastIndexByte(string(p), '/'); end >= 0 {
		return p[:end]
	}
	return p
}

// Prefix returns the first steps, or nothing if the path has fewer.
func (p PCIPath) Prefix(steps int) PCIPath {
	for i := range len(p) + 1 {
		if i == len(p) || p[i] == '/' {
			steps--
			if steps == 0 {
				return p[:i]
			}
		}
	}
	return ""
}

// ReadPCIPath looks an address up in a file system that holds sys. It returns nothing if the text is
// no address, or if there is no such device.
func ReadPCIPath(root fs.FS, address string) PCIPath {
	address, ok := parseAddress(address)
	if !ok || root == nil {
		return ""
	}
	found, _ := sysfs{root}.pciPath(address)
	return found
}

// pciPath also returns the device's folder.
func (s sysfs) pciPath(address string) (found PCIPath, dir string) {
	target, err := fs.ReadLink(s.root, pciDir+"/"+address)
	if err != nil {
		return "", ""
	}
	found, err = ParsePCIPath(target)
	if err != nil {
		return "", ""
	}
	return found, path.Join(pciDir, target)
}

// pciDevices leaves out what it cannot read. Devices come and go, and no pod depends on this list.
func (s sysfs) pciDevices() (devices []PCIDevice) {
	entries, _ := fs.ReadDir(s.root, pciDir)
	for _, entry := range entries {
		found, dir := s.pciPath(entry.Name())
		if found == "" {
			continue
		}
		device := PCIDevice{Path: found, Node: -1}
		if node, err := s.number(dir + "/numa_node"); err == nil && node >= 0 && node < MaxNodes {
			device.Node = int(node)
		}
		text, _ := s.text(dir + "/class")
		if class, err := strconv.ParseUint(text, 0, 24); err == nil {
			device.Class = uint8(class >> 16)
		}
		devices = append(devices, device)
	}
	slices.SortFunc(devices, func(a, b PCIDevice) int { return cmp.Compare(a.Path, b.Path) })
	return devices
}

// LocatePCI completes what is known of a device's path: its root complex, its address, or both.
// The device itself may be newer than the machine's list, as virtual functions often are. Then
// those on its bus, or failing that in its root complex, speak for it.
func (l *Layout) LocatePCI(known PCIPath) PCIDevice {
	if address, ok := parseAddress(known.Address()); ok {
		if neighbour, found := l.buses[busOf(address)]; found {
			return PCIDevice{Path: neighbour.Path.Bridge() + "/" + PCIPath(address), Node: neighbour.Node}
		}
	}
	root := known.Prefix(SameRootComplex)
	if len(known) > MaxPCIPath || !pciRoot.MatchString(string(root)) {
		return PCIDevice{Node: -1}
	}
	if node, found := l.rootNodes[root]; found {
		return PCIDevice{Path: known, Node: node}
	}
	return PCIDevice{Path: known, Node: -1}
}

// busOf returns 0000:3b for 0000:3b:00.0.
func busOf(address string) string { return address[:max(strings.LastIndexByte(address, ':'), 0)] }

// PCIBuses returns one device of each bus, which is all that LocatePCI needs.
func (m *Machine) PCIBuses() (devices []PCIDevice) {
	seen := map[string]bool{}
	for _, device := range m.PCI {
		if bus := busOf(device.Path.Address()); !seen[bus] {
			seen[bus] = true
			devices = append(devices, device)
		}
	}
	return devices
}

// indexPCI gives a root complex no node if its buses are on several.
func (l *Layout) indexPCI(m *Machine) {
	l.buses = map[string]PCIDevice{}
	l.rootNodes = map[PCIPath]int{}
	for _, device := range m.PCIBuses() {
		l.buses[busOf(device.Path.Address())] = device
		root := device.Path.Prefix(SameRootComplex)
		if node, seen := l.rootNodes[root]; seen && node != device.Node {
			device.Node = -1
		}
		l.rootNodes[root] = device.Node
	}
}
