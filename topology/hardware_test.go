package topology

import (
	"fmt"
	"io/fs"
	"path"
	"strings"
	"testing"
	"testing/fstest"
)

func discover(t *testing.T, root fs.FS) *Machine {
	t.Helper()
	m, err := Discover(root)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func capacities(values ...string) tree {
	files := tree{}
	for cpu, value := range values {
		files[fmt.Sprintf("cpu/cpu%d/cpu_capacity", cpu)] = value
	}
	return files
}

func TestKindsOfCPU(t *testing.T) {
	const atom, lowPower = "sys/devices/cpu_atom/cpus", "sys/devices/cpu_lowpower/cpus"
	for name, test := range map[string]struct {
		files tree
		want  string // performance/efficient/isolated
	}{
		"all alike":                     {tree{"cpu/isolated": ""}, "0-3//"},
		"Intel's counters":              {tree{atom: "2", lowPower: "3,9"}, "0-1/2-3/"},
		"capacities":                    {capacities("1024", "718", "997", "731"), "0,2/1,3/"},
		"capacities that vary a little": {capacities("1024", "980", "997", "1017"), "0-3//"},
		"counters before capacities":    {capacities("1024", "500", "1024", "1024").with(tree{atom: "3"}), "0-2/3/"},
		"isolated before efficient":     {tree{atom: "2-3", "cpu/isolated": "1,3,70"}, "0/2/1,3"},
	} {
		m := discover(t, twoSockets().with(test.files).fs())
		got := fmt.Sprintf("%v/%v/%v", m.CPUsOf(PerformanceCPU), m.CPUsOf(EfficientCPU), m.CPUsOf(IsolatedCPU))
		if got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestNormalMemory(t *testing.T) {
	for list, want := range map[string]string{"0": "1", "0-1": "", "": "", "0,5": ""} {
		m := discover(t, twoSockets().with(tree{"node/has_normal_memory": list}).fs())
		if got := m.MovableOnlyNodes().String(); got != want {
			t.Errorf("with %q, got %q, want %q", list, got, want)
		}
	}
}

func TestAMalformedFileOfTheseIsNamed(t *testing.T) {
	for _, name := range []string{"cpu/isolated", "cpu/cpu1/cpu_capacity", "node/has_normal_memory", "sys/devices/cpu_atom/cpus"} {
		_, err := Discover(twoSockets().with(tree{name: "much"}).fs())
		if err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want an error that names %s", err, name)
		}
	}
}

func TestAMachineWithoutMeminfoStillHasItsCPUs(t *testing.T) {
	m := discover(t, twoSockets().without("node1/meminfo").fs())
	if m.MissingMeminfo != "sys/devices/system/node/node1/meminfo" || m.Nodes[1].CPUs.String() != "1,3" {
		t.Errorf("got %q and %s", m.MissingMeminfo, describe(m))
	}
}

func withPCI(t *testing.T) *Machine {
	t.Helper()
	root, _ := twoSockets().fs().(fstest.MapFS)
	for dir, node := range map[string]string{
		"pci0000:00/0000:00:01.0/0000:10:00.0":                "0",
		"pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0":   "0",
		"platform/soc/40000.pcie/pci0001:80/0001:80:00.0":     "-1",
		"pci0002:00/0002:00:01.0/0002:01:00.0":                "0",
		"pci0002:00/0002:00:02.0/0002:02:00.0":                "1",
		"virtual/not-on-a-bus/0003:00:00.0":                   "0",
		"pci0000:00/0000:00:02.0/0000:20:00.0/0000:21:00.0/.": "soon",
	} {
		dir = path.Clean("sys/devices/" + dir)
		root[dir+"/numa_node"] = &fstest.MapFile{Data: []byte(node + "\n")}
		root[dir+"/class"] = &fstest.MapFile{Data: []byte("0x020000\n")}
		root[pciDir+"/"+path.Base(dir)] = &fstest.MapFile{Mode: fs.ModeSymlink, Data: []byte("../../../../" + dir)}
	}
	return discover(t, root)
}

func TestPCIDevices(t *testing.T) {
	const want = "[{pci0000:00/0000:00:01.0/0000:10:00.0 0 2} {pci0000:00/0000:00:02.0/0000:20:00.0/0000:21:00.0 -1 2} " +
		"{pci0000:00/0000:00:0e.0/pci10000:e0/10000:e0:06.0 0 2} {pci0001:80/0001:80:00.0 -1 2} " +
		"{pci0002:00/0002:00:01.0/0002:01:00.0 0 2} {pci0002:00/0002:00:02.0/0002:02:00.0 1 2}]"
	if got := fmt.Sprint(withPCI(t).PCI); got != want {
		t.Errorf("got %s", got)
	}
}

func TestAnAddressIsFoundHoweverItIsWritten(t *testing.T) {
	root := withPCI(t).Root
	for _, address := range []string{"0000:10:00.0", "10:00.0", "00000000:10:00.0"} {
		if got := ReadPCIPath(root, address); got != "pci0000:00/0000:00:01.0/0000:10:00.0" {
			t.Errorf("%s: got %q", address, got)
		}
	}
	if got := ReadPCIPath(root, "10000:E0:06.0"); got.Address() != "10000:e0:06.0" {
		t.Errorf("in capitals: got %q", got)
	}
	for _, id := range []string{"", "gpu0", "0000:77:00.0", "../../../../x.0", "0000:10:00.0/.."} {
		if got := ReadPCIPath(root, id); got != "" {
			t.Errorf("%q: got %q", id, got)
		}
	}
}

func TestAPartOfAPathIsCompleted(t *testing.T) {
	layout := NewLayout(withPCI(t))
	for known, want := range map[PCIPath]string{
		"0000:10:00.0":            "pci0000:00/0000:00:01.0/0000:10:00.0 on 0",
		"0002:02:00.4":            "pci0002:00/0002:00:02.0/0002:02:00.4 on 1", // a later function on a known bus
		"pci0002:00/0002:02:00.0": "pci0002:00/0002:00:02.0/0002:02:00.0 on 1",
		"pci0002:00":              "pci0002:00 on -1", // its buses are on two nodes
		"pci0009:00":              "pci0009:00 on -1",
		"0009:00:00.0":            " on -1",
		"nonsense":                " on -1",
	} {
		found := layout.LocatePCI(known)
		if got := fmt.Sprint(found.Path, " on ", found.Node); got != want {
			t.Errorf("%s: got %q, want %q", known, got, want)
		}
	}
}
