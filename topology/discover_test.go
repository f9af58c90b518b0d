package topology

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"k8s.io/utils/cpuset"
)

// tree maps paths to contents. "cpu/" and "node/" stand for the kernel's folders.
type tree map[string]string

func (t tree) fs() fs.FS {
	files := fstest.MapFS{}
	for name, text := range t {
		if strings.HasPrefix(name, "cpu/") || strings.HasPrefix(name, "node/") {
			name = "sys/devices/system/" + name
		}
		files[name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return files
}

func (t tree) with(changes tree) tree { maps.Copy(t, changes); return t }

func (t tree) without(parts ...string) tree {
	for _, part := range parts {
		maps.DeleteFunc(t, func(name, _ string) bool { return strings.Contains(name, part) })
	}
	return t
}

// twoSockets has one core of two threads in each socket, with lists and masks both.
func twoSockets() tree {
	t := tree{"cpu/online": "0-3", bootIDFile: "boot-1"}
	for cpu := range 4 {
		list, mask := []string{"0,2", "1,3"}[cpu%2], []string{"5", "a"}[cpu%2]
		dir, node := fmt.Sprintf("cpu/cpu%d/", cpu), fmt.Sprintf("node/node%d/", cpu%2)
		t.with(tree{
			dir + "topology/thread_siblings_list": list, dir + "topology/core_cpus": mask,
			dir + "topology/core_siblings_list": list, dir + "topology/package_cpus": mask,
			dir + "cache/index0/level": "1", dir + "cache/index3/level": "3",
			dir + "cache/index3/shared_cpu_list": list, dir + "cache/index3/shared_cpu_map": mask,
			node + "cpulist": list, node + "cpumap": mask,
			node + "meminfo":  "Node 0 MemTotal:   4096 kB\nNode 0 MemFree: 1 kB",
			node + "distance": []string{"10 21", "21 10"}[cpu%2],
		})
	}
	return t
}

func describe(m *Machine) string {
	text := fmt.Sprintf("cores %v sockets %v l3 %v", m.Cores, m.Sockets, m.Caches)
	for _, n := range m.Nodes {
		text += fmt.Sprintf("; %d: {%v} %dKi %v %v", n.ID, n.CPUs, n.Memory>>10, n.HugePages, n.Distances)
	}
	return text
}

func TestDiscover(t *testing.T) {
	const cpus, nodes = "cores [0,2 1,3] sockets [0,2 1,3] l3 [0,2 1,3]", "; 0: {0,2} 4096Ki [] [10 21]; 1: {1,3} 4096Ki [] [21 10]"
	for name, test := range map[string]struct {
		files tree
		want  string
	}{
		"lists":      {twoSockets(), cpus + nodes},
		"masks only": {twoSockets().without("list", "online"), cpus + nodes},
		"NUL bytes":  {twoSockets().with(tree{"cpu/online": "0-3\n\x00"}), cpus + nodes},
		"no L3":      {twoSockets().without("index3"), "cores [0,2 1,3] sockets [0,2 1,3] l3 []" + nodes},
		"package ids order the sockets": {
			twoSockets().with(tree{"cpu/cpu0/topology/physical_package_id": "8442", "cpu/cpu1/topology/physical_package_id": "-1"}),
			"cores [0,2 1,3] sockets [1,3 0,2] l3 [0,2 1,3]" + nodes,
		},
		"an offline CPU that others still list": {
			twoSockets().without("online", "cpu3/topology"),
			"cores [0,2 1] sockets [0,2 1] l3 [0,2 1]; 0: {0,2} 4096Ki [] [10 21]; 1: {1} 4096Ki [] [21 10]",
		},
		"an offline node": {twoSockets().without("node0"), cpus + "; 1: {1,3} 4096Ki [] [10]"},
		"a sparse node without CPUs": {
			twoSockets().without("node1").with(tree{
				"node/node250/cpulist": "", "node/node250/meminfo": "Node 250 MemTotal: 8192 kB",
				"node/node250/hugepages/hugepages-2048kB/nr_hugepages": "3",
			}),
			cpus + "; 0: {0,2} 4096Ki [] [10 21]; 250: {} 8192Ki [{2097152 3}] []",
		},
		"no NUMA": {twoSockets().without("node/").with(tree{"proc/meminfo": "MemTotal: 64 kB"}), cpus + "; 0: {0-3} 64Ki [] []"},
	} {
		t.Run(name, func(t *testing.T) {
			m, err := Discover(test.files.fs())
			if err != nil {
				t.Fatal(err)
			}
			if got := describe(m); got != test.want || m.BootID != "boot-1" {
				t.Errorf("boot %q\n got %s\nwant %s", m.BootID, got, test.want)
			}
		})
	}
}

func TestDiscoverNamesTheBadFile(t *testing.T) {
	for file, text := range map[string]string{
		"cpu/online":                                         "0-99999",
		"cpu/cpu1/topology/thread_siblings_list":             "0",
		"cpu/cpu0/topology/core_siblings_list":               "all",
		"cpu/cpu0/cache/index3/level":                        "three",
		"node/node1/meminfo":                                 "Node 1 MemTotal: -5 kB",
		"node/node1/distance":                                "10",
		"node/node4000":                                      "",
		"node/node0/hugepages/hugepages-2048kB/nr_hugepages": "",
	} {
		if _, err := Discover(twoSockets().with(tree{file: text}).fs()); err == nil || !strings.Contains(err.Error(), file) {
			t.Errorf("%s holding %q gave: %v", file, text, err)
		}
	}
	unreadable := twoSockets().without("node0/cpulist").with(tree{"node/node0/cpulist/a-folder": ""})
	if _, err := Discover(unreadable.fs()); err == nil || !strings.Contains(err.Error(), "node0/cpulist") {
		t.Errorf("an unreadable file gave: %v", err)
	}
}

func TestSynthetic(t *testing.T) {
	m, err := Synthetic{Sockets: 2, ThreadsPerCore: 2, MemoryPerNode: 1024, MemoryOnlyNodes: 1, Offline: cpuset.New(3)}.Build()
	if err != nil {
		t.Fatal(err)
	}
	want := "cores [0,2 1] sockets [0,2 1] l3 [0,2 1]; 0: {0,2} 1Ki [] [10 21 40]; 1: {1} 1Ki [] [21 10 40]; 2: {} 1Ki [] [40 40 10]"
	if got := describe(m); got != want {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
	for want, shape := range map[string]Synthetic{
		"8192 CPUs":  {Sockets: 1 << 40, CoresPerCache: 1 << 40, MemoryPerNode: 1},
		"1024 nodes": {MemoryOnlyNodes: 1024, MemoryPerNode: 1},
		"negative":   {Sockets: -1, MemoryPerNode: 1},
		"above zero": {},
		"do not fit": {MemoryPerNode: 10, HugePagesPerNode: []HugePages{{Size: 4, Count: 3}}},
		"no CPUs":    {MemoryPerNode: 1, Offline: cpuset.New(0)},
	} {
		if _, err := shape.Build(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want %q", shape, err, want)
		}
	}
}

func FuzzDiscover(f *testing.F) {
	names := slices.Sorted(maps.Keys(twoSockets().with(tree{"node/node0/hugepages/hugepages-2048kB/nr_hugepages": "", "cpu/cpu0/topology/physical_package_id": ""})))
	for i, name := range names {
		f.Add(uint8(i), twoSockets()[name], uint8(0), "0-3", uint64(0))
	}
	f.Fuzz(func(t *testing.T, a uint8, textA string, b uint8, textB string, removed uint64) {
		files := twoSockets()
		for i := range (Set{removed}).All() {
			delete(files, names[i%len(names)])
		}
		m, err := Discover(files.with(tree{names[int(a)%len(names)]: textA, names[int(b)%len(names)]: textB}).fs())
		if err != nil {
			if !strings.Contains(err.Error(), "sys/") && !strings.Contains(err.Error(), "proc/") {
				t.Fatalf("the error names no file: %v", err)
			}
		} else if err := m.Validate(); err != nil || NewLayout(m).Nodes().Len() != len(m.Nodes) {
			t.Fatalf("an invalid machine: %v", err)
		}
	})
}
