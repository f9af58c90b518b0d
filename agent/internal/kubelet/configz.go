package kubelet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/berth/berth"
	"github.com/berth/berth/agent/internal/apiclient"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/kubeletconfig"
)

const (
	// connectTimeout keeps one address, or a listener that says nothing, from using up the time for the others.
	connectTimeout = 3 * time.Second
	// nodeInterval keeps a kubelet that never answers from costing the API server much.
	nodeInterval = time.Minute
)

// ErrNoConfigz is wrapped by every error of [Configz.Policies].
var ErrNoConfigz = errors.New("cannot read the kubelet's /configz")

// ConfigzOptions say how to find a kubelet, and how to know that it is one.
type ConfigzOptions struct {
	// APIServer has the credentials, which need get on nodes and nodes/configz. It also has the cluster's CA.
	APIServer *rest.Config
	Node      string
	// URL is where the kubelet listens. Without it, the Node's internal addresses and the loopback are tried.
	URL string
	// Certificate names a PEM file with the kubelet's serving certificate, or its CA. The file may be missing.
	Certificate string
}

// Configz reads the configuration that a kubelet runs with, its flags and drop-ins included.
// It sends credentials only to a listener that it has verified. It is not safe for concurrent use.
type Configz struct {
	options ConfigzOptions
	url     *url.URL // nil without options.URL
	api     *apiclient.Client

	node       *v1.Node // nil until it has been read
	nodeReadAt time.Time
	failing    bool
}

// NewConfigz asks nobody yet.
func NewConfigz(options ConfigzOptions) (*Configz, error) {
	api, err := apiclient.New(options.APIServer)
	if err != nil {
		return nil, err
	}
	c := &Configz{options: options, api: api}
	if options.URL == "" {
		return c, nil
	}
	c.url, err = url.Parse(options.URL)
	if err != nil || c.url.Scheme != "https" || c.url.Host == "" {
		return nil, fmt.Errorf("%q is no URL such as https://127.0.0.1:10250", options.URL)
	}
	return c, nil
}

// Policies asks the kubelet.
func (c *Configz) Policies(ctx context.Context) (berth.Config, error) {
	config, err := c.ask(ctx)
	c.failing = err != nil
	if err != nil {
		return berth.Config{}, fmt.Errorf("%w: %w", ErrNoConfigz, err)
	}
	return config, nil
}

func (c *Configz) ask(ctx context.Context) (berth.Config, error) {
	if err := c.readNode(ctx); c.node == nil && c.url == nil {
		return berth.Config{}, fmt.Errorf("read its port from the Node: %w", err)
	}
	client, err := c.newClient()
	if err != nil {
		return berth.Config{}, err
	}
	var failures []string
	for _, base := range c.candidates() {
		body, err := get(ctx, client, base.JoinPath("configz").String())
		if err == nil {
			return kubeletconfig.Parse(body)
		}
		failures = append(failures, err.Error())
	}
	return berth.Config{}, errors.New(strings.Join(failures, "; "))
}

// readNode keeps the Node that it has for as long as the kubelet answers.
func (c *Configz) readNode(ctx context.Context) error {
	if c.node != nil && (!c.failing || time.Since(c.nodeReadAt) < nodeInterval) {
		return nil
	}
	node, err := c.api.Node(ctx, c.options.Node, metav1.GetOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	if node.Status.DaemonEndpoints.KubeletEndpoint.Port == 0 {
		return errors.New("the kubelet has not reported one")
	}
	c.node = node
	c.nodeReadAt = time.Now()
	return nil
}

// candidates returns where the kubelet may listen. The Node has its port, but not which address it has bound.
func (c *Configz) candidates() (urls []*url.URL) {
	if c.url != nil {
		return []*url.URL{c.url}
	}
	port := strconv.Itoa(int(c.node.Status.DaemonEndpoints.KubeletEndpoint.Port))
	for _, host := range append(c.internalAddresses(), "127.0.0.1") {
		urls = append(urls, &url.URL{Scheme: "https", Host: net.JoinHostPort(host, port)})
	}
	return urls
}

func (c *Configz) internalAddresses() (addresses []string) {
	if c.node == nil {
		return nil
	}
	for _, address := range c.node.Status.Addresses {
		if address.Type == v1.NodeInternalIP {
			addresses = append(addresses, address.Address)
		}
	}
	return addresses
}

// names returns those for which a CA may have signed this node's certificate. Every node has a loopback address,
// so that proves nothing.
func (c *Configz) names() []string {
	names := append(c.internalAddresses(), c.options.Node)
	if c.url != nil && c.url.Hostname() != "localhost" && !net.ParseIP(c.url.Hostname()).IsLoopback() {
		names = append(names, c.url.Hostname())
	}
	return names
}

// newClient reads the certificates afresh, since they can be replaced. The client uses no proxy.
func (c *Configz) newClient() (*http.Client, error) {
	tlsConfig, err := verifyingConfig(c.options.APIServer, c.options.Certificate, c.names())
	if err != nil {
		return nil, err
	}
	transport, err := rest.HTTPWrappersForConfig(c.options.APIServer, &http.Transport{
		DialContext:         (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:     tlsConfig,
		TLSHandshakeTimeout: connectTimeout,
		DisableKeepAlives:   true,
	})
	// The credentials would go with a redirected request.
	refuseRedirect := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &http.Client{Transport: transport, CheckRedirect: refuseRedirect}, err
}

func get(ctx context.Context, client *http.Client, url string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	reply, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, document.MaxSize+1))
	if err == nil && reply.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s: %s: %.200q", url, reply.Status, body)
	}
	return body, err
}
