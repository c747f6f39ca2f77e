// Package httpguard keeps the console and the HTTP API closed by default. It decides whom to admit, and how long to
// wait for them. Each of the two words its own refusals.
package httpguard

import (
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// IsLocal reports whether r comes from this machine, and names it as localhost or by a loopback address.
// The name matters, because a foreign site can point its own name at 127.0.0.1.
func IsLocal(r *http.Request) bool { return PeerOf(r).IsLoopback() && isLoopback(r.Host) }

// PeerOf gives the address that r came from, which is not valid on a unix socket.
func PeerOf(r *http.Request) netip.Addr {
	peer, _ := netip.ParseAddr(hostOf(r.RemoteAddr))
	return peer
}

func hostOf(hostPort string) string { return (&url.URL{Host: hostPort}).Hostname() }

func isLoopback(hostPort string) bool {
	host := hostOf(hostPort)
	if strings.EqualFold(host, "localhost") {
		return true
	}
	ip, err := netip.ParseAddr(host)
	return err == nil && ip.IsLoopback()
}

// Protect puts auth before next, and then refuses the changes that a browser asks for on behalf of another site.
// crossSite answers those, and may be nil. It fails if auth gives a Misconfigured.
func Protect(next http.Handler, auth func(http.Handler) http.Handler, crossSite http.Handler) (http.Handler, error) {
	origins := http.NewCrossOriginProtection()
	if crossSite != nil {
		origins.SetDenyHandler(crossSite)
	}
	guarded := auth(origins.Handler(next))
	if refusal, refused := guarded.(Misconfigured); refused {
		return nil, refusal
	}
	return guarded, nil
}

// Misconfigured is the handler of a middleware that cannot work. It admits nobody.
type Misconfigured string

func (m Misconfigured) Error() string { return string(m) }

func (m Misconfigured) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, "This server is closed: "+string(m)+".", http.StatusInternalServerError)
}
