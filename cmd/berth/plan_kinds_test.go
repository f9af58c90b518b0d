package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
)

// objectOf has an empty pod template in the place of each TEMPLATE.
func objectOf(apiVersion, kind, metadata, spec string) string {
	spec = strings.ReplaceAll(spec, "TEMPLATE", "{spec: {containers: [{name: app}]}}")
	return fmt.Sprintf("---\n{apiVersion: %s, kind: %s, metadata: {%s}, spec: {%s}}\n", apiVersion, kind, metadata, spec)
}

func TestPlanReadsThePodsOfEachKind(t *testing.T) {
	const (
		leaders = "leaderworkerset.x-k8s.io/v1"
		queued  = "name: a, labels: {kueue.x-k8s.io/queue-name: q}"
		ray     = "headGroupSpec: {template: TEMPLATE}, workerGroupSpecs: [{groupName: g, minReplicas: 1, numOfHosts: 2, template: TEMPLATE}]"
	)
	for manifest, want := range map[string]string{
		objectOf("apps/v1", "ReplicaSet", "name: a", "replicas: 2, template: TEMPLATE"):          "a-0: a-1:",
		objectOf("v1", "ReplicationController", "name: a", "template: TEMPLATE"):                 "a-0:",
		objectOf("batch/v1", "Job", queued, "suspend: true, parallelism: 2, template: TEMPLATE"): "a-0: a-1:",

		objectOf(leaders, "LeaderWorkerSet", "name: a",
			"replicas: 2, leaderWorkerTemplate: {size: 2, workerTemplate: TEMPLATE}"): "a-0: a-1: a-2: a-3:",
		objectOf(leaders, "LeaderWorkerSet", "name: a",
			"leaderWorkerTemplate: {size: 3, leaderTemplate: TEMPLATE, workerTemplate: TEMPLATE}"): "a-leader-0: a-worker-0: a-worker-1:",
		objectOf("jobset.x-k8s.io/v1alpha2", "JobSet", queued,
			"suspend: true, replicatedJobs: [{name: j, replicas: 2, template: {spec: {template: TEMPLATE}}}]"): "a-j-0: a-j-1:",

		objectOf("ray.io/v1", "RayCluster", "name: a", ray):                           "a-head-0: a-g-0: a-g-1:",
		objectOf("ray.io/v1", "RayCluster", "name: a", "suspend: true, "+ray):         "",
		objectOf("ray.io/v1", "RayService", "name: a", "rayClusterConfig: {"+ray+"}"): "a-head-0: a-g-0: a-g-1:",
		objectOf("ray.io/v1", "RayJob", "name: a", "rayClusterSpec: {"+ray+"}"):       "a-head-0: a-g-0: a-g-1: a-submitter-0:",

		objectOf("kubeflow.org/v1", "PyTorchJob", "name: a",
			"pytorchReplicaSpecs: {Worker: {replicas: 2, template: TEMPLATE}, Master: {template: TEMPLATE}}"): "a-master-0: a-worker-0: a-worker-1:",
		objectOf("kubeflow.org/v2beta1", "MPIJob", "name: a", "mpiReplicaSpecs: {Launcher: {template: TEMPLATE}}"):     "a-launcher-0:",
		objectOf("batch.volcano.sh/v1alpha1", "Job", "name: a", "tasks: [{name: t, replicas: 2, template: TEMPLATE}]"): "a-t-0: a-t-1:",

		objectOf("apps/v1", "Deployment", "name: a", "template: TEMPLATE") +
			objectOf("autoscaling/v2", "HorizontalPodAutoscaler", "name: h",
				"minReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a}"): "a-0: a-1:",
		objectOf("apps/v1", "Deployment", "name: a", "template: TEMPLATE") +
			objectOf("apps/v1", "ReplicaSet", "name: a-5f, ownerReferences: [{kind: Deployment, name: a, controller: true}]",
				"template: TEMPLATE"): "a-0:",
	} {
		if got, notices := plan(t, 0, manifest, "-"); got != want {
			t.Errorf("%s: got %q, want %q; %s", manifest, got, want, notices)
		}
	}
}

func TestPlanNamesWhatItHasNotJudged(t *testing.T) {
	const pinned = "{name: app, resources: {limits: {cpu: 2, memory: 1Gi}}}"
	for manifest, want := range map[string]string{
		objectOf("example.com/v1", "Herd", "name: sheep", "flocks: [{template: TEMPLATE}]"):       "Herd.example.com sheep may make pods",
		objectOf("postgresql.cnpg.io/v1", "Cluster", "name: db", "instances: 3"):                  "Cluster.postgresql.cnpg.io db",
		objectOf("trainer.kubeflow.org/v1alpha1", "TrainJob", "name: t", "runtimeRef: {name: r}"): "TrainJob",
		objectOf("apps/v1", "Deploymnet", "name: a", "template: TEMPLATE"):                        "Deploymnet",
		objectOf("kubeflow.org/v1", "TFJob", "name: a", "replicaSpecs: {}"):                       "has no pod template that is known",
		objectOf("v1", "Pod", "name: a", "resourceClaims: [{name: g}], containers: ["+pinned+"]"): "default/a: its claim g",
		objectOf("v1", "Pod", "name: a, annotations: {k8s.v1.cni.cncf.io/networks: net}",
			"containers: ["+pinned+"]"): "its network default/net",
	} {
		out := planOn(t, command.ExitNotJudged, manifest)
		contains(t, out, "Not judged:", want)
		expect.Equal(t, strings.Contains(out, "aligned"), false)
		contains(t, planOn(t, command.ExitNotJudged, manifest, "--count", "-o", "json"), `"notJudged"`, want)
		planOn(t, command.ExitFailure, manifest+requesting("huge", "requests: {cpu: 1000}"))
	}
	bare := write(t, "m.yaml", plainMachine)
	contains(t, planOn(t, command.ExitNotJudged, requesting("a", "limits: {a.com/gpu: 1}"), "--machine", bare), "lists no devices")
}

func TestPlanIsQuietAboutWhatMakesNoPods(t *testing.T) {
	chart := requesting("a", "") +
		objectOf("v1", "Service", "name: a", "") +
		objectOf("policy/v1", "PodDisruptionBudget", "name: a", "") +
		objectOf("v1", "PersistentVolumeClaim", "name: a", "resources: {requests: {storage: 1Gi}}") +
		objectOf("apiextensions.k8s.io/v1", "CustomResourceDefinition", "name: a", "schema: TEMPLATE") +
		objectOf("monitoring.coreos.com/v1", "ServiceMonitor", "name: a", "") +
		objectOf("networking.istio.io/v1", "VirtualService", "name: a", "")
	if out := planOn(t, 0, chart); strings.Contains(out, "warning") {
		t.Error(out)
	}
	strange := objectOf("example.com/v1", "Fence", "name: a", "height: 2")
	contains(t, planOn(t, 0, chart+strange+strange), "no sign of making pods: Fence NAMESPACE")
}

func TestPlanChangesPodsAsAdmissionWould(t *testing.T) {
	network := objectOf("k8s.cni.cncf.io/v1", "NetworkAttachmentDefinition",
		"name: net, namespace: nets, annotations: {k8s.v1.cni.cncf.io/resourceName: example.com/gpu}", "")
	attached := func(networks, containers string) string {
		return objectOf("v1", "Pod", "name: a, annotations: {k8s.v1.cni.cncf.io/networks: '"+networks+"'}",
			"containers: ["+containers+"]") + network
	}
	contains(t, planOn(t, 0, attached("nets/net@a, nets/net@b", "{name: app}")), "app - - example.com/gpu=gpu0,gpu1 ")
	contains(t, planOn(t, 0, attached(`[{"name": "net", "namespace": "nets"}]`, "{name: app}")), "example.com/gpu=gpu0 ")
	own := "{name: app}, {name: b, resources: {limits: {example.com/gpu: 1}}}"
	contains(t, planOn(t, 0, attached("nets/net,nets/net", own)), "app - - - -", "b - - example.com/gpu=gpu0 ")
	contains(t, planOn(t, command.ExitBadInput, attached("[{", "{name: app}")), "default/a: the annotation")

	limits := objectOf("v1", "LimitRange", "name: l", "limits: [{type: Container, default: {cpu: 2, memory: 1Gi}}]")
	contains(t, planOn(t, 0, requesting("a", "")+limits), "a app 1,17")
	bounds := objectOf("v1", "LimitRange", "name: l", "limits: [{type: Container, min: {cpu: 2}, max: {cpu: 4}}]")
	contains(t, planOn(t, command.ExitBadInput, requesting("a", "limits: {cpu: 1}")+bounds), "no less than 2 of cpu")
	contains(t, planOn(t, command.ExitBadInput, requesting("a", "limits: {cpu: 5}")+bounds), "at most 4 of cpu")
	contains(t, planOn(t, command.ExitBadInput, requesting("a", "requests: {cpu: 3}")+limits), "and its limit is 2")
	contains(t, planOn(t, command.ExitBadInput, requesting("a", "requests: {CPU: 500}")), `"CPU" is not cpu`)

	sandboxed := objectOf("v1", "Pod", "name: a", "runtimeClassName: kata, containers: [{name: app}]")
	contains(t, planOn(t, 0, sandboxed), "RuntimeClass kata is not among")
	kata := "---\n{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: kata}, overhead: {podFixed: {cpu: 10}}}"
	contains(t, planOn(t, 0, sandboxed+kata, "--count"), "default a 3 ")
}

func TestReplicasThatCannotShareANodeCountOnce(t *testing.T) {
	replicas := func(podSpec, container string) string {
		const form = "replicas: 3, template: {metadata: {labels: {app: a}}, spec: {%s containers: [{name: app, %s}]}}"
		return objectOf("apps/v1", "StatefulSet", "name: a", fmt.Sprintf(form, podSpec, container))
	}
	repelled := func(term string) string {
		const form = "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: zone, %s}]}},"
		return replicas(fmt.Sprintf(form, term), "")
	}
	for manifest, want := range map[string]string{
		replicas("", "ports: [{containerPort: 80, hostPort: 80}]"):          "a-0:",
		replicas("hostNetwork: true,", "ports: [{containerPort: 80}]"):      "a-0:",
		replicas("", "ports: [{containerPort: 80}]"):                        "a-0: a-1: a-2:",
		repelled("labelSelector: {matchLabels: {app: a}}"):                  "a-0:",
		repelled("labelSelector: {matchLabels: {app: b}}"):                  "a-0: a-1: a-2:",
		repelled("labelSelector: {matchLabels: {app: a}}, namespaces: [b]"): "a-0: a-1: a-2:",
		repelled("labelSelector: {}, mismatchLabelKeys: [app]"):             "a-0: a-1: a-2:",
	} {
		if got, notices := plan(t, 0, manifest, "-"); got != want {
			t.Errorf("%s: got %q, want %q; %s", manifest, got, want, notices)
		}
	}
	contains(t, planOn(t, 0, repelled("labelSelector: {}"), "--count"), "default a 1 ", "pod anti-affinity")
}
