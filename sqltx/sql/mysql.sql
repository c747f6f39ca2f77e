{{define "schema"}}
CREATE TABLE IF NOT EXISTS {{.Box}} (
    one        integer        PRIMARY KEY CHECK (one = 1),
    version    integer        NOT NULL,
    id         varbinary(26)  NOT NULL DEFAULT '',
    namespace  varbinary(512) NOT NULL DEFAULT '',
    holder     varbinary(26)  NOT NULL DEFAULT '',
    held_until bigint         NOT NULL DEFAULT 0
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {{.Outbox}} (
    seq         bigint         AUTO_INCREMENT PRIMARY KEY,
    sent_at     bigint         NOT NULL,
    lane        bigint         NOT NULL,
    id          varbinary(26)  NOT NULL,
    destination varbinary(512) NOT NULL,
    problem     blob,
    message     longblob       NOT NULL
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS {{.Handled}} (
    queue      varbinary(700) NOT NULL,
    id         varbinary(26)  NOT NULL,
    expires_at bigint         NOT NULL,
    sends      longblob,
    PRIMARY KEY (queue, id),
    KEY expiry (expires_at)
) ENGINE = InnoDB;

{{template "add version" .}};
{{end}}

{{define "now"}}(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000){{end}}

{{define "unsafe setting"}}
SHOW VARIABLES WHERE Variable_name IN ('autocommit', 'tx_isolation', 'transaction_isolation') AND Value IN ('OFF', 'READ-UNCOMMITTED')
{{end}}

{{define "insert new"}}INSERT IGNORE{{end}}
{{define "unless present"}}{{""}}{{end}}

{{/* A scan, which the optimiser likes for a small table, would wait for the rows of open transactions. */}}
{{define "delete by key"}}DELETE {{.Outbox}} FROM {{.Outbox}} FORCE INDEX (PRIMARY){{end}}

{{/* Only a statement that changes a row syncs the log. A millisecond makes no difference to a turn. */}}
{{define "sync"}}UPDATE {{.Box}} SET held_until = held_until ^ 1{{end}}

{{define "prune"}}
DELETE FROM {{.Handled}} WHERE expires_at < {{template "now"}} ORDER BY expires_at LIMIT {{.Limit}}
{{end}}
