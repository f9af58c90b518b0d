// Command containers runs three containers under Berth: one in the shared pool, and two with CPUs and memory
// of their own, each on its own NUMA node if the machine has two. It needs root, and runc on the PATH.
//
//	containers ROOTFS    # a folder with /bin/sleep and /bin/grep, such as busybox's
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/opencontainers/runc/libcontainer/specconv"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/runc"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/topology"
)

const runcTimeout = 2 * time.Minute

const policies = `
cpuManagerPolicy: static
reservedSystemCPUs: "0"
memoryManagerPolicy: Static
reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]
topologyManagerPolicy: single-numa-node`

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: containers ROOTFS")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

type agent struct {
	*berth.Node
	dir, rootfs string
}

func run(ctx context.Context, rootfs string) (err error) {
	var a agent
	if a.rootfs, err = filepath.Abs(rootfs); err != nil {
		return err
	}
	if a.dir, err = os.MkdirTemp("", "berth"); err != nil {
		return err
	}
	defer os.RemoveAll(a.dir)
	config, err := kubeletconfig.Parse([]byte(policies))
	if err != nil {
		return err
	}
	config.StateDir, config.Runtime = filepath.Join(a.dir, "state"), runc.Runtime{Root: a.dir}
	if config.Machine, err = topology.Discover(os.DirFS("/")); err != nil {
		return err
	}
	if a.Node, err = berth.Open(ctx, config); err != nil {
		return err
	}
	defer a.Close()
	go func() { _ = a.Run(ctx) }() // it moves the containers, and cannot fail without plugins

	nodes := config.Machine.Nodes
	for _, c := range []struct {
		name, cpu string
		node      int
	}{{"shared", "500m", nodes[0].ID}, {"first", "2", nodes[0].ID}, {"second", "2", nodes[len(nodes)-1].ID}} {
		defer func() { err = errors.Join(err, a.remove(ctx, c.name)) }()
		if err := errors.Join(a.start(ctx, c.name, c.cpu, c.node), a.show(ctx, c.name)); err != nil {
			return err
		}
	}
	return a.show(ctx, "shared")
}

func (a agent) start(ctx context.Context, name, cpu string, node int) error {
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "app", Resources: v1.ResourceRequirements{
		Limits: v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceMemory: resource.MustParse("64Mi")},
	}}}}}
	pod.Name, pod.UID = name, types.UID(name)
	if _, err := a.Admit(ctx, pod, berth.OnNode(node)); err != nil {
		return err
	}
	options, err := a.PrepareContainer(ctx, pod.UID, "app") // returns once the neighbours have left
	if err != nil {
		return err
	}
	if err := a.launch(ctx, name, options); err != nil {
		return errors.Join(err, a.AbandonStart(ctx, pod.UID, "app"))
	}
	return a.ContainerStarted(ctx, pod.UID, "app", name)
}

func (a agent) launch(ctx context.Context, name string, options berth.ContainerOptions) error {
	spec := specconv.Example()
	spec.Root.Path, spec.Process.Terminal, spec.Process.Args = a.rootfs, false, []string{"sleep", "1000"}
	spec.Linux.CgroupsPath = "/berth-example-" + name
	if err := runc.Apply(spec, options); err != nil {
		return err
	}
	text, err := json.Marshal(spec)
	if err = errors.Join(err, os.WriteFile(filepath.Join(a.dir, "config.json"), text, 0o600)); err != nil {
		return err
	}
	// A detached container inherits runc's output. If that were ours, a reader of it would wait for the container.
	output, err := os.Create(filepath.Join(a.dir, name+".log"))
	if err != nil {
		return err
	}
	defer output.Close()
	if err := a.runc(ctx, output, output, "run", "--detach", "--bundle", a.dir, name); err != nil {
		text, _ := os.ReadFile(output.Name())
		return fmt.Errorf("%w: %s", err, text)
	}
	return nil
}

func (a agent) remove(ctx context.Context, name string) error {
	return a.runc(ctx, nil, os.Stderr, "delete", "--force", name)
}

// show prints where a container is, as it sees that.
func (a agent) show(ctx context.Context, name string) error {
	var out strings.Builder
	err := a.runc(ctx, &out, os.Stderr, "exec", name, "grep", "_allowed_list", "/proc/1/status")
	fmt.Println(name, strings.Join(strings.Fields(out.String()), " "))
	return err
}

// runc gives up on a runc that hangs, and on output that a process left by runc keeps open.
func (a agent) runc(ctx context.Context, stdout, stderr io.Writer, args ...string) error {
	ctx, cancel := context.WithTimeout(ctx, runcTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "runc", append([]string{"--root", a.dir}, args...)...)
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // it then prints its stacks
	cmd.WaitDelay = 10 * time.Second
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("runc %s: %w", strings.Join(args, " "), err)
	}
	return nil
}
