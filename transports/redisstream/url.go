package redisstream

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/onmessage/onmessage/internal/redischeck"
)

// target is a parsed URL. No error from here quotes a part that could hold a password.
type target struct {
	mode     string // "", "cluster", "sentinel" or "unix"
	secure   bool
	user     *url.Userinfo
	hosts    []string
	path     []string
	query    url.Values
	replicas int

	persistenceUnchecked, noPacks bool
}

var modes = map[string]string{
	"redis": "", "redis+cluster": "cluster", "redis+sentinel": "sentinel", "redis+unix": "unix", "unix": "unix",
	"rediss": "", "rediss+cluster": "cluster", "rediss+sentinel": "sentinel",
}

var errEscape = errors.New("it is malformed; percent-encode any of @ / ? # % in the password")

func parseURL(text string) (*target, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	scheme = strings.ToLower(scheme)
	mode, known := modes[scheme]
	if !known {
		return nil, errors.New("it must begin with redis://, redis+cluster:// or redis+sentinel://, the same with rediss for TLS, or redis+unix://")
	}
	// net/url takes one host, so the list is cut out first.
	end := strings.IndexAny(rest+"/", "/?#")
	login := strings.LastIndexByte(rest[:end], '@') + 1
	parsed, err := url.Parse("redis://" + rest[:login] + "host" + rest[end:])
	if err != nil || strings.ContainsAny(rest[end:], "@#") {
		return nil, errEscape
	}
	t := &target{mode: mode, secure: strings.HasPrefix(scheme, "rediss"), user: parsed.User, path: strings.FieldsFunc(parsed.Path, func(r rune) bool { return r == '/' })}
	if t.query, err = url.ParseQuery(parsed.RawQuery); err != nil {
		return nil, errEscape
	}
	if mode == "unix" {
		if login != end || len(t.path) == 0 {
			return nil, errors.New("it needs the socket's absolute path and no host, as in redis+unix:///run/redis.sock")
		}
		t.hosts, t.path = []string{parsed.Path}, nil
	} else if err := t.parseHosts(rest[login:end]); err != nil {
		return nil, err
	}
	if t.persistenceUnchecked, err = redischeck.TakePersistence(t.query); err != nil {
		return nil, err
	}
	packs := t.take("packs")
	if t.noPacks = packs == "off"; packs != "" && !t.noPacks {
		return nil, errors.New("packs can only be off")
	}
	if text := t.take("replicas"); text != "" {
		if t.replicas, err = strconv.Atoi(text); err != nil || t.replicas < 0 {
			return nil, errors.New("replicas must be a whole number, 0 or more")
		}
	}
	return t, nil
}

func (t *target) parseHosts(list string) error {
	defaultPort := "6379"
	if t.mode == "sentinel" {
		defaultPort = "26379"
	}
	for entry := range strings.SplitSeq(list, ",") {
		host, port, err := net.SplitHostPort(entry)
		if err != nil {
			host, port, err = net.SplitHostPort(entry + ":" + defaultPort)
		}
		if _, portErr := strconv.ParseUint(port, 10, 16); err != nil || portErr != nil {
			return errors.New("each address must be HOST or HOST:PORT, with a port up to 65535")
		}
		// go-redis would refuse it too, but would quote the whole URL.
		if _, err := url.Parse((&url.URL{Scheme: "redis", Host: net.JoinHostPort(host, port)}).String()); err != nil {
			return errors.New("a host name has a character that none can have, such as a space or a brace")
		}
		t.hosts = append(t.hosts, net.JoinHostPort(cmp.Or(host, "localhost"), port))
	}
	if len(t.hosts) > 1 && t.mode == "" {
		return errors.New("several addresses need redis+cluster:// or redis+sentinel://")
	}
	return nil
}

// take removes a parameter that is not go-redis's.
func (t *target) take(name string) string {
	defer t.query.Del(name)
	return t.query.Get(name)
}

// servers is the address, less the database.
func (t *target) servers() string {
	hosts := strings.Join(t.hosts, ",")
	if t.mode == "sentinel" && len(t.path) > 0 {
		return hosts + "/" + t.path[0]
	}
	return hosts
}

// addressOf asks the client for the database, which a URL can give in several ways. Relays tell stores apart by address.
func addressOf(servers string, client redis.UniversalClient) string {
	if c, ok := client.(*redis.Client); ok && c.Options().DB != 0 {
		return servers + "/" + strconv.Itoa(c.Options().DB)
	}
	return servers
}

func (t *target) tlsConfig() (*tls.Config, error) {
	ca, cert, key, skip := t.take("ca_file"), t.take("cert_file"), t.take("key_file"), t.take("skip_verify")
	if !t.secure {
		if ca+cert+key+skip != "" {
			return nil, errors.New("ca_file, cert_file, key_file and skip_verify need TLS: write rediss in place of redis")
		}
		return nil, nil
	}
	config := &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: skip == "true" || skip == "1"}
	if ca != "" {
		pem, err := os.ReadFile(ca)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ca_file %s holds no PEM certificate", ca)
		}
	}
	if cert+key != "" {
		pair, err := tls.LoadX509KeyPair(cert, key)
		if err != nil {
			return nil, fmt.Errorf("cert_file and key_file: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}

// clientDefaults are go-redis parameters that a URL may override.
var clientDefaults = map[string]string{
	"protocol": "2", "dial_timeout": "2s", "dialer_retries": "1", "max_retries": "-1", "context_timeout_enabled": "true",
	"pool_size": "64", "pipeline_pool_size": "32", "read_buffer_size": "131072", "write_buffer_size": "65536",
	"disable_identity": "true",
}

// connect builds the client. It makes no connection yet.
func (t *target) connect() (redis.UniversalClient, *dialer, error) {
	config, err := t.tlsConfig()
	if err != nil {
		return nil, nil, err
	}
	for name, value := range clientDefaults {
		if !t.query.Has(name) {
			t.query.Set(name, value)
		}
	}
	d := &dialer{open: map[*connection]struct{}{}}
	quiet := &maintnotifications.Config{Mode: maintnotifications.ModeDisabled}
	u := url.URL{Scheme: "redis", User: t.user, Host: t.hosts[0]}
	switch t.mode {
	case "cluster":
		if len(t.path) > 0 && t.path[0] != "0" {
			return nil, nil, errors.New("a cluster has no database number or other path")
		}
		u.RawQuery = t.query.Encode()
		o, err := redis.ParseClusterURL(u.String())
		if err != nil {
			return nil, nil, err
		}
		// The dialer does the TLS, but go-redis goes by TLSConfig to pick each node's port.
		o.Addrs, o.Dialer, o.MaintNotificationsConfig, o.TLSConfig = t.hosts, d.connect, quiet, config
		d.takeOver(config, o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.PoolTimeout)
		return redis.NewClusterClient(o), d, nil
	case "sentinel":
		if len(t.path) == 0 {
			return nil, nil, errors.New("it needs the master's name: redis+sentinel://HOST:PORT/MASTER")
		}
		// go-redis takes a URL's login for the sentinels. Here it is for the data, as in the other forms.
		u.User = url.UserPassword(t.take("sentinel_username"), t.take("sentinel_password"))
		u.Path, u.RawQuery = "/"+strings.Join(t.path[1:], "/"), t.query.Encode()
		o, err := redis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, nil, err
		}
		password, _ := t.user.Password()
		o.Username, o.Password = cmp.Or(o.Username, t.user.Username()), cmp.Or(o.Password, password)
		o.MasterName, o.SentinelAddrs, o.Dialer = t.path[0], t.hosts, d.connect
		o.RouteByLatency, o.RouteRandomly, o.ReplicaOnly = false, false, false
		d.takeOver(config, o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.PoolTimeout)
		client := redis.NewFailoverClient(o)
		client.AddHook(masterDialHook{})
		return client, d, nil
	}
	u.Path, u.RawQuery = "/"+strings.Join(t.path, "/"), t.query.Encode()
	if t.mode == "unix" {
		u.Scheme, u.Host, u.Path = "unix", "", t.hosts[0]
	}
	o, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, nil, err
	}
	o.Dialer, o.MaintNotificationsConfig = d.connect, quiet
	d.takeOver(config, o.DialTimeout, &o.ReadTimeout, &o.WriteTimeout, &o.PoolTimeout)
	return redis.NewClient(o), d, nil
}
