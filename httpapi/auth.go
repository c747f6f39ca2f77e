package httpapi

import (
	"net/http"
	"net/netip"
	"strings"
	"sync"

	"github.com/onmessage/onmessage/internal/httpguard"
)

// Auth is a middleware that decides who may use the API. It sees every request but those for /healthz and /readyz.
type Auth func(next http.Handler) http.Handler

// Token asks for this bearer token, less any white space around it. New refuses an empty one.
// It checks at most two wrong tokens a second, which does not hold up an address that has given the right one.
func Token(token string) Auth {
	token = strings.TrimSpace(token) // a file's last newline cannot be sent in a header
	gate, peers := httpguard.NewGate(token), &knownPeers{known: map[netip.Addr]bool{}}
	return func(next http.Handler) http.Handler {
		if token == "" {
			return httpguard.Misconfigured("the token is empty")
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			peer := httpguard.PeerOf(r)
			verdict, known := httpguard.Wrong, peers.has(peer)
			if scheme, given, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
				verdict = gate.Check(strings.TrimSpace(given), known)
			}
			switch verdict {
			case httpguard.Right:
				if !known {
					peers.add(peer)
				}
				next.ServeHTTP(w, r)
			case httpguard.Crowded:
				refuse(http.StatusTooManyRequests, "too many wrong tokens are being tried").ServeHTTP(w, r)
			case httpguard.Wrong:
				w.Header().Set("WWW-Authenticate", `Bearer realm="onmessage"`)
				refuse(http.StatusUnauthorized, "this API needs its token, in the header Authorization: Bearer TOKEN").ServeHTTP(w, r)
			}
		})
	}
}

// maxKnownPeers bounds the memory that clients with changing addresses take.
const maxKnownPeers = 1 << 16

// knownPeers are the addresses that have given the right token.
type knownPeers struct {
	mu    sync.RWMutex
	known map[netip.Addr]bool
}

func (p *knownPeers) has(peer netip.Addr) bool {
	p.mu.RLock()
	defer p.mu.RUnlock()
	return p.known[peer]
}

func (p *knownPeers) add(peer netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.known) >= maxKnownPeers {
		clear(p.known)
	}
	p.known[peer] = true
}

// LoopbackOnly admits requests that come from this machine and name it as localhost or by a loopback address.
// A reverse proxy on this machine can make anyone's requests look local, so behind one, use Token.
func LoopbackOnly() Auth {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !httpguard.IsLocal(r) {
				refuse(http.StatusForbidden, "with no token, this API answers only on this machine, as localhost, 127.0.0.1 or [::1]").ServeHTTP(w, r)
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
