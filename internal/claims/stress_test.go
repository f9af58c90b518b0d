package claims_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/berth/berth/internal/testing/expect"
)

func TestAThousandPodsShareOneClaimInTurn(t *testing.T) {
	r := started(t)
	var pods []string
	for i := range 1000 {
		pods = append(pods, fmt.Sprint("pod", i))
	}
	r.publish(newClaim("x", pods, "gpu:"+gpuDriver+":g0", "nic:"+nicDriver+":n0"))
	note := func(what string) { r.gpu.Note(what, "x"); r.nic.Note(what, "x") }

	// With few at a time, the claim often has no user, and the next arrives during its teardown.
	group, ctx := errgroup.WithContext(t.Context())
	group.SetLimit(3)
	for i, name := range pods {
		group.Go(func() error {
			pod := user(name, "x")
			_, err := r.Admit(ctx, pod)
			if err = errors.Join(err, r.PrepareClaims(ctx, pod)); err == nil {
				_, err = r.PrepareContainer(ctx, pod.UID, "c0")
			}
			if err != nil {
				return err
			}
			note("start")
			err = errors.Join(r.ContainerStarted(ctx, pod.UID, "c0", name), r.Release(ctx, pod.UID), r.Snapshot().Check())
			note("stop")
			if err = errors.Join(err, r.ContainerStopped(ctx, name)); i%2 == 0 {
				err = errors.Join(err, r.UnprepareClaims(ctx, pod.UID))
			}
			return err
		})
	}
	expect.NoError(t, group.Wait())
	r.awaitClean()
	expect.Equal(t, strings.Count(r.gpu.Log(), "start"), len(pods))
	t.Log("teardowns:", strings.Count(r.gpu.Log(), "unprepare"))
}
