package endpoint

import (
	"encoding/base64"
	"errors"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"unicode"
)

// shortestQuerySecret keeps a value such as v=2 from being blanked out of every error.
const shortestQuerySecret = 8

// address is where to post, with its secrets kept apart from what may be shown.
type address struct {
	// url has no user, and shown no query either.
	url, shown    string
	authorization string
	secrets       []string
}

// parseAddress never repeats text in its error, since that may hold a password.
func parseAddress(text, token string) (a address, _ error) {
	u, err := url.Parse(text)
	switch token = strings.TrimSpace(token); {
	case err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "":
		return a, errors.New("it takes a URL such as http://localhost:8080/work; percent-encode / ? # % and @ in a password")
	case strings.Contains(u.EscapedPath()+u.RawQuery+u.EscapedFragment(), "@"): // the rest of a password, perhaps
		return a, errors.New("it has an @ after its host; write that as %40, and percent-encode / ? # % and @ in a password")
	case strings.Contains(u.RawQuery, " "):
		return a, errors.New("its query has a space; write that as %20")
	case token != "" && u.User != nil:
		return a, errors.New("it has a user, and there is a token too; give only one")
	case strings.ContainsFunc(token, unicode.IsControl):
		return a, errors.New("its token has a control character")
	case token != "":
		a.authorization, a.secrets = "Bearer "+token, []string{token}
	case u.User != nil:
		password, _ := u.User.Password()
		encoded := base64.StdEncoding.EncodeToString([]byte(u.User.Username() + ":" + password))
		if password == "" { // the name is a key
			password = u.User.Username()
		}
		a.authorization, a.secrets = "Basic "+encoded, []string{encoded, password}
	}
	if len(u.RawQuery) >= shortestQuerySecret {
		a.secrets = append(a.secrets, u.RawQuery)
	}
	for _, values := range u.Query() {
		for _, value := range values {
			if len(value) >= shortestQuerySecret {
				a.secrets = append(a.secrets, value)
			}
		}
	}
	u.User, u.Fragment = nil, ""
	a.url, u.RawQuery = u.String(), ""
	a.shown = u.String()
	return a, nil
}

// hideSecrets is for what an endpoint said, which may repeat its request.
func (a *address) hideSecrets(text string) string {
	for _, secret := range a.secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "xxxxx")
		}
	}
	return text
}

// proxyFor follows the environment, but never for this machine. net/http knows only some of its spellings.
func proxyFor(r *http.Request) (*url.URL, error) {
	if isThisMachine(r.URL.Hostname()) {
		return nil, nil
	}
	return http.ProxyFromEnvironment(r)
}

func isThisMachine(host string) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || strings.HasSuffix(host, ".localhost") || ip.IsLoopback() || ip.IsUnspecified()
}
