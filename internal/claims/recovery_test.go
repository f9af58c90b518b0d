package claims_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
)

func TestACallerThatGivesUpLeavesTheClaimBusyUntilTheDriverAnswers(t *testing.T) {
	r := started(t)
	r.publish(gpuClaim("x"))
	ctx, cancel := context.WithCancel(t.Context())
	goOn := make(chan struct{})
	r.gpu.SetHook(func(_ context.Context, call moment) error {
		if call == prepare {
			cancel()
			<-goOn
		}
		return nil
	})
	_, err := r.Admit(t.Context(), user("a", "x"))
	expect.NoError(t, err)
	expect.Equal(t, errors.Is(r.PrepareClaims(ctx, user("a", "x")), context.Canceled), true)
	claim := r.Snapshot().Claim("x")
	close(goOn)
	expect.Equal(t, claim != nil && claim.Busy && len(claim.Users) == 0, true)
	r.awaitClean()
	expect.Equal(t, r.gpu.Log(), "prepare x; unprepare x")
}

func TestDamageDoesNotPullAClaimFromUnderARunningPod(t *testing.T) {
	for lost, damage := range map[string]func([]byte) []byte{
		"everything":  func([]byte) []byte { return []byte("garbage\n") },
		"its joining": func(text []byte) []byte { return bytes.ReplaceAll(text, []byte(`{"pod":"a"`), []byte(`{"pod":"?"`)) },
	} {
		t.Run(lost, func(t *testing.T) {
			r := newRig(t)
			r.config.FS, r.config.StateDir = nil, filepath.Join(r.dir, "state")
			r.config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
				return []berth.RunningPod{{Pod: user("a", "x")}}, nil
			}
			r.open(t.Context())
			r.serve(r.gpu)
			r.publish(gpuClaim("x"))
			expect.NoError(t, errors.Join(r.join(user("b", "x")), r.join(user("a", "x"))))
			r.gpu.Note("start", "x")
			r.close()
			path, before := filepath.Join(r.config.StateDir, "ledger.jsonl"), r.gpu.registrations.Load()
			text, err := os.ReadFile(path)
			expect.NoError(t, errors.Join(err, os.WriteFile(path, damage(text), 0o600)))

			r.open(t.Context())
			expect.Eventually(t, "the driver", func() bool { return r.gpu.registrations.Load() > before })
			if lost == "everything" {
				expect.NoError(t, r.join(user("b", "x")))
			}
			expect.NoError(t, r.RemoveStaleState(t.Context(), host{running: []berth.RunningContainer{{Pod: "a", Name: "c0", ID: "1"}}}))
			r.leave("b")
			r.gpu.Note("stop", "x")
			expect.NoError(t, r.ContainerStopped(t.Context(), "1"))
			r.awaitClean()
		})
	}
}
