// Command janitor runs in the guest of the node suite. It removes the stopped sandboxes of pods that the
// kubelet has finished with. The kubelet does so only once a minute, and most specs wait for that.
package main

import (
	"context"
	"errors"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"

	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/berth/berth/internal/unixsock"
)

func main() {
	conn, err := unixsock.Dial("/run/containerd/containerd.sock")
	if err != nil {
		log.Fatal(err)
	}
	runtime := cri.NewRuntimeServiceClient(conn)
	for range time.Tick(2 * time.Second) {
		if err := tidy(context.Background(), runtime); err != nil {
			log.Print(err)
		}
	}
}

func tidy(ctx context.Context, runtime cri.RuntimeServiceClient) error {
	stopped := &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_NOTREADY}}
	list, err := runtime.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: stopped})
	if err != nil {
		return err
	}
	for _, sandbox := range list.GetItems() {
		_, err := os.Stat(filepath.Join("/var/lib/kubelet/pods", sandbox.GetMetadata().GetUid()))
		if !errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if _, err := runtime.RemovePodSandbox(ctx, &cri.RemovePodSandboxRequest{PodSandboxId: sandbox.GetId()}); err != nil {
			return err
		}
	}
	return nil
}
