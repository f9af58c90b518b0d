package kubelet

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// verifyingConfig accepts two kinds of server: one with a certificate from the given file, and one whose certificate
// the cluster's CA or a CA in that file has signed for one of the names.
//
// The first kind is a kubelet that has made its own certificate. It never renews that, so its age does not count.
func verifyingConfig(apiServer *rest.Config, file string, names []string) (*tls.Config, error) {
	known, err := readCertificates(file)
	if err != nil {
		return nil, err
	}
	cluster, err := rest.TLSConfigFor(apiServer)
	if err != nil {
		return nil, err
	}
	config := &tls.Config{InsecureSkipVerify: true} // VerifyConnection takes the place of the usual check
	roots := x509.NewCertPool()
	if cluster != nil {
		config.GetClientCertificate = cluster.GetClientCertificate
	}
	if cluster != nil && cluster.RootCAs != nil {
		roots = cluster.RootCAs.Clone()
	}
	for _, certificate := range known {
		roots.AddCert(certificate)
	}
	config.VerifyConnection = func(state tls.ConnectionState) error {
		chain := state.PeerCertificates
		if slices.ContainsFunc(known, chain[0].Equal) || isSignedFor(chain, roots, names) {
			return nil
		}
		return fmt.Errorf("the listener's certificate is not in %s, nor signed by the cluster's CA for this node", file)
	}
	return config, nil
}

func isSignedFor(chain []*x509.Certificate, roots *x509.CertPool, names []string) bool {
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, Intermediates: intermediates})
	hasName := func(name string) bool { return chain[0].VerifyHostname(name) == nil }
	return err == nil && slices.ContainsFunc(names, hasName)
}

// readCertificates returns none for a missing file: a kubelet whose certificate the cluster has signed keeps none.
func readCertificates(file string) ([]*x509.Certificate, error) {
	certificates, err := cert.CertsFromFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return certificates, err
}

// CopyCertificate copies the certificates in a PEM file, and no key. Without that file, it removes the copy.
func CopyCertificate(from, to string) error {
	certificates, err := readCertificates(from)
	if err != nil {
		return err
	}
	if len(certificates) == 0 {
		if err := os.Remove(to); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	text, err := cert.EncodeCertificates(certificates...)
	if err != nil {
		return err
	}
	return cert.WriteCert(to, text)
}
