package berth_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

// crowdedRig has 40 pods on the CPUs 1-40. The configuration that it returns has the odd ones of those offline.
func crowdedRig(t *testing.T) (*testnode.Rig, berth.Config) {
	t.Helper()
	shape := topology.Synthetic{CoresPerCache: 128, MemoryPerNode: 256 << 30}
	r := testnode.Open(t, testnode.Config(t, shape))
	for i := 1; i <= 40; i++ {
		r.MustAdmit(fmt.Sprint("p", i), "cpu=1 memory=1Gi")
		if i%2 == 1 {
			shape.Offline = shape.Offline.Union(cpuset.New(i))
		}
	}
	return r, testnode.Config(t, shape)
}

// A hookedContext runs a function each time that it is asked whether it has ended.
type hookedContext struct {
	context.Context //nolint:containedctx // it is one

	asked func()
}

func (c hookedContext) Err() error {
	c.asked()
	return c.Context.Err()
}

func repair(ctx context.Context, r *testnode.Rig, config berth.Config) (displaced []placement.Displacement, _ error) {
	planner, err := placement.New(config.ForPlanner())
	expect.NoError(r.T, err)
	err = berth.CommitterOf(r.Node).Repair(ctx, planner, func(_ *ledger.Tx, all []placement.Displacement) { displaced = all })
	return displaced, err
}

// The admission would wait for ever if the repair held the write lock.
func TestPodsAreAdmittedDuringARepair(t *testing.T) {
	r, smaller := crowdedRig(t)
	questions := 0
	ctx := hookedContext{t.Context(), func() {
		questions++
		if questions == 15 {
			r.MustAdmit("late", "cpu=4 memory=1Gi")
			expect.NoError(t, r.Release(t.Context(), "p1"))
		}
	}}
	report, err := repair(ctx, r, smaller)
	expect.NoError(t, errors.Join(err, r.Snapshot().Check()))
	expect.Equal(t, len(report), 19)
	r.ExpectCPUs("late", "41-44")
	expect.Equal(t, r.Snapshot().Usage().CPUs.Len(), 43)

	want := r.Snapshot().Usage().CPUs.String()
	r.Stop()
	smaller.FS = r.Setup.FS
	r = testnode.Open(t, smaller)
	expect.Equal(t, r.Snapshot().Usage().CPUs.String(), want)
	expect.Equal(t, len(r.Report().Displaced)+len(r.Report().Damage), 0)
}

func TestARepairThatIsCutShortChangesNothing(t *testing.T) {
	r, smaller := crowdedRig(t)
	before := r.Snapshot()
	inner, cancel := context.WithCancel(t.Context())
	defer cancel()
	questions := 0
	ctx := hookedContext{inner, func() {
		questions++
		if questions == 15 {
			cancel()
		}
	}}
	_, err := repair(ctx, r, smaller)
	expect.Equal(t, errors.Is(err, context.Canceled), true)
	expect.Equal(t, r.Snapshot(), before)
	expect.Equal(t, r.View().Config().Machine, r.Setup.Machine)
}

// A pod is admitted while the repaired checkpoint is written. Then each disk operation fails in turn, and the power
// is cut both at that moment and at the end.
func TestALargeRepairIsStoredWholeOrNotAtAll(t *testing.T) {
	for failing, done := 1, false; !done; failing++ {
		r, smaller := crowdedRig(t)
		var disks []*faultfs.FS
		operations := 0
		r.Disk().SetHook(func(op faultfs.Op) error {
			if op == faultfs.Zero || r.Snapshot().Pod("late") == nil && operations > 0 {
				return nil
			}
			operations++
			if operations == 1 {
				r.MustAdmit("late", "cpu=4 memory=1Gi")
			}
			if operations != failing {
				return nil
			}
			disks = append(disks, r.Disk().PowerCut(nil))
			return errors.New("the disk fails")
		})
		_, err := r.Reconfigure(t.Context(), smaller)
		expect.NoError(t, errors.Join(err, r.Snapshot().Check()))
		r.Disk().SetHook(nil)
		done = len(disks) == 0

		for i, disk := range append(disks, r.Disk().PowerCut(nil)) {
			smaller.FS = disk
			reopened := testnode.Open(t, smaller)
			expect.Equal(t, len(reopened.Report().Damage), 0)
			expect.Equal(t, reopened.Snapshot().Usage().CPUs.Len(), 44)
			reopened.ExpectCPUs("late", "41-44")
			if i == len(disks) {
				expect.Equal(t, len(reopened.Report().Displaced), 0)
			}
		}
	}
}
