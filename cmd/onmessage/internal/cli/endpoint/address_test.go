package endpoint

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestABadURLIsRefusedWithoutItsPassword(t *testing.T) {
	for _, text := range []string{
		"", "localhost:8080", "me:sesame@localhost", "ftp://me:sesame@localhost", "http://me:sesame@", "http://me:sesame%@localhost",
		"http://me:a/sesame@localhost", "http://me:12/sesame@localhost", "http://me:12?sesame@localhost", "http://me:#sesame@localhost",
		"http://me:a@b/sesame@localhost", "http://localhost/?key=sesame x",
	} {
		_, err := New(text, "", "")
		require.Error(t, err, text)
		assert.NotContains(t, err.Error(), "sesame")
	}
	_, err := New("http://me:sesame@localhost", "token", "")
	assert.ErrorContains(t, err, "only one")
	_, err = New("http://localhost", "a\nb", "")
	assert.ErrorContains(t, err, "control character")
}

func TestEverySpellingOfThisMachineGoesPastAProxy(t *testing.T) {
	for _, host := range strings.Fields("localhost LOCALHOST localhost. app.localhost 127.0.0.1 127.8.8.8 ::1 ::ffff:127.0.0.1 0.0.0.0 ::") {
		assert.True(t, isThisMachine(host), host)
	}
	for _, host := range strings.Fields("other.test localhost.other.test notlocalhost 192.0.2.1") {
		assert.False(t, isThisMachine(host), host)
	}
}

func TestRetryAfterIsSecondsOrADateWithinADay(t *testing.T) {
	now := time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC)
	date := func(d time.Duration) string { return now.Add(d).Format(http.TimeFormat) }
	for text, want := range map[string]time.Duration{
		"": 0, "0": 0, "-5": 0, "soon": 0, "90": 90 * time.Second, "999999": 24 * time.Hour, "99999999999999999999999": 24 * time.Hour,
		date(time.Minute): time.Minute, date(-time.Minute): -time.Minute, date(1000 * time.Hour): 24 * time.Hour,
	} {
		assert.Equal(t, want, retryAfter(http.Header{"Retry-After": {text}}, now), text)
	}
	assert.Equal(t, time.Minute, retryAfter(http.Header{"Retry-After": {date(-59 * time.Minute)}, "Date": {date(-time.Hour)}}, now))
}
