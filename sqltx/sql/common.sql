{{/* What all dialects share. A dialect's own file may define any of these anew. Times are Unix milliseconds. */}}

{{define "insert new"}}INSERT{{end}}
{{define "unless present"}} ON CONFLICT DO NOTHING{{end}}
{{define "delete by key"}}DELETE FROM {{.Outbox}}{{end}}

{{/* The box's one row. */}}

{{define "add version" -}}
{{template "insert new"}} INTO {{.Box}} (one, version) VALUES (1, {{.Version}}){{template "unless present"}}
{{- end}}

{{define "read version"}}SELECT version FROM {{.Box}}{{end}}
{{define "read identity"}}SELECT id, namespace FROM {{.Box}}{{end}}
{{define "set identity"}}UPDATE {{.Box}} SET id = {{.Arg}}, namespace = {{.Arg}} WHERE id = ''{{end}}

{{define "take turn"}}
UPDATE {{.Box}} SET holder = {{.Arg}}, held_until = {{template "now"}} + {{.Arg}} WHERE holder = {{.Arg}} OR held_until < {{template "now"}}
{{end}}
{{define "end turn"}}UPDATE {{.Box}} SET holder = '', held_until = 0 WHERE holder = {{.Arg}}{{end}}

{{/* The outbox. */}}

{{define "send"}}
INSERT INTO {{.Outbox}} (sent_at, lane, id, destination, message) VALUES ({{template "now"}}, {{.Args 4}})
{{end}}

{{/* It has no cursor, so a transaction that commits late is seen like any other. Large messages are left out. */}}
{{define "read"}}
SELECT seq, sent_at, id, destination, length(message), CASE WHEN length(message) <= {{.Inline}} THEN message END,
    coalesce((SELECT id FROM {{.Box}}), '')
FROM {{.Outbox}}
{{- /* With no statistics, PostgreSQL takes a bare IS NULL to be rare, and sorts the whole table for each read. */}}
WHERE CASE WHEN problem IS NULL THEN 1 ELSE 0 END > 0
{{- if .Held}}
  AND destination NOT IN ({{.Args .Held}})
  AND (lane = 0 OR lane NOT IN (
      SELECT DISTINCT lane FROM {{.Outbox}} WHERE lane <> 0 AND problem IS NULL AND destination IN ({{.Args .Held}})
  ))
{{- end}}
ORDER BY seq LIMIT {{.Limit}}
{{end}}

{{define "read large"}}SELECT message FROM {{.Outbox}} WHERE seq = {{.Arg}} AND sent_at = {{.Arg}}{{end}}

{{/* A table that was made anew uses its numbers again, but not at the same times. */}}
{{define "delete"}}{{template "delete by key" .}} WHERE seq IN ({{.List .Seqs}}) AND sent_at IN ({{.List .Times}}){{end}}

{{define "set aside"}}UPDATE {{.Outbox}} SET problem = {{.Arg}} WHERE seq = {{.Arg}} AND sent_at = {{.Arg}}{{end}}

{{define "backlog"}}
SELECT count(*) - count(problem), count(problem), coalesce({{template "now"}} - min(CASE WHEN problem IS NULL THEN sent_at END), 0)
FROM {{.Outbox}}
{{end}}

{{/* The notes of handled messages. */}}

{{/* It waits for a transaction that has added the same note, and adds nothing if that one commits. */}}
{{define "note"}}
{{template "insert new"}} INTO {{.Handled}} (queue, id, expires_at) VALUES ({{.Args 2}}, {{template "now"}} + {{.Arg}}){{template "unless present"}}
{{end}}

{{define "save sends"}}UPDATE {{.Handled}} SET sends = {{.Arg}} WHERE queue = {{.Arg}} AND id = {{.Arg}} AND sends IS NULL{{end}}
{{define "read sends"}}SELECT sends FROM {{.Handled}} WHERE queue = {{.Arg}} AND id = {{.Arg}}{{end}}

{{define "any note"}}SELECT id FROM {{.Handled}} WHERE queue = {{.Arg}} LIMIT 1{{end}}
{{define "notes that end soon"}}
SELECT id FROM {{.Handled}} WHERE expires_at < {{template "now"}} + {{.Arg}} AND queue = {{.Arg}} AND id IN ({{.Args .IDs}})
{{end}}
{{define "renew note"}}UPDATE {{.Handled}} SET expires_at = {{template "now"}} + {{.Arg}} WHERE queue = {{.Arg}} AND id = {{.Arg}}{{end}}

{{/* Statements that need one right each, and touch no row. */}}

{{define "try SELECT"}}SELECT {{.Columns}} FROM {{.Table}} WHERE 1 = 0{{end}}
{{define "try INSERT"}}INSERT INTO {{.Table}} ({{.Columns}}) SELECT {{.Columns}} FROM {{.Table}} WHERE 1 = 0{{end}}
{{define "try UPDATE"}}UPDATE {{.Table}} SET id = id WHERE 1 = 0{{end}}
{{define "try DELETE"}}DELETE FROM {{.Table}} WHERE 1 = 0{{end}}
