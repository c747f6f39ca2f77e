openapi: 3.0.3
info:
  title: onmessage
  version: "1"
  description: |
    Sends messages, and follows or cancels them.

    A header's value is text as it stands, or a JSON string if it is in double quotes. A header that begins with
    Message- and is not listed here is refused, and so is an unknown query parameter.
servers:
  - url: /
security:
  - token: []
  - {}
paths:
  /v1/queues/{name}:
    parameters:
      - $ref: "#/components/parameters/name"
      - $ref: "#/components/parameters/Idempotency-Key"
      - $ref: "#/components/parameters/Message-Type"
      - $ref: "#/components/parameters/Message-Correlation-Id"
      - $ref: "#/components/parameters/Message-Key"
      - $ref: "#/components/parameters/Message-Unique-Key"
      - $ref: "#/components/parameters/Message-Replace-Key"
      - $ref: "#/components/parameters/Message-Tenant"
      - $ref: "#/components/parameters/Message-Priority"
      - $ref: "#/components/parameters/Message-Delay"
      - $ref: "#/components/parameters/Message-Deliver-At"
      - $ref: "#/components/parameters/Message-Ttl"
      - $ref: "#/components/parameters/Message-Expires-At"
      - $ref: "#/components/parameters/Message-Non-Persistent"
      - $ref: "#/components/parameters/Message-Content-Type"
      - $ref: "#/components/parameters/Message-Reply-To"
      - $ref: "#/components/parameters/Message-Properties"
      - $ref: "#/components/parameters/traceparent"
    post:
      operationId: sendToQueue
      summary: Send one message or CloudEvent to a queue
      requestBody: {$ref: "#/components/requestBodies/Message"}
      responses:
        "201": {$ref: "#/components/responses/Sent"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/Full"}
        "503": {$ref: "#/components/responses/Away"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/topics/{name}:
    parameters:
      - $ref: "#/components/parameters/name"
      - $ref: "#/components/parameters/Idempotency-Key"
      - $ref: "#/components/parameters/Message-Type"
      - $ref: "#/components/parameters/Message-Correlation-Id"
      - $ref: "#/components/parameters/Message-Key"
      - $ref: "#/components/parameters/Message-Unique-Key"
      - $ref: "#/components/parameters/Message-Replace-Key"
      - $ref: "#/components/parameters/Message-Tenant"
      - $ref: "#/components/parameters/Message-Priority"
      - $ref: "#/components/parameters/Message-Delay"
      - $ref: "#/components/parameters/Message-Deliver-At"
      - $ref: "#/components/parameters/Message-Ttl"
      - $ref: "#/components/parameters/Message-Expires-At"
      - $ref: "#/components/parameters/Message-Non-Persistent"
      - $ref: "#/components/parameters/Message-Content-Type"
      - $ref: "#/components/parameters/Message-Reply-To"
      - $ref: "#/components/parameters/Message-Properties"
      - $ref: "#/components/parameters/traceparent"
    post:
      operationId: sendToTopic
      summary: Send one message or CloudEvent to a topic
      requestBody: {$ref: "#/components/requestBodies/Message"}
      responses:
        "201": {$ref: "#/components/responses/Sent"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/Full"}
        "503": {$ref: "#/components/responses/Away"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/batches/queues/{name}:
    parameters:
      - $ref: "#/components/parameters/name"
      - $ref: "#/components/parameters/Idempotency-Key"
      - $ref: "#/components/parameters/Message-Type"
      - $ref: "#/components/parameters/Message-Correlation-Id"
      - $ref: "#/components/parameters/Message-Key"
      - $ref: "#/components/parameters/Message-Unique-Key"
      - $ref: "#/components/parameters/Message-Replace-Key"
      - $ref: "#/components/parameters/Message-Tenant"
      - $ref: "#/components/parameters/Message-Priority"
      - $ref: "#/components/parameters/Message-Delay"
      - $ref: "#/components/parameters/Message-Deliver-At"
      - $ref: "#/components/parameters/Message-Ttl"
      - $ref: "#/components/parameters/Message-Expires-At"
      - $ref: "#/components/parameters/Message-Non-Persistent"
      - $ref: "#/components/parameters/Message-Content-Type"
      - $ref: "#/components/parameters/Message-Reply-To"
      - $ref: "#/components/parameters/Message-Properties"
      - $ref: "#/components/parameters/traceparent"
    post:
      operationId: sendBatchToQueue
      summary: Send a batch to a queue, in order, all or none
      requestBody: {$ref: "#/components/requestBodies/Batch"}
      responses:
        "201": {$ref: "#/components/responses/SentBatch"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/Full"}
        "503": {$ref: "#/components/responses/Away"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/batches/topics/{name}:
    parameters:
      - $ref: "#/components/parameters/name"
      - $ref: "#/components/parameters/Idempotency-Key"
      - $ref: "#/components/parameters/Message-Type"
      - $ref: "#/components/parameters/Message-Correlation-Id"
      - $ref: "#/components/parameters/Message-Key"
      - $ref: "#/components/parameters/Message-Unique-Key"
      - $ref: "#/components/parameters/Message-Replace-Key"
      - $ref: "#/components/parameters/Message-Tenant"
      - $ref: "#/components/parameters/Message-Priority"
      - $ref: "#/components/parameters/Message-Delay"
      - $ref: "#/components/parameters/Message-Deliver-At"
      - $ref: "#/components/parameters/Message-Ttl"
      - $ref: "#/components/parameters/Message-Expires-At"
      - $ref: "#/components/parameters/Message-Non-Persistent"
      - $ref: "#/components/parameters/Message-Content-Type"
      - $ref: "#/components/parameters/Message-Reply-To"
      - $ref: "#/components/parameters/Message-Properties"
      - $ref: "#/components/parameters/traceparent"
    post:
      operationId: sendBatchToTopic
      summary: Send a batch to a topic, in order, all or none
      requestBody: {$ref: "#/components/requestBodies/Batch"}
      responses:
        "201": {$ref: "#/components/responses/SentBatch"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/Full"}
        "503": {$ref: "#/components/responses/Away"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/requests/queues/{name}:
    parameters:
      - $ref: "#/components/parameters/name"
      - $ref: "#/components/parameters/Idempotency-Key"
      - $ref: "#/components/parameters/Message-Type"
      - $ref: "#/components/parameters/Message-Correlation-Id"
      - $ref: "#/components/parameters/Message-Key"
      - $ref: "#/components/parameters/Message-Unique-Key"
      - $ref: "#/components/parameters/Message-Replace-Key"
      - $ref: "#/components/parameters/Message-Tenant"
      - $ref: "#/components/parameters/Message-Priority"
      - $ref: "#/components/parameters/Message-Delay"
      - $ref: "#/components/parameters/Message-Deliver-At"
      - $ref: "#/components/parameters/Message-Ttl"
      - $ref: "#/components/parameters/Message-Expires-At"
      - $ref: "#/components/parameters/Message-Non-Persistent"
      - $ref: "#/components/parameters/Message-Content-Type"
      - $ref: "#/components/parameters/Message-Properties"
      - $ref: "#/components/parameters/traceparent"
      - $ref: "#/components/parameters/timeout"
    post:
      operationId: requestOfQueue
      summary: Send a message to a queue, and wait for the first reply
      requestBody: {$ref: "#/components/requestBodies/Message"}
      responses:
        "200": {$ref: "#/components/responses/Reply"}
        "502": {$ref: "#/components/responses/DeadLetter"}
        "504": {$ref: "#/components/responses/NoReply"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/Full"}
        "503": {$ref: "#/components/responses/Away"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/requests/topics/{name}:
    parameters:
      - $ref: "#/components/parameters/name"
      - $ref: "#/components/parameters/Idempotency-Key"
      - $ref: "#/components/parameters/Message-Type"
      - $ref: "#/components/parameters/Message-Correlation-Id"
      - $ref: "#/components/parameters/Message-Key"
      - $ref: "#/components/parameters/Message-Unique-Key"
      - $ref: "#/components/parameters/Message-Replace-Key"
      - $ref: "#/components/parameters/Message-Tenant"
      - $ref: "#/components/parameters/Message-Priority"
      - $ref: "#/components/parameters/Message-Delay"
      - $ref: "#/components/parameters/Message-Deliver-At"
      - $ref: "#/components/parameters/Message-Ttl"
      - $ref: "#/components/parameters/Message-Expires-At"
      - $ref: "#/components/parameters/Message-Non-Persistent"
      - $ref: "#/components/parameters/Message-Content-Type"
      - $ref: "#/components/parameters/Message-Properties"
      - $ref: "#/components/parameters/traceparent"
      - $ref: "#/components/parameters/timeout"
    post:
      operationId: requestOfTopic
      summary: Send a message to a topic, and wait for the first reply
      requestBody: {$ref: "#/components/requestBodies/Message"}
      responses:
        "200": {$ref: "#/components/responses/Reply"}
        "502": {$ref: "#/components/responses/DeadLetter"}
        "504": {$ref: "#/components/responses/NoReply"}
        "404": {$ref: "#/components/responses/Unheard"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {$ref: "#/components/responses/Full"}
        "503": {$ref: "#/components/responses/Away"}
        default: {$ref: "#/components/responses/Problem"}
  /v1/messages/{id}:
    parameters:
      - {name: id, in: path, required: true, description: A message's or a group's., schema: {$ref: "#/components/schemas/Id"}}
    get:
      operationId: getStatus
      summary: Say how a message or a group is doing
      parameters:
        - name: wait
          in: query
          description: Waits up to this long, 1h at most, until it is neither waiting nor running.
          schema: {$ref: "#/components/schemas/Duration"}
      responses:
        "200":
          description: Its status. After a wait that ran out, the state is still waiting or running.
          content: {application/json: {schema: {$ref: "#/components/schemas/Status"}}}
        "404": {$ref: "#/components/responses/Unknown"}
        "503": {$ref: "#/components/responses/Away"}
        default: {$ref: "#/components/responses/Problem"}
    delete:
      operationId: cancel
      summary: Remove a message wherever it waits or is delayed
      parameters:
        - {name: running, in: query, description: "Also aborts what is running, and whole groups.", schema: {type: boolean}}
      responses:
        "200":
          description: It was removed.
          content: {application/json: {schema: {$ref: "#/components/schemas/Cancellation"}}}
        "404": {$ref: "#/components/responses/Unknown"}
        "409":
          description: It runs, is a dead letter or is a group. Copies that waited in other subscriptions are removed all the same.
          content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
        "503": {$ref: "#/components/responses/Away"}
        default: {$ref: "#/components/responses/Problem"}
  /metrics:
    get:
      operationId: metrics
      summary: Give the depth, age and trouble of every queue, for Prometheus
      responses:
        "200":
          description: A reading of the last few seconds. While the store is away it has only onmessage_store_up, which is 0.
          content: {text/plain: {}}
        default: {$ref: "#/components/responses/Problem"}
  /openapi.yaml:
    get:
      operationId: describe
      summary: Give this file
      responses:
        "200":
          description: This file.
          content: {application/yaml: {}}
        default: {$ref: "#/components/responses/Problem"}
  /healthz:
    get:
      operationId: probeLiveness
      summary: Say that the process works
      security: []
      responses:
        "200": {$ref: "#/components/responses/Probe"}
  /readyz:
    get:
      operationId: probeReadiness
      summary: Say whether the store answers
      security: []
      responses:
        "200": {$ref: "#/components/responses/Probe"}
        "503": {$ref: "#/components/responses/Probe"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "The value of ONMESSAGE_API_TOKEN. With none set, only loopback is served."}
  parameters:
    name:
      {name: name, in: path, required: true, description: "Up to 200 bytes of letters, digits and . _ - : /", schema: {type: string}}
    timeout:
      name: timeout
      in: query
      description: How long to wait for the reply; 30s by default, and 1h at most. The message expires then.
      schema: {$ref: "#/components/schemas/Duration"}
    Idempotency-Key:
      {name: Idempotency-Key, in: header, description: "A second send with this key stores nothing, and gives the first id.", schema: {type: string}}
    Message-Type:
      {name: Message-Type, in: header, description: "What kind of message it is.", schema: {type: string}}
    Message-Correlation-Id:
      {name: Message-Correlation-Id, in: header, description: "Ties it to other messages.", schema: {type: string}}
    Message-Key:
      {name: Message-Key, in: header, description: "Messages with one key are handled one at a time, in order.", schema: {type: string}}
    Message-Unique-Key:
      {name: Message-Unique-Key, in: header, description: "Stores nothing while a message with this key is unfinished.", schema: {type: string}}
    Message-Replace-Key:
      {name: Message-Replace-Key, in: header, description: "Takes the place of the message with this key that has not started.", schema: {type: string}}
    Message-Tenant:
      {name: Message-Tenant, in: header, description: "Whose work it is. Tenants take turns.", schema: {type: string}}
    Message-Priority:
      {name: Message-Priority, in: header, description: "Higher goes first.", schema: {type: integer, minimum: -4, maximum: 5}}
    Message-Delay:
      {name: Message-Delay, in: header, description: "Delivers it after this time.", schema: {$ref: "#/components/schemas/Duration"}}
    Message-Deliver-At:
      {name: Message-Deliver-At, in: header, description: "Delivers it at this time.", schema: {$ref: "#/components/schemas/Time"}}
    Message-Ttl:
      {name: Message-Ttl, in: header, description: "Lets it expire this long after the send.", schema: {$ref: "#/components/schemas/Duration"}}
    Message-Expires-At:
      {name: Message-Expires-At, in: header, description: "Lets it expire at this time.", schema: {$ref: "#/components/schemas/Time"}}
    Message-Non-Persistent:
      {name: Message-Non-Persistent, in: header, description: "Does not wait for the disk or for replicas.", schema: {type: boolean}}
    Message-Content-Type:
      {name: Message-Content-Type, in: header, description: "Takes the place of Content-Type.", schema: {type: string}}
    Message-Reply-To:
      {name: Message-Reply-To, in: header, description: "Where a reply goes, as queue:NAME or topic:NAME.", schema: {type: string}}
    Message-Properties:
      {name: Message-Properties, in: header, description: "A JSON object of strings, numbers and booleans.", schema: {type: string}}
    traceparent:
      {name: traceparent, in: header, description: "W3C trace context. tracestate and baggage are carried too.", schema: {type: string}}
  requestBodies:
    Message:
      description: |
        The message's body, up to 16 MiB, with its content type. With a JSON type it must be JSON.
        With Ce- headers it is a CloudEvent in binary mode.
      content:
        "*/*": {}
        application/cloudevents+json: {schema: {$ref: "#/components/schemas/CloudEvent"}}
    Batch:
      description: |
        Up to 64 MiB. The request's headers are the defaults of each message. One that has no key of its own gets
        the Idempotency-Key, a slash and its index.
      required: true
      content:
        application/json: {schema: {type: array, maxItems: 10000, items: {$ref: "#/components/schemas/Message"}}}
        application/cloudevents-batch+json: {schema: {type: array, maxItems: 10000, items: {$ref: "#/components/schemas/CloudEvent"}}}
  responses:
    Sent:
      description: The store has it.
      content: {application/json: {schema: {$ref: "#/components/schemas/Sent"}}}
    SentBatch:
      description: The store has them all.
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [messages]
            properties:
              messages: {type: array, items: {$ref: "#/components/schemas/Sent"}}
    Reply:
      description: The reply's body, with its content type and its Message- headers.
      headers:
        Message-Id: {required: true, schema: {$ref: "#/components/schemas/Id"}}
        Message-Correlation-Id: {required: true, description: "The request's own, or else its id.", schema: {type: string}}
      content: {"*/*": {}}
    Probe:
      description: ok, or why not.
      content: {text/plain: {schema: {type: string}}}
    TooLarge:
      description: The message or batch is past a limit, or larger than its queue's depth limit. A repeat will not help.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Full:
      description: The queue or the store is full, or too many wrong tokens are being tried.
      headers:
        Retry-After: {required: true, description: In seconds., schema: {type: integer}}
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Away:
      description: The store did not answer, or the server is stopping.
      headers:
        Retry-After: {required: true, description: In seconds., schema: {type: integer}}
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    DeadLetter:
      description: The request became a dead letter. The detail has its handler's error.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    NoReply:
      description: No reply came in time. A handler that has started goes on.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Unknown:
      description: It was never sent, or is gone.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Unheard:
      description: No subscription matches it, so it was dropped.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
    Problem:
      description: Any other failure.
      content: {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
  schemas:
    Id: {type: string, pattern: "^[0-9A-Za-z]{26}$"}
    Duration: {type: string, description: "In ms, s, m, h, d or w.", example: 1h30m}
    Time: {type: string, description: RFC 3339. With no zone it is in UTC., example: "2030-01-31T09:00:00Z"}
    Message:
      type: object
      description: The fields mean what the headers of those names do.
      additionalProperties: false
      properties:
        body: {nullable: true, description: A string is the body's text. Null is an empty body. Any other value is the body as JSON with no spacing.}
        body_base64: {type: string, format: byte, description: Takes the place of body. If both are given they must agree.}
        properties:
          type: object
          additionalProperties:
            oneOf:
              - {type: string}
              - {type: number}
              - {type: boolean}
              - type: object
                description: A value that a tool for JSON would change, written as text.
                additionalProperties: false
                minProperties: 1
                maxProperties: 1
                properties: {int: {type: string}, float: {type: string}, base64: {type: string, format: byte}}
        dedup_key: {type: string}
        type: {type: string}
        correlation_id: {type: string}
        key: {type: string}
        unique_key: {type: string}
        replace_key: {type: string}
        tenant: {type: string}
        priority: {type: integer, minimum: -4, maximum: 5}
        delay: {$ref: "#/components/schemas/Duration"}
        deliver_at: {$ref: "#/components/schemas/Time"}
        ttl: {$ref: "#/components/schemas/Duration"}
        expires_at: {$ref: "#/components/schemas/Time"}
        non_persistent: {type: boolean}
        content_type: {type: string}
        reply_to: {type: string}
    CloudEvent:
      type: object
      required: [specversion, id, source, type]
      properties:
        specversion: {type: string, enum: ["1.0"]}
        id: {type: string, minLength: 1}
        source: {type: string, minLength: 1}
        type: {type: string, minLength: 1}
    Sent:
      type: object
      additionalProperties: false
      required: [id, destination, duplicate, unrouted]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        destination: {type: string, example: "queue:orders"}
        duplicate: {type: boolean, description: "Its key was taken, so nothing was stored. The id is the first message's."}
        unrouted: {type: boolean, description: "No subscription matched, so it was dropped."}
    Status:
      type: object
      additionalProperties: false
      required: [id, state, done, total, result, error, group, failed]
      properties:
        id: {$ref: "#/components/schemas/Id"}
        state: {type: string, enum: [waiting, running, done, failed, cancelled, expired]}
        done: {type: integer, description: "A handler's progress, or a group's acknowledged parts."}
        total: {type: integer}
        result: {type: string, nullable: true, description: Exact unless there is a result_base64.}
        result_base64: {type: string, format: byte}
        result_content_type: {type: string}
        error: {type: string, description: That of the last attempt.}
        group: {type: boolean}
        failed: {type: integer, description: "A group's parts that are dead, expired or removed."}
        destination: {type: string}
        subscription: {type: string}
        worker: {type: string}
    Cancellation:
      type: object
      description: The queues and subscriptions that had a copy, by what became of it.
      additionalProperties: false
      required: [action, id, removed, running, dead, aborted, waiting]
      properties:
        action: {type: string, enum: [cancel]}
        id: {$ref: "#/components/schemas/Id"}
        removed: {type: array, items: {type: string}}
        running: {type: array, items: {type: string}}
        dead: {type: array, items: {type: string}}
        aborted: {type: integer, description: The copies or parts that were taken from their workers.}
        waiting: {type: integer, description: Those that had not started.}
    Problem:
      type: object
      additionalProperties: false
      required: [title, status, detail, stored]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        stored: {type: string, enum: ["no", maybe, "yes"], description: Whether this request has stored a message.}
        id: {$ref: "#/components/schemas/Id"}
        ids: {type: array, items: {$ref: "#/components/schemas/Id"}, description: "Those of a batch, if it was stored."}
        state: {type: string, enum: [unknown]}
        cancellation: {$ref: "#/components/schemas/Cancellation"}
