//go:build vm

package guest

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// stepBudget is longer than waitBudget, so that a wait that fails can say what it waited for.
	stepBudget = 15 * time.Minute
	// dumpTime is for the Go programs to write their stacks.
	dumpTime = 10 * time.Second
)

// goPrograms write their goroutines' stacks to their logs when they get SIGQUIT.
var goPrograms = []string{"berth", "berth-agent", "berth-kubelet", "berth-scheduler", "containerd", "containers", "kubelet", "runc"}

var stepTimer *time.Timer

// setDeadline replaces the last step's deadline. When one passes, the stacks are saved and the tests end.
func setDeadline(step string, budget time.Duration) {
	if stepTimer != nil {
		stepTimer.Stop()
	}
	stepTimer = time.AfterFunc(budget, func() {
		fmt.Printf("--- FAIL: the step %q has taken over %v\n", step, budget)
		saveStacks()
		os.Exit(1)
	})
}

// saveStacks writes the test's goroutines and every thread's kernel stack to /out/stacks.txt.
// It then ends the Go programs, which write their own stacks to their logs.
func saveStacks() {
	var text bytes.Buffer
	_ = pprof.Lookup("goroutine").WriteTo(&text, 2) // a buffer takes every write
	var goProcesses []int
	processes, _ := filepath.Glob("/proc/[0-9]*") // the pattern is valid
	for _, process := range processes {
		fmt.Fprintf(&text, "\n=== %s: %s\n", process, strings.ReplaceAll(read(process+"/cmdline"), "\x00", " "))
		threads, _ := filepath.Glob(process + "/task/*")
		for _, thread := range threads {
			fmt.Fprintf(&text, "%.60s\n%s\n", read(thread+"/stat"), read(thread+"/stack"))
		}
		pid, err := strconv.Atoi(filepath.Base(process))
		if err == nil && slices.Contains(goPrograms, read(process+"/comm")) {
			goProcesses = append(goProcesses, pid)
		}
	}
	if err := os.WriteFile("/out/stacks.txt", text.Bytes(), 0o644); err != nil {
		fmt.Println("cannot save the stacks:", err)
	}
	for _, pid := range goProcesses {
		_ = syscall.Kill(pid, syscall.SIGQUIT) // it may have ended
	}
	time.Sleep(dumpTime)
	fmt.Println("the stacks are in stacks.txt, and at the end of each program's log")
	savePodLogs()
}

// TestHang fails on purpose. The host checks what it leaves.
func TestHang(t *testing.T) {
	setDeadline("hang", 10*time.Second)
	hang(t)
}

func hang(t *testing.T) { mustRun(t, "sleep", "1d") }
