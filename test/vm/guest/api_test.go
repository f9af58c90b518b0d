//go:build vm

package guest

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"net/http"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth/internal/testing/expect"
)

const (
	apiServer  = "https://127.0.0.1:6443"
	kubeletURL = "https://127.0.0.1:10250"
	apiCA      = "/tmp/api/apiserver.crt"
	kubeconfig = "/tmp/kubeconfig"
	podsPath   = "/api/v1/namespaces/default/pods"
)

var (
	adminToken = rand.Text()
	apiClient  = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}} // the guest's own server, on loopback
)

func startEtcd(t *testing.T) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.NoError(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	expect.NoError(t, err)
	write(t, "/tmp/accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	write(t, "/tmp/tokens.csv", adminToken+",admin,admin,system:masters\n")
	writeKubeconfig(t)
	start(t, "etcd", "--data-dir", "/run/etcd", "--unsafe-no-fsync", "--log-level", "error")
}

func writeKubeconfig(t *testing.T) {
	t.Helper()
	write(t, kubeconfig, fmt.Sprintf(`{"apiVersion": "v1", "kind": "Config", "current-context": "guest",
"contexts": [{"name": "guest", "context": {"cluster": "guest", "user": "admin"}}], "users": [{"name": "admin", "user": {"token": %q}}],
"clusters": [{"name": "guest", "cluster": {"server": %q, "insecure-skip-tls-verify": true}}]}`, adminToken, apiServer))
}

// startAPIServer needs startEtcd.
func startAPIServer(t *testing.T) {
	t.Helper()
	flags := []string{
		"--etcd-servers", "http://127.0.0.1:2379", "--cert-dir", "/tmp/api",
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none", "--service-cluster-ip-range", "10.0.0.0/24",
		"--token-auth-file", "/tmp/tokens.csv", "--authorization-mode", "RBAC", "--enable-priority-and-fairness=false", "--watch-cache=false",
		// Every further API adds seconds to the start.
		"--runtime-config", "api/all=false,api/v1=true,apps/v1=true,rbac.authorization.k8s.io/v1=true,scheduling.k8s.io/v1=true,coordination.k8s.io/v1=true," +
			"storage.k8s.io/v1=true,node.k8s.io/v1=true,authentication.k8s.io/v1=true,authorization.k8s.io/v1=true," +
			"policy/v1=true,networking.k8s.io/v1=true,resource.k8s.io/v1=true,discovery.k8s.io/v1=true," +
			"apiregistration.k8s.io/v1=true,apiextensions.k8s.io/v1=true",
		"--disable-admission-plugins", "MutatingAdmissionWebhook,ValidatingAdmissionWebhook,ValidatingAdmissionPolicy,MutatingAdmissionPolicy,ResourceQuota",
		"--service-account-issuer", apiServer, "--service-account-key-file", "/tmp/accounts.key", "--service-account-signing-key-file", "/tmp/accounts.key",
	}
	// It exits if its start hooks take over a minute, as they can on a busy host. A real node would start it again.
	exited := start(t, "kube-apiserver", flags...).whenEnded()
	eventually(t, func() error {
		select {
		case <-exited:
			t.Log("the API server has exited, and is started again")
			exited = start(t, "kube-apiserver", flags...).whenEnded()
		default:
		}
		_, err := call(t.Context(), http.MethodGet, apiServer+"/readyz", nil)
		return err
	})
	eventually(t, func() error {
		_, err := call(t.Context(), http.MethodGet, apiServer+"/api/v1/namespaces/default", nil)
		return err
	})
	send(t, http.MethodPost, "/api/v1/namespaces/default/serviceaccounts", json.RawMessage(`{"metadata": {"name": "default"}, "automountServiceAccountToken": false}`))
}

func call(ctx context.Context, method, url string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+adminToken)
	if request.Header.Set("Content-Type", "application/json"); method == http.MethodPatch {
		request.Header.Set("Content-Type", "application/strategic-merge-patch+json")
	}
	response, err := apiClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	reply, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %.500s", method, url, response.Status, reply)
	}
	return reply, err
}

func get[T any](ctx context.Context, url string) (object T, err error) {
	reply, err := call(ctx, http.MethodGet, url, nil)
	if err == nil {
		err = json.Unmarshal(reply, &object)
	}
	return object, err
}

func send[T any](t *testing.T, method, path string, object T) {
	t.Helper()
	body, err := json.Marshal(object)
	expect.NoError(t, err)
	_, err = call(t.Context(), method, apiServer+path, body)
	expect.NoError(t, err)
}

func createPod(t *testing.T, pod *v1.Pod) { t.Helper(); send(t, http.MethodPost, podsPath, pod) }

func deletePod(t *testing.T, name string) {
	t.Helper()
	_, err := call(t.Context(), http.MethodDelete, apiServer+podsPath+"/"+name, nil)
	expect.NoError(t, err)
}

func resizePod(t *testing.T, name, container string) {
	t.Helper()
	resizeTo(t, probePod(name, container))
}

// resizeTo gives a pod's first container the resources that it has in the manifest.
func resizeTo(t *testing.T, pod *v1.Pod) {
	t.Helper()
	resources, err := json.Marshal(pod.Spec.Containers[0].Resources)
	expect.NoError(t, err)
	send(t, http.MethodPatch, podsPath+"/"+pod.Name+"/resize", json.RawMessage(`{"spec": {"containers": [{"name": "c0", "resources": `+string(resources)+`}]}}`))
}
