//go:build vm

package guest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	resourceapi "k8s.io/api/resource/v1"

	"github.com/berth/berth/internal/testing/expect"
)

// TestGPUs follows docs/gpus.md. The driver has gpu-0 and gpu-1 on NUMA node 0, and gpu-2 and gpu-3 on node 1.
func TestGPUs(t *testing.T) {
	defer savePodLogs()
	p := readPage("docs/gpus.md")
	inOrder(t, step{"a cluster with a DRA driver", startClusterWithGPUs},
		step{"the install", func(t *testing.T) { p.run(t, "Install") }},
		step{"the page's pod", func(t *testing.T) {
			expect.NoError(t, shows([]byte(p.run(t, "Run a pod")), "training", "gpu.nvidia.com=gpu-0", "numa=aligned"))
			expectBeside(t, "trainer", "gpu-0", 0)
		}},
		step{"the agent follows kube-scheduler's choice", followTheDefaultScheduler},
		step{"the first free GPU has no CPUs beside it", steerPastAFullNUMANode})
}

func startClusterWithGPUs(t *testing.T) {
	loadShippedImages(t)
	startCluster(t, "resourceclaim-controller")
	startUnit(t, "gpudriver", "-kubeconfig /etc/kubernetes/super-admin.conf -node "+exampleNode)
	eventually(t, func() error {
		published, err := get[resourceapi.ResourceSliceList](t.Context(), apiServer+"/apis/resource.k8s.io/v1/resourceslices")
		return errors.Join(err, want("the slices", len(published.Items), 1))
	})
}

// expectBeside asks a container which GPU it has, and where it runs.
func expectBeside(t *testing.T, pod, gpu string, numaNode int) {
	t.Helper()
	out := mustShell(t, "kubectl exec -q "+pod+` -- sh -c 'echo $GPU; grep Cpus_allowed_list /proc/self/status'`)
	t.Logf("%s sees:\n%s", pod, out)
	fields := strings.Fields(out)
	cpus := parseCPUs(t, fields[len(fields)-1])
	isBeside := !cpus.IsEmpty() && cpus.IsSubsetOf(nodeCPUs[numaNode])
	expect.NoError(t, errors.Join(want("its GPU", fields[0], gpu), want("its CPUs are beside that", isBeside, true)))
}

// followTheDefaultScheduler leaves NUMA node 0 with free CPUs, which a pod would get if its GPU did not count.
func followTheDefaultScheduler(t *testing.T) {
	runProbePod(t, "second", "burstable cpu=100m nvidia.com/gpu=1")
	runProbePod(t, "third", "cpu=2 memory=64Mi nvidia.com/gpu=1")
	expectBeside(t, "third", "gpu-2", 1)
}

func steerPastAFullNUMANode(t *testing.T) {
	deletePod(t, "second")
	eventually(t, func() error {
		claims, err := get[resourceapi.ResourceClaimList](t.Context(), apiServer+"/apis/resource.k8s.io/v1/resourceclaims")
		return errors.Join(err, want("the claims", len(claims.Items), 2))
	})
	schedule := func(name, container, app string) {
		pod := probePod(name, container)
		pod.Labels = map[string]string{"app": app}
		pod.Spec.NodeName = ""
		pod.Spec.SchedulerName = "berth-scheduler"
		createPod(t, pod)
		atStart(t, name+".c0")
	}
	schedule("filler", "cpu=5 memory=64Mi", "trainer")
	filled := atStart(t, "filler.c0").cpus
	expect.NoError(t, want(fmt.Sprint("the CPUs ", filled, " are on NUMA node 0"), filled.IsSubsetOf(nodeCPUs[0]), true))

	schedule("fourth", "cpu=2 memory=64Mi nvidia.com/gpu=1", "of-no-class")
	expectBeside(t, "fourth", "gpu-3", 1)
}
