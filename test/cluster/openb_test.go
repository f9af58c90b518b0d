package cluster

import (
	"encoding/csv"
	"flag"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

var (
	traceDir   = flag.String("openb", "", "the folder with the openb trace's CSV files")
	traceNodes = flag.Int("openb-nodes", 200, "how many of its nodes to take")
)

// A size is that of a node or a pod in the trace.
type size struct{ milliCPUs, mebibytes, gpus int }

func readSizes(t testing.TB, name, gpuColumn string) (sizes []size) {
	t.Helper()
	file, err := os.Open(filepath.Join(*traceDir, name))
	expect.NoError(t, err)
	defer file.Close()
	rows, err := csv.NewReader(file).ReadAll()
	expect.NoError(t, err)
	for _, row := range rows[min(1, len(rows)):] {
		number := func(column string) int {
			at := slices.Index(rows[0], column)
			if at < 0 {
				t.Fatalf("%s has no column %s", name, column)
			}
			value, err := strconv.Atoi(row[at])
			expect.NoError(t, err)
			return value
		}
		sizes = append(sizes, size{number("cpu_milli"), number("memory_mib"), number(gpuColumn)})
	}
	if !slices.ContainsFunc(sizes, func(s size) bool { return s.gpus > 0 }) {
		t.Fatalf("%s has no row with a GPU", name)
	}
	return sizes
}

// A sample is some of the trace's nodes, and pods that ask for all their GPUs.
type sample struct {
	nodes, pods []size
	gpus        int
}

func sampleTrace(t testing.TB, podList string, seed uint64) (s sample) {
	t.Helper()
	random := rand.New(rand.NewPCG(seed, 0))
	nodes := readSizes(t, "openb_node_list_gpu_node.csv", "gpu")
	random.Shuffle(len(nodes), func(i, j int) { nodes[i], nodes[j] = nodes[j], nodes[i] })
	s.nodes = nodes[:min(*traceNodes, len(nodes))]
	for _, node := range s.nodes {
		s.gpus += node.gpus
	}
	all := readSizes(t, podList, "num_gpu")
	for asked := 0; asked < s.gpus; asked += s.pods[len(s.pods)-1].gpus {
		s.pods = append(s.pods, all[random.IntN(len(all))])
	}
	return s
}
