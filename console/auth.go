package console

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// Auth is a middleware that decides who may use the console. It sees every request.
type Auth func(next http.Handler) http.Handler

// Password asks for HTTP basic authentication with this password and any user name. New refuses an empty one.
func Password(password string) Auth {
	// Digests have one length, so the comparison does not reveal the password's.
	want := sha256.Sum256([]byte(password))
	return func(next http.Handler) http.Handler {
		if password == "" {
			return misconfigured("the password is empty")
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, given, _ := r.BasicAuth()
			if got := sha256.Sum256([]byte(given)); subtle.ConstantTimeCompare(got[:], want[:]) != 1 {
				w.Header().Set("WWW-Authenticate", `Basic realm="onmessage console", charset="UTF-8"`)
				http.Error(w, "This console needs its password. Any user name will do.", http.StatusUnauthorized)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

// LoopbackOnly admits requests that come from this machine and name it as localhost or by a loopback address.
// The name matters, because a foreign site can point its own name at 127.0.0.1. A reverse proxy on this machine
// can make anyone's requests look local, so behind one, use Password.
func LoopbackOnly() Auth {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !isLoopback(r.RemoteAddr) || !isLoopback(r.Host) {
				http.Error(w, "This console answers only on this machine, as localhost, 127.0.0.1 or [::1].", http.StatusForbidden)
				return
			}
			next.ServeHTTP(w, r)
		})
	}
}

// Unprotected admits everyone. It is for a server that has authenticated the request already.
func Unprotected() Auth {
	return func(next http.Handler) http.Handler { return next }
}

func isLoopback(hostPort string) bool {
	host := (&url.URL{Host: hostPort}).Hostname()
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}

// misconfigured is the handler of an Auth that cannot work. New reports it, and it admits nobody.
type misconfigured string

func (m misconfigured) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	http.Error(w, "This console is closed: "+string(m)+".", http.StatusInternalServerError)
}
