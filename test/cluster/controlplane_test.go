package cluster

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	topologyclient "github.com/k8stopologyawareschedwg/noderesourcetopology-api/pkg/generated/clientset/versioned/typed/topology/v1alpha2"
	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/testing/expect"
)

const crdModule = "github.com/k8stopologyawareschedwg/noderesourcetopology-api"

// A controlPlane is etcd and kube-apiserver. No controller runs unless a test starts it.
type controlPlane struct {
	t       testing.TB
	admin   *rest.Config
	client  kubernetes.Interface
	objects topologyclient.NodeResourceTopologyInterface
	// auditLog has each request of the user named reader, who has no rights at first.
	auditLog, readersToken string
}

const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
rules: [{level: Metadata, users: [reader]}]
`

// startControlPlane applies the manifest with the scheduler, which has no CustomResourceDefinition.
func startControlPlane(t testing.TB) *controlPlane {
	t.Helper()
	c := startBareControlPlane(t)
	c.apply("../../deploy/manifests/scheduler.yaml")
	return c
}

func startBareControlPlane(t testing.TB) *controlPlane {
	t.Helper()
	if *controlPlaneDir == "" {
		t.Skip("it needs -control-plane and -scheduler; see make test-scheduler")
	}
	etcd := "http://127.0.0.1:" + freePort(t)
	start(t, filepath.Join(*controlPlaneDir, "etcd"),
		"--data-dir", t.TempDir(), "--unsafe-no-fsync", "--log-level", "error",
		"--listen-client-urls", etcd, "--advertise-client-urls", etcd, "--listen-peer-urls", "http://127.0.0.1:0")

	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	expect.NoError(t, err)
	der, err := x509.MarshalECPrivateKey(key)
	expect.NoError(t, err)
	keyFile := write(t, "accounts.key", string(pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: der})))
	port, token, certificates := freePort(t), rand.Text(), t.TempDir()
	readersToken, auditLog := rand.Text(), filepath.Join(t.TempDir(), "audit.log")
	start(t, kubernetesProgram("kube-apiserver"),
		"--etcd-servers", etcd, "--cert-dir", certificates, "--secure-port", port,
		"--bind-address", "127.0.0.1", "--advertise-address", "127.0.0.1", "--endpoint-reconciler-type", "none",
		"--service-cluster-ip-range", "10.0.0.0/24", "--authorization-mode", "RBAC",
		"--token-auth-file", write(t, "tokens.csv", token+",admin,admin,system:masters\n"+readersToken+",reader,reader\n"),
		"--audit-policy-file", write(t, "audit.yaml", auditPolicy), "--audit-log-path", auditLog,
		"--service-account-issuer", "https://127.0.0.1", "--service-account-key-file", keyFile,
		"--service-account-signing-key-file", keyFile,
		// OpenShift and hardened clusters have this one.
		"--enable-admission-plugins", "OwnerReferencesPermissionEnforcement",
		// No controller runs, and one machine stands in for many.
		"--disable-admission-plugins", "ServiceAccount,TaintNodesByCondition",
		"--enable-priority-and-fairness=false", "--max-requests-inflight=0", "--max-mutating-requests-inflight=0")

	c := &controlPlane{t: t, admin: &rest.Config{Host: "https://127.0.0.1:" + port, BearerToken: token, QPS: -1}}
	c.auditLog, c.readersToken = auditLog, readersToken
	eventually(t, func() error { return c.connect(t.Context(), filepath.Join(certificates, "apiserver.crt")) })
	return c
}

func (c *controlPlane) connect(ctx context.Context, certificate string) (err error) {
	if c.admin.CAData, err = os.ReadFile(certificate); err != nil {
		return err
	}
	if c.client, err = kubernetes.NewForConfig(c.admin); err != nil {
		return err
	}
	topologies, err := topologyclient.NewForConfig(c.admin)
	if err != nil {
		return err
	}
	c.objects = topologies.NodeResourceTopologies()
	_, err = c.client.CoreV1().Namespaces().Get(ctx, metav1.NamespaceDefault, metav1.GetOptions{})
	return errors.Join(err, c.client.Discovery().RESTClient().Get().AbsPath("/readyz").Do(ctx).Error())
}

func (c *controlPlane) version() *version.Version {
	c.t.Helper()
	info, err := c.client.Discovery().ServerVersion()
	expect.NoError(c.t, err)
	parsed, err := version.ParseMajorMinor(info.Major + "." + info.Minor)
	expect.NoError(c.t, err)
	return parsed
}

func (c *controlPlane) apply(path string) {
	c.t.Helper()
	manifest, err := os.ReadFile(path)
	expect.NoError(c.t, err)
	c.createAll(manifest, metav1.CreateOptions{})
}

// createAll creates a manifest's objects, and refuses unknown fields.
func (c *controlPlane) createAll(manifest []byte, options metav1.CreateOptions) {
	c.t.Helper()
	options.FieldValidation = metav1.FieldValidationStrict
	client, err := dynamic.NewForConfig(c.admin)
	expect.NoError(c.t, err)
	for decoder := yaml.NewYAMLToJSONDecoder(bytes.NewReader(manifest)); ; {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return
		} else if expect.NoError(c.t, err); object.Object == nil {
			continue
		}
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		_, err = client.Resource(resource).Namespace(object.GetNamespace()).Create(c.t.Context(), &object, options)
		expect.NoError(c.t, err)
	}
}

func (c *controlPlane) installCRD() {
	c.t.Helper()
	dir, err := exec.CommandContext(c.t.Context(), "go", "list", "-m", "-f", "{{.Dir}}", crdModule).Output()
	expect.NoError(c.t, err)
	c.apply(filepath.Join(strings.TrimSpace(string(dir)), "manifests", "crd.yaml"))
	eventually(c.t, func() error {
		_, err := c.objects.List(c.t.Context(), metav1.ListOptions{})
		return err
	})
}

// as returns a service account's credentials. With a node, they name it, as those of a pod there do.
func (c *controlPlane) as(account string, node *v1.Node) *rest.Config {
	c.t.Helper()
	request := &authenticationv1.TokenRequest{}
	if node != nil {
		request.Spec.BoundObjectRef = &authenticationv1.BoundObjectReference{
			APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID,
		}
	}
	accounts := c.client.CoreV1().ServiceAccounts(metav1.NamespaceSystem)
	reply, err := accounts.CreateToken(c.t.Context(), account, request, metav1.CreateOptions{})
	expect.NoError(c.t, err)
	config := rest.CopyConfig(c.admin)
	config.BearerToken = reply.Status.Token
	return config
}
