package redisstream

import (
	"crypto/sha1"
	"embed"
	"encoding/hex"
	"strings"
)

//go:embed lua/*.lua
var luaFiles embed.FS

// script is several Lua files joined into one, since a script in Redis cannot load another.
type script struct{ source, sha string }

// With this flag a script runs on a server at its memory limit, where workers must still be able to drain.
const allowOOM = " flags=allow-oom"

var commitParts = []string{"send", "refs", "send_more", "base", "plan", "packs", "tenants", "ready", "journal", "settle", "settle_parts", "unique", "append", "commit"}

var (
	admitScript       = newScript("", commitParts...)
	commitScript      = newScript(allowOOM, commitParts...)
	ackScript         = newScript(allowOOM, "send", "refs", "base", "plan", "packs", "journal", "settle_parts", "commit")
	takeScript        = queueScript("group", "packs", "tenants", "ready", "page", "take_limits", "take_order", "take_turns", "take")
	scanScript        = queueScript("group", "packs", "tenants", "ready", "page", "scan")
	declareScript     = queueScript("group", "attendance", "declare")
	heartbeatScript   = queueScript("group", "members", "attendance", "heartbeat")
	leaveScript       = queueScript("members", "leave")
	heldScript        = queueScript("group", "packs", "page", "held")
	statsScript       = queueScript("group", "packs", "stats")
	tenantStatsScript = queueScript("tenant_stats")
	browseScript      = queueScript("group", "packs", "page", "browse")
	findScript        = queueScript("group", "packs", "page", "find")
	dropScript        = queueScript("drop")
	oldWorkersScript  = queueScript("attendance", "old_workers")
	trimScript        = queueScript("journal", "trim")
	recordScript      = newScript(allowOOM, "record")
	raiseFormatScript = newScript(allowOOM, "raise_format")
	registerScript    = newScript(allowOOM, "register")
)

func queueScript(parts ...string) *script {
	return newScript(allowOOM, append([]string{"refs", "base"}, parts...)...)
}

func newScript(flags string, parts ...string) *script {
	var source strings.Builder
	source.WriteString("#!lua" + flags + "\n")
	for _, part := range append([]string{"arguments"}, parts...) {
		text, err := luaFiles.ReadFile("lua/" + part + ".lua")
		if err != nil {
			panic(err) // the files are embedded, so any test finds this
		}
		source.Write(text)
	}
	sum := sha1.Sum([]byte(source.String()))
	return &script{source.String(), hex.EncodeToString(sum[:])}
}
