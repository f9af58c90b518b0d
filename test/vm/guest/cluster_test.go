//go:build vm

package guest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/testing/expect"
)

const (
	agentPods  = "/api/v1/namespaces/kube-system/pods"
	agentState = "/var/lib/berth"

	poolsManifest     = "/etc/pools.yaml"
	schedulerManifest = "/etc/scheduler.yaml"
)

// kubeletAuthorization has the API server judge who may read the kubelet's /configz, as on a real cluster.
var kubeletAuthorization = []string{
	"--anonymous-auth=false", "--authentication-token-webhook", "--authorization-mode", "Webhook",
}

// A cluster is the guest with a stock kubelet whose policies are off, and the agent.
type cluster struct {
	containerd daemon
	agent      *v1.Pod
	agents     int
	pinned     census
}

// startNode starts the API server, and a stock kubelet with further flags. containerd must run.
func startNode(t *testing.T, flags ...string) {
	t.Helper()
	loadAgentImage(t)
	startEtcd(t)
	startAPIServer(t)
	flags = append(flags, "--kubeconfig", kubeconfig)
	startKubelet(t, stock, append(flags, kubeletAuthorization...)...)
	awaitNode(t)
}

func awaitNode(t *testing.T) {
	t.Helper()
	eventually(t, func() error {
		_, err := get[v1.Node](t.Context(), apiServer+"/api/v1/nodes/node")
		return err
	})
}

// savePodLogs keeps the logs of the containers in kube-system.
func savePodLogs() {
	_, _ = run(context.Background(), "sh", "-c", "tail -n +1 /var/log/pods/kube-system_*/*/*.log >/out/pods.log")
}

func loadAgentImage(t *testing.T) {
	t.Helper()
	name := regexp.MustCompile(`localhost/berth-agent:[^"]+`).FindString(read(poolsManifest))
	loadImage(t, name, `["/berth-agent"]`, fileOf(t, "berth-agent", "/usr/bin/berth-agent"))
}

// pathsByKind says where the objects of the shipped manifests go. The guest's API server has no admission policies.
var pathsByKind = map[string]string{
	"ServiceAccount":           "/api/v1/namespaces/kube-system/serviceaccounts",
	"ConfigMap":                "/api/v1/namespaces/kube-system/configmaps",
	"ClusterRole":              "/apis/rbac.authorization.k8s.io/v1/clusterroles",
	"ClusterRoleBinding":       "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
	"Role":                     "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/roles",
	"RoleBinding":              "/apis/rbac.authorization.k8s.io/v1/namespaces/kube-system/rolebindings",
	"CustomResourceDefinition": "/apis/apiextensions.k8s.io/v1/customresourcedefinitions",
	"PriorityClass":            "/apis/scheduling.k8s.io/v1/priorityclasses",
	"DaemonSet":                "/apis/apps/v1/namespaces/kube-system/daemonsets",
}

// apply creates the objects of a shipped manifest. The guest has no controllers, so it returns one DaemonSet's pod.
func apply(t *testing.T, file, daemonSet string) (pod *v1.Pod) {
	t.Helper()
	send(t, http.MethodPost, pathsByKind["ConfigMap"], v1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Name: "kube-root-ca.crt"},
		Data:       map[string]string{"ca.crt": read(apiCA)},
	})
	objects, err := document.Split([]byte(read("/etc/crd.yaml") + "\n" + read(file)))
	expect.NoError(t, err)
	for _, object := range objects {
		var set appsv1.DaemonSet
		expect.NoError(t, json.Unmarshal(object, &set))
		if path, isServed := pathsByKind[set.Kind]; isServed {
			send(t, http.MethodPost, path, object)
		}
		if set.Kind == "DaemonSet" && set.Name == daemonSet {
			pod = &v1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
		}
	}
	pod.Spec.NodeName = "node"
	container := &pod.Spec.Containers[0] // nothing routes the cluster's own address here
	container.Env = append(container.Env,
		v1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: "127.0.0.1"},
		v1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: "6443"})
	awaitNode(t)
	return pod
}

// joinPool labels the node. The kubelet admits a pod only if the node's labels match its affinity.
func joinPool(t *testing.T, pool string) {
	t.Helper()
	patch := fmt.Sprintf(`{"metadata": {"labels": {"berth/pool": %q}}}`, pool)
	send(t, http.MethodPatch, "/api/v1/nodes/node", json.RawMessage(patch))
}

func (c *cluster) applyManifest(t *testing.T, file string) {
	t.Helper()
	joinPool(t, "default")
	c.agent = apply(t, file, "berth-agent-default")
}

// configurePool replaces the file in a pool's ConfigMap.
func configurePool(t *testing.T, pool, yaml string) {
	t.Helper()
	documents, err := document.Split([]byte(yaml))
	expect.NoError(t, err)
	data := map[string]string{"pool.json": string(documents[0])}
	send(t, http.MethodPatch, pathsByKind["ConfigMap"]+"/berth-pool-"+pool, v1.ConfigMap{Data: data})
}

func (c *cluster) createAgent(t *testing.T) {
	t.Helper()
	c.agents++
	c.agent.Name = fmt.Sprint("berth-agent-", c.agents)
	send(t, http.MethodPost, agentPods, c.agent)
}

func (c *cluster) startAgent(t *testing.T) {
	t.Helper()
	c.createAgent(t)
	eventually(t, func() error { return agentHealth(t) })
}

func (c *cluster) deleteAgent(t *testing.T) {
	t.Helper()
	url := apiServer + agentPods + "/" + c.agent.Name
	_, err := call(t.Context(), http.MethodDelete, url, nil)
	expect.NoError(t, err)
	awaitGone(t, url)
}

func awaitGone(t *testing.T, url string) {
	t.Helper()
	eventually(t, func() error {
		_, err := call(t.Context(), http.MethodGet, url, nil)
		return shows(fmt.Append(nil, err), "404 Not Found")
	})
}

func agentHealth(t *testing.T) error {
	_, err := call(t.Context(), http.MethodGet, "http://127.0.0.1:9476/healthz", nil)
	return err
}

func signalAgent(t *testing.T, signal syscall.Signal) {
	t.Helper()
	out, err := run(t.Context(), "pidof", "berth-agent")
	expect.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(out)))
	expect.NoError(t, errors.Join(err, syscall.Kill(pid, signal)))
}

// refusals counts how often the kubelet has reported that the agent could not align a pod.
func refusals(t *testing.T, pod string) (count int) {
	t.Helper()
	url := apiServer + "/api/v1/namespaces/default/events?fieldSelector=type=Warning,involvedObject.name=" + pod
	events, err := get[v1.EventList](t.Context(), url)
	expect.NoError(t, err)
	for _, event := range events.Items {
		if event.Source.Component == "kubelet" && strings.Contains(event.Message, "pod default/"+pod+", container c0: cannot be aligned") {
			count += int(event.Count)
		}
	}
	return count
}

func awaitRefusals(t *testing.T, pod string, count int) {
	t.Helper()
	eventually(t, func() error { return want("refusals of "+pod, min(refusals(t, pod), count), count) })
}

// awaitEvent waits for one of Berth's on a pod or on the node.
func awaitEvent(t *testing.T, object, reason, part string) {
	t.Helper()
	url := apiServer + "/api/v1/namespaces/default/events?fieldSelector=reason=" + reason + ",involvedObject.name=" + object
	eventually(t, func() error {
		events, err := call(t.Context(), http.MethodGet, url, nil)
		return errors.Join(err, shows(events, part))
	})
}
