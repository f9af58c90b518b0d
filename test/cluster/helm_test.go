package cluster

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/internal/testing/expect"
)

const chart = "../../deploy/chart"

var helmPath = flag.String("helm", "", "the helm program")

// helm gives the values on the standard input, if there are any.
func helm(t testing.TB, values string, args ...string) ([]byte, error) {
	t.Helper()
	if *helmPath == "" {
		t.Skip("it needs -helm; see make test-chart")
	}
	if values != "" {
		args = append(args, "--values", "-")
	}
	var stderr bytes.Buffer
	cmd := exec.CommandContext(t.Context(), *helmPath, append(args, "--namespace", metav1.NamespaceSystem)...)
	cmd.Stdin = strings.NewReader(values)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return nil, fmt.Errorf("helm %s: %w: %s%s", args[0], err, out, &stderr)
	}
	return out, nil
}

func render(t testing.TB, values string, flags ...string) ([]byte, error) {
	t.Helper()
	return helm(t, values, append([]string{"template", "berth", chart, "--kube-version", "1.34.0"}, flags...)...)
}

// objectsOf returns those of one kind in a manifest.
func objectsOf[T any](t testing.TB, manifest []byte, kind string) (objects []T) {
	t.Helper()
	documents, err := document.Split(manifest)
	expect.NoError(t, err)
	for _, text := range documents {
		var header metav1.TypeMeta
		expect.NoError(t, json.Unmarshal(text, &header))
		if header.Kind == kind {
			var object T
			expect.NoError(t, json.Unmarshal(text, &object))
			objects = append(objects, object)
		}
	}
	return objects
}

func writeKubeconfig(t testing.TB, credentials *rest.Config, path string) {
	t.Helper()
	expect.NoError(t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: credentials.Host, CertificateAuthorityData: credentials.CAData}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": {Token: credentials.BearerToken}},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}, path))
}

// helm runs that program as the administrator.
func (c *controlPlane) helm(values string, args ...string) error {
	c.t.Helper()
	kubeconfig := filepath.Join(c.t.TempDir(), "kubeconfig")
	writeKubeconfig(c.t, c.admin, kubeconfig)
	_, err := helm(c.t, values, append(args, "--kubeconfig", kubeconfig)...)
	return err
}
