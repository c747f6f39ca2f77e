package redisstream

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestURLsNameTheirServersWithoutThePassword(t *testing.T) {
	for url, address := range map[string]string{
		"redis://127.0.0.1":                                     "127.0.0.1:6379",
		"redis+unix:///run/redis.sock":                          "/run/redis.sock",
		"unix://me:s3cret@/run/my%20redis.sock?db=2":            "/run/my redis.sock/2",
		"redis://127.0.0.1/0":                                   "127.0.0.1:6379",
		"redis+cluster://127.0.0.1/0":                           "127.0.0.1:6379",
		"redis://":                                              "localhost:6379",
		" REDIS://me:s3cret@127.0.0.1:7000/2 ":                  "127.0.0.1:7000/2",
		"rediss://:s3%2Fcret@[::1]:7000":                        "[::1]:7000",
		"redis+cluster://me:s3@cret@127.0.0.1:1,[::1]:2":        "127.0.0.1:1,[::1]:2",
		"redis+sentinel://:s3cret@127.0.0.1,127.0.0.2:5/main/3": "127.0.0.1:26379,127.0.0.2:5/main/3",
	} {
		target, err := parseURL(url)
		require.NoError(t, err, url)
		client, _, err := target.connect()
		require.NoError(t, err, url)
		assert.Equal(t, address, addressOf(target.servers(), client))
		require.NoError(t, client.Close())
	}
}

func TestAURLsParametersReachTheClient(t *testing.T) {
	target, err := parseURL("redis://me:a%20b@127.0.0.1:1/4?pool_size=7&replicas=2&persistence=unchecked&packs=off")
	require.NoError(t, err)
	client, _, err := target.connect()
	require.NoError(t, err)
	defer client.Close()
	o := client.(*redis.Client).Options()
	assert.Equal(t, []any{"me", "a b", 4, 7, 2, true, true}, []any{o.Username, o.Password, o.DB, o.PoolSize, target.replicas, target.persistenceUnchecked, target.noPacks})
}

func TestABadURLNamesItsFaultAndNeverItsPassword(t *testing.T) {
	for url, want := range map[string]string{
		"http://:s3cret@127.0.0.1":                            "must begin with",
		"redis+ring://:s3cret@127.0.0.1":                      "must begin with",
		"redis://:s3cret/x@127.0.0.1":                         "percent-encode",
		"redis://me:12?s3cret@127.0.0.1":                      "percent-encode",
		"redis://:s3cret%zz@127.0.0.1":                        "percent-encode",
		"redis://:s3cret@${HOST}:6379":                        "host name",
		"redis+cluster://:s3cret@my host:1":                   "host name",
		"redis+sentinel://my host/m?sentinel_password=s3cret": "host name",
		"redis+unix://:s3cret@run/redis.sock":                 "absolute path",
		"unix://me:s3cret":                                    "absolute path",
		"unix:///":                                            "absolute path",
		"unix://:s3cret/x@/redis.sock":                        "percent-encode",
		"rediss+unix://:s3cret@/redis.sock":                   "must begin with",
		"redis://:s3cret@127.0.0.1:1?packs=no":                "only be off",
		"redis://:s3cret@127.0.0.1:1?persistence=off":         "unchecked",
		"redis://me:s3cret":                                   "HOST:PORT",
		"redis://:s3cret@127.0.0.1:99999":                     "65535",
		"redis://:s3cret@127.0.0.1:1,127.0.0.1:2":             "redis+cluster",
		"redis://:s3cret@127.0.0.1:1/x":                       "database number",
		"redis://:s3cret@127.0.0.1:1?replicas=-1":             "replicas",
		"redis://:s3cret@127.0.0.1:1?colour=red":              "colour",
		"redis://:s3cret@127.0.0.1:1?ca_file=x":               "rediss",
		"rediss://:s3cret@127.0.0.1:1?ca_file=/no":            "ca_file",
		"redis+cluster://:s3cret@127.0.0.1:1/3":               "no database",
		"redis+sentinel://:s3cret@127.0.0.1:1":                "master's name",
	} {
		_, err := Open(t.Context(), url)
		require.ErrorContains(t, err, want, url)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func FuzzParseURL(f *testing.F) {
	f.Add("me", "127.0.0.1:1,[::1]/main/2?replicas=1")
	f.Fuzz(func(t *testing.T, user, rest string) {
		const password = "s3cret-0f-the-fuzzer"
		if strings.Contains(user+rest, password) {
			return
		}
		target, err := parseURL("redis+sentinel://" + user + ":" + password + "@" + rest)
		if err != nil {
			assert.NotContains(t, err.Error(), password)
		} else {
			assert.NotContains(t, target.servers(), password)
			if client, _, err := target.connect(); err != nil {
				assert.NotContains(t, err.Error(), password)
			} else {
				assert.NoError(t, client.Close())
			}
		}
	})
}
