//go:build vm

// Package guest has the tests that run inside the virtual machine, as its only job. They start a
// kubelet and containerd, and take CPUs offline, so they refuse to run anywhere else.
package guest

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/internal/testing/expect"
)

const (
	image = "localhost/probe:1"
	// waitBudget only keeps a broken test from hanging.
	waitBudget = 8 * time.Minute
)

func TestMain(m *testing.M) {
	if commandLine, _ := os.ReadFile("/proc/cmdline"); !bytes.Contains(commandLine, []byte("berth_test=")) {
		fmt.Println("these tests run only in the guests of make test-vm and make test-side-by-side")
		os.Exit(1)
	}
	setDeadline("the test's start", stepBudget)
	os.Exit(m.Run())
}

type step struct {
	name string
	run  func(*testing.T)
}

// inOrder stops at the first failure, since each step builds on the last.
func inOrder(t *testing.T, steps ...step) {
	t.Helper()
	for _, s := range steps {
		setDeadline(s.name, stepBudget)
		if !t.Run(s.name, s.run) {
			return
		}
	}
}

// eventually polls until check returns nil. It slows down, since it shares a CPU with what it waits for.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(waitBudget)
	for err, tries := check(), 1; err != nil; err, tries = check(), tries+1 {
		if tries%50 == 0 {
			t.Logf("still waiting: %.120q", err)
		}
		if time.Now().After(deadline) {
			saveStacks()
			t.Fatalf("gave up: %v", err)
		}
		time.Sleep(min(time.Duration(tries)*100*time.Millisecond, time.Second))
	}
}

// want returns an error unless the two are equal.
func want[T comparable](what string, got, wanted T) error {
	if got != wanted {
		return fmt.Errorf("%s: got %v, want %v", what, got, wanted)
	}
	return nil
}

func write(t *testing.T, path, text string) {
	t.Helper()
	expect.NoError(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
}

func read(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

func run(ctx context.Context, name string, args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Minute // a process that it has left behind may keep the pipes open
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("%s: %w: %s", name, err, &stderr)
	}
	return out, nil
}

func mustRun(t *testing.T, name string, args ...string) {
	t.Helper()
	_, err := run(t.Context(), name, args...)
	expect.NoError(t, err)
}

// A daemon runs until it is stopped or the guest powers off. Its output goes to a log in /out.
type daemon struct{ *exec.Cmd }

func start(t *testing.T, name string, args ...string) daemon {
	t.Helper()
	log, err := os.OpenFile("/out/"+name+".log", os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o644)
	expect.NoError(t, err)
	defer log.Close()
	cmd := exec.CommandContext(context.WithoutCancel(t.Context()), name, args...)
	cmd.Stdout, cmd.Stderr = log, log
	expect.NoError(t, cmd.Start())
	return daemon{cmd}
}

// whenEnded returns a channel that is closed once the daemon has ended. Do not call stop after it.
func (d daemon) whenEnded() <-chan struct{} {
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = d.Wait() // its log says more
	}()
	return ended
}

// hasExited looks for the zombie, which stays until somebody waits for the daemon.
func (d daemon) hasExited() bool {
	return strings.Contains(read(fmt.Sprintf("/proc/%d/stat", d.Process.Pid)), ") Z ")
}

// stop returns the daemon's exit status.
func (d daemon) stop(t *testing.T, signal syscall.Signal) int {
	t.Helper()
	expect.NoError(t, d.Process.Signal(signal))
	_ = d.Wait() // the status says more
	return d.ProcessState.ExitCode()
}

// installPrograms replaces the guest's containerd or kubelet with the ones that the host has put in /out.
func installPrograms(t *testing.T) {
	t.Helper()
	mustRun(t, "cp", "-r", "--remove-destination", "/out/programs/.", "/usr/bin/")
	if strings.Contains(versionOf(t, "containerd"), " 1.7.") {
		write(t, "/etc/containerd/config.toml", read("/etc/containerd/config-1.7.toml"))
	}
	t.Log(versionOf(t, "containerd"), versionOf(t, stock))
}

func versionOf(t *testing.T, program string) string {
	t.Helper()
	out, err := run(t.Context(), program, "--version")
	expect.NoError(t, err)
	return strings.TrimSpace(string(out))
}

func startContainerd(t *testing.T) daemon {
	t.Helper()
	d := start(t, "containerd")
	eventually(t, func() error {
		if d.hasExited() {
			t.Fatal("containerd has exited; see its log")
		}
		_, err := run(t.Context(), "ctr", "version")
		return err
	})
	return d
}

func startKubelet(t *testing.T, program string, flags ...string) daemon {
	t.Helper()
	return start(t, program, append(flags, "--config", "/etc/kubernetes/kubelet.yaml", "--node-ip", "192.0.2.1", "--housekeeping-interval", "50s")...)
}

type file struct {
	name string
	data []byte
	link string
}

func archive(t *testing.T, files ...file) []byte {
	t.Helper()
	var out bytes.Buffer
	w := tar.NewWriter(&out)
	for _, f := range files {
		header := &tar.Header{Name: f.name, Mode: 0o755, Size: int64(len(f.data)), Linkname: f.link}
		if f.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		expect.NoError(t, w.WriteHeader(header))
		_, err := w.Write(f.data)
		expect.NoError(t, err)
	}
	expect.NoError(t, w.Close())
	return out.Bytes()
}

func fileOf(t *testing.T, name, path string) file {
	t.Helper()
	data, err := os.ReadFile(path)
	expect.NoError(t, err)
	return file{name: name, data: data}
}

// loadImage makes an image of one layer, since no registry can be reached.
func loadImage(t *testing.T, name, entrypoint string, files ...file) {
	t.Helper()
	layer := archive(t, files...)
	config := fmt.Sprintf(`{"architecture":"amd64","os":"linux","config":{"Env":["PATH=/bin"],"Entrypoint":%s},"rootfs":{"type":"layers","diff_ids":["sha256:%x"]}}`, entrypoint, sha256.Sum256(layer))
	manifest := fmt.Sprintf(`[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, name)
	write(t, "/tmp/image.tar", string(archive(t, file{name: "layer.tar", data: layer}, file{name: "config.json", data: []byte(config)}, file{name: "manifest.json", data: []byte(manifest)})))
	_, err := run(t.Context(), "ctr", "-n", "k8s.io", "images", "import", "--local", "/tmp/image.tar")
	expect.NoError(t, err)
}

// loadProbeImage serves the sandboxes too.
func loadProbeImage(t *testing.T) {
	t.Helper()
	hugePages, err := exec.LookPath("hugepages")
	expect.NoError(t, err)
	files := []file{fileOf(t, "bin/busybox", "/bin/busybox"), fileOf(t, "bin/hugepages", hugePages), fileOf(t, "probe.sh", "/etc/probe.sh")}
	for _, applet := range []string{"sh", "sleep", "grep", "sed", "mv"} {
		files = append(files, file{name: "bin/" + applet, link: "busybox"})
	}
	loadImage(t, image, `["sleep","1d"]`, files...)
	expect.NoError(t, errors.Join(os.MkdirAll(probeDir, 0o755), os.MkdirAll(staticPods, 0o755)))
}

// reserveHugePages sets 64 MiB aside on each NUMA node.
func reserveHugePages(t *testing.T) {
	t.Helper()
	for node := range nodeCPUs {
		write(t, fmt.Sprintf("/sys/devices/system/node/node%d/hugepages/hugepages-2048kB/nr_hugepages", node), "32")
	}
}

func setOnline(t *testing.T, cpu int, online bool) {
	t.Helper()
	value := "0"
	if online {
		value = "1"
	}
	write(t, fmt.Sprintf("/sys/devices/system/cpu/cpu%d/online", cpu), value)
}

// startDevicePlugin offers four devices, each of which is /dev/berth in its container.
func startDevicePlugin(t *testing.T) {
	t.Helper()
	eventually(t, func() error { _, err := os.Stat("/var/lib/kubelet/device-plugins/kubelet.sock"); return err })
	start(t, "generic-device-plugin", "--listen", "127.0.0.1:8080", "--domain", "example.com",
		"--device", `{"name": "zero", "groups": [{"count": 4, "paths": [{"path": "/dev/zero", "mountPath": "/dev/berth"}]}]}`)
}
