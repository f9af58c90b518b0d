package kubelet

import (
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/kubeletconfig"
	"github.com/berth/berth/topology"
)

const configz = `{"kubeletconfig": {"reservedSystemCPUs": "0,1", "topologyManagerPolicy": "restricted",
"topologyManagerScope": "pod", "staticPodURLHeader": {"Authorization": ["secret"]}}}`

// An identity is a certificate with its own CA, and its key, as a kubelet makes them.
type identity struct{ certificate, key []byte }

func newIdentity(t *testing.T, name string, maxAge time.Duration) identity {
	t.Helper()
	certificate, key, err := cert.GenerateSelfSignedCertKeyWithOptions(cert.SelfSignedCertKeyOptions{Host: name, MaxAge: maxAge})
	expect.NoError(t, err)
	return identity{certificate, key}
}

// A listener stands in the kubelet's place.
type listener struct {
	*httptest.Server

	credentials atomic.Int32
	// status, if set, is its answer.
	status atomic.Int32
}

func listen(t *testing.T, id identity) *listener {
	t.Helper()
	pair, err := tls.X509KeyPair(id.certificate, id.key)
	expect.NoError(t, err)
	l := &listener{}
	l.Server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "" {
			l.credentials.Add(1)
		}
		if status := l.status.Load(); status != 0 {
			w.WriteHeader(int(status))
			return
		}
		fmt.Fprint(w, configz)
	}))
	l.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	l.Config.ErrorLog = log.New(io.Discard, "", 0)
	l.StartTLS()
	t.Cleanup(l.Close)
	return l
}

// optionsFor has an API server whose Node names the listener's port, and has 1,100 millicores reserved.
func optionsFor(t *testing.T, kubelet *listener) ConfigzOptions {
	t.Helper()
	address, _ := kubelet.Listener.Addr().(*net.TCPAddr)
	node := v1.Node{Status: v1.NodeStatus{
		Capacity:        v1.ResourceList{v1.ResourceCPU: resource.MustParse("8")},
		Allocatable:     v1.ResourceList{v1.ResourceCPU: resource.MustParse("6900m")},
		DaemonEndpoints: v1.NodeDaemonEndpoints{KubeletEndpoint: v1.DaemonEndpoint{Port: int32(address.Port)}},
	}}
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(node) // the client notices
	}))
	t.Cleanup(server.Close)
	credentials := &rest.Config{Host: server.URL, BearerToken: "token"}
	credentials.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return ConfigzOptions{APIServer: credentials, Node: "node", Certificate: filepath.Join(t.TempDir(), "kubelet.crt")}
}

func ask(t *testing.T, options ConfigzOptions) (berth.Config, error) {
	t.Helper()
	c, err := NewConfigz(options)
	expect.NoError(t, err)
	return c.Policies(t.Context())
}

func TestOnlyAVerifiedListenerGetsTheCredential(t *testing.T) {
	own, foreign, otherNode := newIdentity(t, "node", 0), newIdentity(t, "node", 0), newIdentity(t, "other", 0)
	expired, loopback := newIdentity(t, "node", time.Minute), newIdentity(t, "127.0.0.1", 0)
	for name, c := range map[string]struct {
		serves, inFile, clusterCA identity
		insecure, verified        bool
	}{
		"the kubelet's own certificate":     {serves: own, inFile: own, verified: true},
		"its own, which has expired":        {serves: expired, inFile: expired, verified: true},
		"one that the cluster has signed":   {serves: own, clusterCA: own, verified: true},
		"a foreign one of the same name":    {serves: foreign, inFile: own, clusterCA: own},
		"a foreign one, and no file":        {serves: foreign},
		"a foreign one, and a lax client":   {serves: foreign, insecure: true},
		"the cluster's, for another node":   {serves: otherNode, clusterCA: otherNode},
		"the cluster's, for every loopback": {serves: loopback, clusterCA: loopback},
	} {
		t.Run(name, func(t *testing.T) {
			kubelet := listen(t, c.serves)
			options := optionsFor(t, kubelet)
			options.APIServer.CAData = append(options.APIServer.CAData, c.clusterCA.certificate...)
			if c.insecure {
				options.APIServer.TLSClientConfig = rest.TLSClientConfig{Insecure: true}
			}
			if c.inFile.certificate != nil {
				expect.NoError(t, os.WriteFile(options.Certificate, c.inFile.certificate, 0o600))
			}
			for _, options.URL = range []string{"", kubelet.URL} {
				config, err := ask(t, options)
				expect.Equal(t, kubelet.credentials.Swap(0) > 0, c.verified)
				expect.Equal(t, errors.Is(err, ErrNoConfigz), !c.verified)
				expect.Equal(t, config.Alignment.Policy == topology.PolicyRestricted, c.verified)
			}
		})
	}
}

func TestACopyOfTheCertificateHasNoKey(t *testing.T) {
	id := newIdentity(t, "node", 0)
	from, to := filepath.Join(t.TempDir(), "both.pem"), filepath.Join(t.TempDir(), "copy.crt")
	expect.NoError(t, os.WriteFile(from, append(id.key, id.certificate...), 0o600))
	expect.NoError(t, CopyCertificate(from, to))
	copied, err := os.ReadFile(to)
	expect.NoError(t, err)
	expect.Equal(t, string(copied), string(id.certificate))

	expect.NoError(t, CopyCertificate(from+".missing", to))
	_, err = os.Stat(to)
	expect.Equal(t, errors.Is(err, os.ErrNotExist), true)
}

func TestTheAgentStartsWithTheSettingsThatItLastRead(t *testing.T) {
	id := newIdentity(t, "node", 0)
	kubelet := listen(t, id)
	options := optionsFor(t, kubelet)
	expect.NoError(t, os.WriteFile(options.Certificate, id.certificate, 0o600))
	stateDir := filepath.Join(t.TempDir(), "state")
	start := func() string {
		c, err := NewConfigz(options)
		expect.NoError(t, err)
		settings, err := FollowSettings(t.Context(), c, stateDir).Settings()
		config, invalid := kubeletconfig.From(settings.Policies())
		expect.NoError(t, invalid)
		return fmt.Sprintf("%v|%d|%s|%s|%v", config.CPU.Reserved, config.CPU.ReservedCount,
			config.Alignment.Policy, config.Alignment.Scope, err == nil)
	}

	kubelet.status.Store(http.StatusNotFound)
	expect.Equal(t, start(), "|2|best-effort||false")
	kubelet.status.Store(0)
	expect.Equal(t, start(), "0-1|0|restricted|pod|true")
	file := filepath.Join(stateDir, settingsFile)
	stored, err := os.ReadFile(file)
	expect.NoError(t, err)
	expect.Equal(t, string(stored), `{"reservedCPUs":"0-1","topologyPolicy":"restricted","topologyScope":"pod"}`)

	gone := httptest.NewServer(nil)
	gone.Close()
	options.APIServer.Host = gone.URL
	expect.Equal(t, start(), "0-1|0|restricted|pod|false")
	for _, damaged := range []string{string(stored[:20]), strings.Replace(string(stored), "restricted", "odd", 1)} {
		expect.NoError(t, os.WriteFile(file, []byte(damaged), 0o600))
		expect.Equal(t, start(), "|1|best-effort||false")
	}
}
