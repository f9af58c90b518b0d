package cluster

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/berth/berth/internal/testing/expect"
)

const oneProfile = `
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection: {leaderElect: false}
profiles:
- schedulerName: default-scheduler
`

// Profiles, as lines of a KubeSchedulerConfiguration.
const (
	withBerth    = ""
	withoutBerth = "  plugins: {multiPoint: {disabled: [{name: Berth}]}}"
	needingViews = "  pluginConfig: [{name: Berth, args: {requireView: true}}]"
)

// A schedulerConfig says how to start one.
type schedulerConfig struct {
	// program is berth-scheduler, under the rights of its manifest, unless it is set.
	program string
	// profile is a further line of the one profile.
	profile string
	flags   []string
	// bind, if set, gets the scheduler's bindings.
	bind bindHandler
}

type bindHandler func(w http.ResponseWriter, r *http.Request, apiServer http.Handler)

type scheduler struct {
	*process

	port string
}

func (c *controlPlane) startScheduler(config schedulerConfig) *scheduler {
	c.t.Helper()
	credentials := c.admin
	if config.program == "" {
		config.program = *schedulerPath
		credentials = c.as("berth-scheduler", nil)
	}
	if config.bind != nil {
		credentials = c.proxy(credentials, config.bind)
	}
	kubeconfig := filepath.Join(c.t.TempDir(), "kubeconfig")
	writeKubeconfig(c.t, credentials, kubeconfig)
	connection := fmt.Sprintf("\nclientConnection: {kubeconfig: %q, qps: 5000, burst: 5000}\n", kubeconfig)
	file := write(c.t, "config.yaml", oneProfile+config.profile+connection)
	port := freePort(c.t)
	config.flags = append(config.flags, "--config", file, "--bind-address", "127.0.0.1", "--secure-port", port,
		"--authorization-always-allow-paths", "/metrics")
	return &scheduler{process: start(c.t, config.program, config.flags...), port: port}
}

func (c *controlPlane) proxy(to *rest.Config, bind bindHandler) *rest.Config {
	target, err := url.Parse(to.Host)
	expect.NoError(c.t, err)
	apiServer := httputil.NewSingleHostReverseProxy(target)
	apiServer.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(to))
	expect.NoError(c.t, err)
	apiServer.FlushInterval = -1
	apiServer.ErrorLog = log.New(io.Discard, "", 0)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/binding") {
			bind(w, r, apiServer)
		} else {
			apiServer.ServeHTTP(w, r)
		}
	}))
	server.EnableHTTP2 = true
	server.Config.ErrorLog = apiServer.ErrorLog
	server.StartTLS()
	c.t.Cleanup(server.Close)
	config := rest.CopyConfig(to)
	config.Host = server.URL
	config.CAData = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return config
}

// The scheduler makes its certificate up, and keeps it in memory.
var metricsClient = &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}}}

// metric returns the value of one series, such as name{label="value"}.
func (s *scheduler) metric(ctx context.Context, series string) (float64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://127.0.0.1:"+s.port+"/metrics", nil)
	if err != nil {
		return 0, err
	}
	response, err := metricsClient.Do(request)
	if err != nil {
		return 0, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err
	}
	for line := range strings.Lines(string(text)) {
		if value, found := strings.CutPrefix(line, series+" "); found {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, fmt.Errorf("there is no series %s", series)
}
