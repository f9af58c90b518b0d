// Command bench-compare times the kubelet's real managers and Berth in one run, and prints a table
// of ratios against their targets. docs/performance.md describes the cases.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime/pprof"
	"slices"

	"k8s.io/klog/v2"

	"github.com/berth/berth/kubelet/internal/isolate"
	"github.com/berth/berth/kubelet/internal/measure"
)

type benchCase struct {
	name string
	run  func(*bench)
}

var cases = []benchCase{
	{"disk", onDisk},
	{"tmpfs", onTmpfs},
	{"classes", withClasses},
	{"history", withHistory},
	{"8-nodes", eightNodes},
	{"16-nodes", sixteenNodes},
	{"planning", planning},
	{"pairing", devicePairing},
	{"slowest", slowest},
	{"repair", largeRepair},
	{"view", encodedView},
	{"list", listing},
	{"scale", scale},
}

var (
	only    = flag.String("case", "", "run only this case, and print no header")
	diskDir = flag.String("dir", os.TempDir(), "a folder on the disk to measure")
	profile = flag.String("cpuprofile", "", "with -case: write a CPU profile to this file")
)

func main() {
	flag.Parse()
	klog.SetLogger(klog.Logger{})
	if *only != "" {
		os.Exit(isolate.Run(runOne))
	}
	// Each case has a process of its own, since a kubelet that is over its time cannot be stopped.
	fmt.Println(measure.Header)
	for _, c := range cases {
		cmd := exec.CommandContext(context.Background(), "/proc/self/exe", "-case", c.name, "-dir", *diskDir)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		check(cmd.Run())
	}
}

func runOne() int {
	at := slices.IndexFunc(cases, func(c benchCase) bool { return c.name == *only })
	if at < 0 {
		check(errors.New("no such case: " + *only))
	}
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	dir := must(os.MkdirTemp(*diskDir, "berth"))
	defer os.RemoveAll(dir)
	cases[at].run(&bench{disk: dir})
	return 0
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench-compare:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
