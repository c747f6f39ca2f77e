package testserver

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// RedisTLS is a Redis server that accepts only TLS, and asks for no client certificate.
type RedisTLS struct {
	*Redis
	// CAFile is the path of the server's self-signed certificate, in PEM.
	CAFile string
	// TLSConfig is a client configuration that trusts the server.
	TLSConfig *tls.Config
}

// StartRedisTLS is [StartRedis] with TLS. The certificate is valid for 127.0.0.1 and localhost.
func StartRedisTLS(tb testing.TB, args ...string) *RedisTLS {
	tb.Helper()
	dir := tb.TempDir()
	certFile, keyFile := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	roots, err := writeSelfSignedCertificate(certFile, keyFile)
	failer{tb}.must(err)

	config := &tls.Config{RootCAs: roots, ServerName: loopback, MinVersion: tls.VersionTLS12}
	r, err := launchRedis(dir, redisSpec{
		args: append([]string{
			"--port", "0",
			"--tls-cert-file", certFile,
			"--tls-key-file", keyFile,
			"--tls-ca-cert-file", certFile,
			"--tls-auth-clients", "no",
		}, args...),
		portFlags: []string{"--tls-port"},
		tlsConfig: config.Clone(),
	})
	failer{tb}.must(err)
	r.tb = tb
	tb.Cleanup(r.Stop)
	return &RedisTLS{Redis: r, CAFile: certFile, TLSConfig: config}
}

// writeSelfSignedCertificate returns a pool that trusts the certificate it wrote.
func writeSelfSignedCertificate(certFile, keyFile string) (*x509.CertPool, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "onmessage test server"},
		NotBefore:             time.Now().Add(-24 * time.Hour),
		NotAfter:              time.Now().Add(24 * time.Hour),
		KeyUsage:              x509.KeyUsageDigitalSignature | x509.KeyUsageCertSign,
		IsCA:                  true,
		BasicConstraintsValid: true,
		DNSNames:              []string{"localhost"},
		IPAddresses:           []net.IP{net.ParseIP(loopback)},
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	certPEM := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER})
	keyPEM := pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})

	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certPEM)
	return roots, errors.Join(os.WriteFile(certFile, certPEM, 0o600), os.WriteFile(keyFile, keyPEM, 0o600))
}
