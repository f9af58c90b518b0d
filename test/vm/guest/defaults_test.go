//go:build vm

package guest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"regexp"
	"slices"
	"strconv"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth/internal/testing/expect"
)

const (
	randomPods = 100
	// The agent's own pod requests a part of the sixteenth CPU.
	totalCPUs    = 15
	totalDevices = 8
)

// A randomPod has one container.
type randomPod struct {
	name          string
	cpus, devices int
}

// TestDefaults runs the agent's manifest unchanged, beside a kubelet that reserves nothing and aligns nothing.
func TestDefaults(t *testing.T) {
	const settings = "/etc/kubernetes/kubelet.yaml"
	write(t, settings, regexp.MustCompile(`(reservedSystemCPUs|systemReserved):.*`).ReplaceAllString(read(settings), ""))
	c := &cluster{containerd: startContainerd(t)}
	loadProbeImage(t)
	defer savePodLogs()
	startNode(t, reportDevicesSoon)
	c.applyManifest(t, poolsManifest)
	c.startAgent(t)
	offerVirtualFunctions(t, 0, 0, 0, 0, 1, 1, 1, 1)

	seed, err := strconv.ParseUint(os.Getenv("berth_seed"), 10, 64)
	expect.NoError(t, err)
	random := rand.New(rand.NewPCG(seed, 0))
	var running []randomPod
	for i := range randomPods {
		pod := randomPod{name: fmt.Sprint("pod-", i), cpus: 1 + random.IntN(5), devices: random.IntN(3)}
		if random.IntN(10) == 0 {
			pod.cpus = 6 + random.IntN(totalCPUs-5)
		}
		setDeadline(pod.name, stepBudget)
		running = makeRoomInTotals(t, random, running, pod)
		startPinned(t, pod, running)
		running = append(running, pod)
	}
	events, err := get[v1.EventList](t.Context(), apiServer+"/api/v1/namespaces/default/events?fieldSelector=reason=Failed")
	expect.NoError(t, errors.Join(err, want("failed creations", fmt.Sprint(events.Items), "[]")))
}

// makeRoomInTotals deletes random pods until a scheduler would bind the next one. It returns those that are left.
func makeRoomInTotals(t *testing.T, random *rand.Rand, running []randomPod, next randomPod) []randomPod {
	t.Helper()
	sum := next
	for _, pod := range running {
		sum.cpus += pod.cpus
		sum.devices += pod.devices
	}
	for sum.cpus > totalCPUs || sum.devices > totalDevices {
		at := random.IntN(len(running))
		pod := running[at]
		deletePod(t, pod.name)
		defer awaitGone(t, apiServer+podsPath+"/"+pod.name)
		sum.cpus -= pod.cpus
		sum.devices -= pod.devices
		running = slices.Delete(running, at, at+1)
	}
	return running
}

func startPinned(t *testing.T, pod randomPod, running []randomPod) {
	t.Helper()
	createPod(t, probePod(pod.name, fmt.Sprintf("cpu=%d memory=64Mi %s=%d", pod.cpus, virtualFunction, pod.devices)))
	var others cpuset.CPUSet
	for _, other := range running {
		others = others.Union(atStart(t, other.name+".c0").cpus)
	}
	own := atStart(t, pod.name+".c0").cpus
	t.Logf("%+v starts on %v", pod, own)
	expect.NoError(t, want("its CPUs", own.Size(), pod.cpus))
	expect.NoError(t, want("its CPUs that another pod has", own.Intersection(others).String(), ""))
}
