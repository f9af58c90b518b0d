package kubelet

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"

	"k8s.io/client-go/rest"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/document"
	"github.com/berth/berth/kubeletconfig"
)

// Configz reads the configuration that a kubelet runs with, its flags and drop-ins included.
type Configz struct {
	url    string
	client *http.Client
}

// NewConfigz has the API server's credentials, which need the right to get nodes/configz. A kubelet's certificate
// is usually signed by itself, so on the loopback it is not verified.
func NewConfigz(base string, credentials *rest.Config) (*Configz, error) {
	parsed, err := url.Parse(base)
	if err != nil || parsed.Scheme != "https" || parsed.Host == "" {
		return nil, fmt.Errorf("%q is no URL such as https://127.0.0.1:10250", base)
	}
	config := rest.CopyConfig(credentials)
	config.ServerName = ""
	config.Proxy = http.ProxyURL(nil)
	if net.ParseIP(parsed.Hostname()).IsLoopback() {
		config.Insecure = true
		config.CAFile = ""
		config.CAData = nil
	}
	client, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	// The credentials would go with a redirected request.
	own := *client
	own.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Configz{url: parsed.JoinPath("configz").String(), client: &own}, nil
}

// Policies asks the kubelet.
func (c *Configz) Policies(ctx context.Context) (berth.Config, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url, nil)
	if err != nil {
		return berth.Config{}, err
	}
	reply, err := c.client.Do(request)
	if err != nil {
		return berth.Config{}, err
	}
	defer reply.Body.Close()
	body, err := io.ReadAll(io.LimitReader(reply.Body, document.MaxSize+1))
	if err != nil {
		return berth.Config{}, err
	}
	if reply.StatusCode != http.StatusOK {
		return berth.Config{}, fmt.Errorf("%s: %s: %.200q; --config can name a file instead", c.url, reply.Status, body)
	}
	return kubeletconfig.Parse(body)
}
