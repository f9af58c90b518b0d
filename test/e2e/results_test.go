//go:build vm

package e2e

import (
	"encoding/csv"
	"errors"
	"flag"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/berth/berth/internal/testing/expect"
)

var resultsFile = flag.String("results", "", "where TestAll keeps its results; a spec runs again once its rows are removed")

// A result is one row of the file.
type result struct {
	Spec      string // see keyOf
	Kubelet   string
	NUMANodes int
	State     string
	Message   string
}

func (r result) failed() bool { return r.State != "" && spec{state: r.State}.failed() }

// keyOf has a checksum of the name, since one line can make several specs.
func keyOf(s spec) string {
	return fmt.Sprintf("%s#%04x", s, uint16(crc32.ChecksumIEEE([]byte(s.name))))
}

// results is safe for concurrent use.
type results struct {
	mu   sync.Mutex
	rows []result
}

func openResults(t *testing.T) *results {
	t.Helper()
	r := &results{}
	file, err := os.Open(*resultsFile)
	if errors.Is(err, fs.ErrNotExist) {
		return r
	}
	expect.NoError(t, err)
	defer file.Close()
	reader := csv.NewReader(file)
	reader.FieldsPerRecord = 5
	records, err := reader.ReadAll()
	expect.NoError(t, err)
	for _, record := range records {
		numaNodes, err := strconv.Atoi(record[2])
		expect.NoError(t, err)
		r.rows = append(r.rows, result{Spec: record[0], Kubelet: record[1], NUMANodes: numaNodes, State: record[3], Message: record[4]})
	}
	return r
}

// add appends a shard's results to the file.
func (r *results) add(t *testing.T, s shard, specs []spec) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	var records [][]string
	for _, spec := range specs {
		message := fmt.Sprintf("%.160s", strings.Join(strings.Fields(spec.message), " "))
		r.rows = append(r.rows, result{Spec: keyOf(spec), Kubelet: s.kubelet, NUMANodes: s.numaNodes, State: spec.state, Message: message})
		records = append(records, []string{keyOf(spec), s.kubelet, strconv.Itoa(s.numaNodes), spec.state, message})
	}
	file, err := os.OpenFile(*resultsFile, os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	expect.NoError(t, err)
	expect.NoError(t, errors.Join(csv.NewWriter(file).WriteAll(records), file.Close()))
}

// of returns a spec's latest result with a kubelet, or the zero value.
func (r *results) of(s spec, kubelet string) result {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, row := range slices.Backward(r.rows) {
		if row.Spec == keyOf(s) && row.Kubelet == kubelet {
			return row
		}
	}
	return result{}
}

func (r *results) where(specs []spec, kubelet string, holds func(result) bool) []spec {
	return slices.DeleteFunc(slices.Clone(specs), func(s spec) bool { return !holds(r.of(s, kubelet)) })
}
