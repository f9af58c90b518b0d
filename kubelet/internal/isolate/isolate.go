// Package isolate gives a program a /var/lib/kubelet of its own. The kubelet's device manager always
// listens there and deletes the sockets that it finds, so it must never see a real node's.
package isolate

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

const (
	// outerNamespace tells the second process which mount namespace it must not be in.
	outerNamespace = "BERTH_OUTER_MOUNT_NAMESPACE"
	kubeletDir     = "/var/lib/kubelet"
)

var entered bool

// Entered reports whether this process is within Run.
func Entered() bool { return entered }

// Run starts the program again in a private mount namespace, calls body there, and returns its
// exit status. Without root it needs user namespaces.
func Run(body func() int) int {
	status, err := run(body)
	if err != nil {
		fmt.Fprintf(os.Stderr, "cannot get a private %s: %v\n", kubeletDir, err)
		return 1
	}
	return status
}

func run(body func() int) (int, error) {
	own, err := os.Readlink("/proc/self/ns/mnt")
	if err != nil {
		return 0, err
	}
	if outer := os.Getenv(outerNamespace); outer == "" || outer == own {
		return again(own)
	}
	if err := errors.Join(os.Unsetenv(outerNamespace), mountPrivately()); err != nil {
		return 0, err
	}
	entered = true
	return body(), nil
}

func again(namespace string) (int, error) {
	cmd := exec.CommandContext(context.Background(), "/proc/self/exe", os.Args[1:]...)
	cmd.Stdout, cmd.Stderr, cmd.Env = os.Stdout, os.Stderr, append(os.Environ(), outerNamespace+"="+namespace)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode(), nil
	}
	return 0, err
}

func mountPrivately() error {
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return err
	}
	// Where the folder is missing, its parent is covered instead, so that nothing is made outside.
	target := kubeletDir
	if _, err := os.Stat(target); err != nil {
		target = "/var/lib"
	}
	if err := syscall.Mount("tmpfs", target, "tmpfs", 0, ""); err != nil {
		return err
	}
	return os.MkdirAll(kubeletDir, 0o750)
}
