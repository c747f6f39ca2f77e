package console

import (
	"crypto/rand"
	"net/http"
	"slices"

	"github.com/onmessage/onmessage/internal/httpguard"
)

// Auth is a middleware that decides who may use the console. It sees every request.
type Auth func(next http.Handler) http.Handler

// knownCookie marks a browser that has given the password, so that others' guesses do not hold it up. It admits nobody.
const knownCookie = "onmessage-known"

// Password asks for HTTP basic authentication with this password and any user name. New refuses an empty one.
// It checks at most two wrong passwords a second.
func Password(password string) Auth {
	gate, mark := httpguard.NewGate(password), rand.Text()
	isMark := func(c *http.Cookie) bool { return httpguard.SecretOf(mark).Is(c.Value) }
	return func(next http.Handler) http.Handler {
		if password == "" {
			return httpguard.Misconfigured("the password is empty")
		}
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			verdict, known := httpguard.Wrong, slices.ContainsFunc(r.CookiesNamed(knownCookie), isMark)
			if _, given, isGiven := r.BasicAuth(); isGiven {
				verdict = gate.Check(given, known)
			}
			switch verdict {
			case httpguard.Right:
				if !known {
					http.SetCookie(w, &http.Cookie{Name: knownCookie, Value: mark, HttpOnly: true, SameSite: http.SameSiteLaxMode})
				}
				next.ServeHTTP(w, r)
			case httpguard.Crowded:
				http.Error(w, "Too many wrong passwords are being tried. Try again in a while.", http.StatusTooManyRequests)
			case httpguard.Wrong:
				w.Header().Set("WWW-Authenticate", `Basic realm="onmessage console", charset="UTF-8"`)
				http.Error(w, "This console needs its password. Any user name will do.", http.StatusUnauthorized)
			}
		})
	}
}

// LoopbackOnly admits requests that come from this machine and name it as localhost or by a loopback address.
// The name matters, because a foreign site can point its own name at 127.0.0.1. A reverse proxy on this machine
// can make anyone's requests look local, so behind one, use Password.
func LoopbackOnly() Auth {
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !httpguard.IsLocal(r) {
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
