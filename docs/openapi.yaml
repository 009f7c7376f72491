openapi: 3.1.0
info:
  title: tutti broker
  version: "1"
  license: {name: Apache-2.0, identifier: Apache-2.0}
servers:
  - url: http://127.0.0.1:7400
security:
  - token: []
paths:
  /healthz:
    get:
      summary: Whether the broker leads and can write to its store
      security: []
      responses:
        "200": {description: It is.}
        "503": {description: "It is a standby, or the store has failed."}
  /metrics:
    get:
      summary: Prometheus metrics
      responses:
        "200": {description: The text format., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/hosts:
    get:
      summary: The hosts that a resReq selects, in its order
      parameters: [{$ref: "#/components/parameters/resreq"}]
      responses:
        "200": {$ref: "#/components/responses/Entities"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/devices:
    get:
      summary: The devices that a resReq selects, in its order
      parameters: [{$ref: "#/components/parameters/resreq"}]
      responses:
        "200": {$ref: "#/components/responses/Entities"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/instances:
    get:
      summary: The model servers that a resReq selects, in its order
      parameters: [{$ref: "#/components/parameters/resreq"}]
      responses:
        "200": {$ref: "#/components/responses/Entities"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/clusters:
    get:
      summary: The Kubernetes clusters that a resReq selects, in its order
      parameters: [{$ref: "#/components/parameters/resreq"}]
      responses:
        "200": {$ref: "#/components/responses/Entities"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/pods:
    get:
      summary: The pods that a resReq selects, in its order
      parameters: [{$ref: "#/components/parameters/resreq"}]
      responses:
        "200": {$ref: "#/components/responses/Entities"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/quotas:
    get:
      summary: The quotas and queues of clusters that a resReq selects, in its order
      parameters: [{$ref: "#/components/parameters/resreq"}]
      responses:
        "200": {$ref: "#/components/responses/Entities"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/autoscalers:
    get:
      summary: The HorizontalPodAutoscalers that a resReq selects, in its order
      parameters: [{$ref: "#/components/parameters/resreq"}]
      responses:
        "200": {$ref: "#/components/responses/Entities"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/schema:
    get:
      summary: The declared resources
      responses:
        "200":
          description: The built-in ones, then the site's.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Resource"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/consumers:
    get:
      summary: Where each consumer stands, in each group that has capacity
      parameters:
        - {name: consumer, in: query, schema: {type: string}, description: Only this path and its branch.}
      responses:
        "200":
          description: By group, and each consumer is followed by its branch.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Standing"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/revisions:
    get:
      summary: The configurations that have been in force, without their text
      responses:
        "200":
          description: The oldest first. The last is in force.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Revision"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/plan:
    post:
      summary: Where a request would go and why, or why not
      description: It changes nothing, and the request needs no command.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [request]
              additionalProperties: false
              properties:
                request: {type: object, description: As for a submission.}
      responses:
        "200":
          description: Whether or not it fits.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Plan"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/jobs:
    get:
      summary: Every job, ended ones too
      parameters: [{name: id, in: query, description: Only this array's., schema: {type: string}}]
      responses:
        "200":
          description: In order of id, without their requests.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Job"}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Submit a job, an array, or several requests
      description: >-
        The answer comes once all is on disk. A job that cannot run has the state `refused`, and
        any that came with it are `cancelled`. One submission may make 10,000 jobs.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              oneOf: [{required: [request]}, {required: [requests]}]
              additionalProperties: false
              properties:
                request: {$ref: "#/components/schemas/Request"}
                requests:
                  type: array
                  minItems: 1
                  description: Their `after` may name one another. The `env` of each goes over the common one.
                  items:
                    type: object
                    required: [request]
                    additionalProperties: false
                    properties:
                      request: {$ref: "#/components/schemas/Request"}
                      env: {type: object, additionalProperties: {type: string}}
                env: {type: object, additionalProperties: {type: string}}
                key:
                  type: string
                  maxLength: 128
                  description: A repeat with the same key returns what the first made, and makes no more.
      responses:
        "200":
          description: For `request`, the job or the array. For `requests`, one entry each, in order of id.
          content:
            application/json:
              schema:
                anyOf:
                  - {$ref: "#/components/schemas/Job"}
                  - type: object
                    properties:
                      submitted:
                        type: array
                        description: Only `id`, `name`, `state` and `ended_at`, and the first refusal's `reason`.
                        items: {$ref: "#/components/schemas/Job"}
                      borrowing: {type: boolean}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/jobs/{id}:
    get:
      summary: One job
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/jobs/{id}/wait:
    get:
      summary: The job, once it has ended
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/jobs/{id}/cancel:
    post:
      summary: Stop a job, or take it out of the queue
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/jobs/{id}/wake:
    post:
      summary: Let a job that was swapped out for being idle come back; any other is left as it is
      parameters: [{$ref: "#/components/parameters/id"}]
      responses:
        "200": {$ref: "#/components/responses/Job"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/jobs/{id}/logs:
    get:
      summary: One member's output in one attempt; empty if the job has not started
      parameters:
        - {$ref: "#/components/parameters/id"}
        - {name: rank, in: query, schema: {type: integer, default: 0}}
        - {name: attempt, in: query, schema: {type: integer, minimum: 1}, description: By default the latest.}
        - {name: follow, in: query, schema: {type: boolean, default: false}}
      responses:
        "200": {description: Standard output and error together., content: {text/plain: {}}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services:
    get:
      summary: Every service
      responses:
        "200":
          description: By name.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Service"}}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Deploy a service, or make a new revision of one
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [request]
              additionalProperties: false
              properties:
                request: {$ref: "#/components/schemas/Request"}
                service: {type: object, description: That section of a request file; see services.md.}
                env: {type: object, additionalProperties: {type: string}}
      responses:
        "200": {$ref: "#/components/responses/Service"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}:
    get:
      summary: One service
      parameters: [$ref: "#/components/parameters/service"]
      responses:
        "200": {$ref: "#/components/responses/Service"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/undeploy:
    post:
      summary: Begin to remove a service, and cancel its sessions
      parameters: [$ref: "#/components/parameters/service"]
      responses:
        "200": {$ref: "#/components/responses/Service"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/unblock:
    post:
      summary: Let a service use the hosts that it has blocked
      parameters: [$ref: "#/components/parameters/service"]
      responses:
        "200": {$ref: "#/components/responses/Service"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/scale:
    post:
      summary: Change a model server's bounds on instances, with no new revision
      parameters: [$ref: "#/components/parameters/service"]
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {min: {type: integer}, max: {type: integer}}}
      responses:
        "200": {$ref: "#/components/responses/Service"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/rollback:
    post:
      summary: Take a model server back to a revision, by default the last one that worked
      parameters: [$ref: "#/components/parameters/service"]
      requestBody:
        content:
          application/json:
            schema: {type: object, properties: {revision: {type: integer}}}
      responses:
        "200": {$ref: "#/components/responses/Service"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/instances:
    get:
      summary: A service's instances
      parameters: [$ref: "#/components/parameters/service", $ref: "#/components/parameters/resreq"]
      responses:
        "200":
          description: In the resReq's order.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/ServiceInstance"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/sessions:
    get:
      summary: A service's sessions
      parameters: [$ref: "#/components/parameters/service"]
      responses:
        "200":
          description: The oldest first.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Session"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/suspend:
    post:
      summary: Start no more of a session's tasks
      parameters: [$ref: "#/components/parameters/service"]
      requestBody: {$ref: "#/components/requestBodies/Session"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/resume:
    post:
      summary: Go on with a suspended session
      parameters: [$ref: "#/components/parameters/service"]
      requestBody: {$ref: "#/components/requestBodies/Session"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/services/{id}/cancel:
    post:
      summary: End a session, and drop its tasks and results
      parameters: [$ref: "#/components/parameters/service"]
      requestBody: {$ref: "#/components/requestBodies/Session"}
      responses:
        "200": {$ref: "#/components/responses/Session"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/usage:
    get:
      summary: GPU-hours, tokens and cost, as usage.md describes them
      parameters:
        - name: by
          in: query
          description: "With commas between: consumer, user, label:KEY, group, model, and day, week or month."
          schema: {type: string, default: consumer}
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/consumer"}
      responses:
        "200":
          description: A row for each combination that has any use, keyed by the words of `by`.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/UsageRow"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/usage/attempts:
    get:
      summary: A page of the ledger's attempts, in order of job and attempt
      parameters:
        - {$ref: "#/components/parameters/since"}
        - {$ref: "#/components/parameters/until"}
        - {$ref: "#/components/parameters/consumer"}
        - {name: after, in: query, description: The last page's last JOB.ATTEMPT., schema: {type: string}}
        - {name: limit, in: query, schema: {type: integer, default: 1000, minimum: 1, maximum: 10000}}
      responses:
        "200":
          description: Empty after the last.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/Attempt"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/cloud/machines:
    get:
      summary: The machines that are rented, or have been asked for
      responses:
        "200":
          description: Each of them.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/CloudMachine"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/cloud/machines/{id}/settle:
    post:
      summary: Say what became of an order or a machine that its provider does not account for (admin)
      parameters: [{name: id, in: path, required: true, schema: {type: string}, description: The machine's id.}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                request_id: {type: string, description: The provider's id for an order that is in doubt.}
                gone: {type: boolean, description: "In place of that: nothing of it is running."}
      responses:
        "200": {description: It is settled.}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/cloud/templates:
    get:
      summary: The kinds of machine that may be rented
      responses:
        "200":
          description: Each of them.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/CloudTemplate"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/cloud/budgets:
    get:
      summary: The cluster's budget, and then consumers'
      responses:
        "200":
          description: Each of them.
          content:
            application/json:
              schema: {type: array, items: {$ref: "#/components/schemas/CloudBudget"}}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/drains:
    get:
      summary: The hosts and devices that are out of service
      parameters:
        - {name: names, in: query, schema: {type: string}, description: These instead; a range is fine.}
      responses:
        "200": {$ref: "#/components/responses/Drains"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/hosts/drain:
    post:
      summary: Give hosts or devices no new work (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [names]
              additionalProperties: false
              properties:
                names: {$ref: "#/components/schemas/Names"}
                reason: {type: string}
                deadline: {type: string, description: "From now, as in 30m; what is left then is requeued."}
      responses:
        "200": {$ref: "#/components/responses/Drains"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/hosts/undrain:
    post:
      summary: Put hosts or devices back in service (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [names]
              additionalProperties: false
              properties:
                names: {$ref: "#/components/schemas/Names"}
      responses:
        "200": {$ref: "#/components/responses/Drains"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/hosts/give-up:
    post:
      summary: Requeue the work of hosts that are down, at once (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [names]
              additionalProperties: false
              properties:
                names: {$ref: "#/components/schemas/Names"}
      responses:
        "200": {$ref: "#/components/responses/Drains"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/hosts/forget:
    post:
      summary: Forget hosts that have been retired (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [names]
              additionalProperties: false
              properties:
                names: {$ref: "#/components/schemas/Names"}
      responses:
        "200": {$ref: "#/components/responses/Drains"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/fleet:
    get:
      summary: The brokers, and the agents and gateways that have joined
      responses:
        "200": {$ref: "#/components/responses/Fleet"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/fleet/{id}/revoke:
    post:
      summary: Revoke a host's certificates, and requeue its work (admin)
      parameters: [{name: id, in: path, required: true, schema: {type: string}, description: The host's name.}]
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                role: {enum: [agent, gateway], description: Only this one.}
      responses:
        "200": {$ref: "#/components/responses/Fleet"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/tokens:
    get:
      summary: The tokens, without their secrets (admin)
      responses:
        "200": {$ref: "#/components/responses/Tokens"}
        default: {$ref: "#/components/responses/Error"}
    post:
      summary: Make a token, whose text only this answer holds (admin)
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [role]
              additionalProperties: false
              properties:
                role: {enum: [viewer, user, admin, agent, gateway]}
                user: {type: string}
                consumers: {$ref: "#/components/schemas/Names"}
                hosts: {$ref: "#/components/schemas/Names"}
                expires: {type: string, description: "From now, as in 30d; or never."}
                note: {type: string}
      responses:
        "200": {$ref: "#/components/responses/Token"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/tokens/{id}/revoke:
    post:
      summary: Revoke a token (admin)
      parameters: [{name: id, in: path, required: true, schema: {type: string}, description: The token's id.}]
      responses:
        "200": {$ref: "#/components/responses/Token"}
        default: {$ref: "#/components/responses/Error"}
  /api/v1/audit:
    get:
      summary: Who changed what, oldest first (admin)
      parameters:
        - {name: after, in: query, schema: {type: string}, description: Only entries after this number.}
        - {name: user, in: query, schema: {type: string}, description: Only this account's.}
        - {name: action, in: query, schema: {type: string}, description: Only actions that start so.}
      responses:
        "200": {$ref: "#/components/responses/Audit"}
        default: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The file `token` in the state folder.}
  parameters:
    since:
      name: since
      in: query
      description: The first day, in UTC.
      schema: {type: string, examples: ["2026-12-01", "2026-12", today, 7d]}
    until: {name: until, in: query, description: The last day or month., schema: {type: string}}
    consumer: {name: consumer, in: query, description: With those below it., schema: {type: string}}
    id: {name: id, in: path, required: true, schema: {type: string}, description: "A job's id; an array's, as `a12`, except for logs; one of its jobs by index, as `a12.3`; or `last`."}
    resreq: {name: resreq, in: query, schema: {type: string, maxLength: 8192}}
    service: {name: id, in: path, required: true, schema: {type: string}, description: Its name.}
  requestBodies:
    Session:
      required: true
      content:
        application/json:
          schema: {type: object, required: [session], properties: {session: {type: string}}}
  responses:
    Service:
      description: The service as it stands.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Service"}
    Session:
      description: The session as it stands.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Session"}
    Entities:
      description: Unknown values are left out.
      content:
        application/json:
          schema: {type: array, items: {$ref: "#/components/schemas/Entity"}}
    Job:
      description: The job as it stands.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Job"}
    Error:
      description: 400 bad input, 401 no token, 403 not allowed, 404 not found, 503 try again.
      content:
        application/json:
          schema:
            type: object
            properties:
              error: {type: object, properties: {message: {type: string}}}
    Drains:
      description: Each host or device.
      content:
        application/json:
          schema: {type: array, items: {$ref: "#/components/schemas/Drain"}}
    Fleet:
      description: The leader comes first.
      content:
        application/json:
          schema: {type: array, items: {$ref: "#/components/schemas/Daemon"}}
    Tokens:
      description: The oldest first.
      content:
        application/json:
          schema: {type: array, items: {$ref: "#/components/schemas/Token"}}
    Token:
      description: The token.
      content:
        application/json:
          schema: {$ref: "#/components/schemas/Token"}
    Audit:
      description: The entries.
      content:
        application/json:
          schema: {type: array, items: {$ref: "#/components/schemas/AuditEntry"}}
  schemas:
    CloudMachine:
      type: object
      properties:
        id: {type: string}
        order: {type: string, description: The id of the first of those that were asked for together.}
        state: {enum: [asking, doubted, ordered, joining, serving, draining, returning]}
        host: {type: [string, "null"]}
        provider: {type: string}
        template: {type: string}
        machine_id: {type: [string, "null"], description: Its provider's.}
        consumer: {type: [string, "null"], description: Who pays; null for the site's own.}
        job: {type: [string, "null"], description: The one that it was asked for.}
        cost_per_hour: {type: number}
        ordered_at: {type: number}
        taken_back_at: {type: [number, "null"]}
        reason: {type: [string, "null"]}
    CloudTemplate:
      type: object
      properties:
        provider: {type: string}
        template: {type: string}
        cost_per_hour: {type: number}
        cpus: {type: [number, "null"]}
        mem_mib: {type: [number, "null"]}
        gpus: {type: number}
        available: {type: number}
        paused_until: {type: [number, "null"]}
        reason: {type: [string, "null"]}
    CloudBudget:
      type: object
      properties:
        consumer: {type: string}
        hosts: {type: number}
        max_hosts: {type: [number, "null"]}
        per_hour: {type: number}
        max_per_hour: {type: [number, "null"]}
        this_month: {type: number}
        max_per_month: {type: [number, "null"]}
    Names:
      oneOf: [{type: string}, {type: array, items: {type: string}}]
    Drain:
      type: object
      properties:
        name: {type: string}
        state: {enum: [up, draining, drained, observing, down, lost, failed]}
        reason: {type: [string, "null"]}
        by: {enum: [hand, hook, rule, fault, null]}
        since: {type: [number, "null"]}
        deadline: {type: [number, "null"]}
        jobs: {type: array, items: {type: string}}
    Daemon:
      type: object
      properties:
        role: {enum: [broker, agent, gateway]}
        name: {type: string}
        state: {enum: [leader, standby, connected, away, revoked]}
        release: {type: [string, "null"]}
        authority: {enum: [tutti, site]}
        joined_at: {type: number}
        expires_at: {type: number, description: Its certificate's.}
    Token:
      type: object
      properties:
        id: {type: string}
        token: {type: string, description: Only when it is made.}
        state: {enum: [valid, expired, revoked]}
        role: {enum: [viewer, user, admin, agent, gateway]}
        user: {type: [string, "null"]}
        consumers: {type: array, items: {type: string}}
        hosts: {type: [string, "null"]}
        note: {type: [string, "null"]}
        created_by: {type: string}
        created_at: {type: number}
        expires_at: {type: [number, "null"]}
        revoked_at: {type: [number, "null"]}
    AuditEntry:
      type: object
      properties:
        number: {type: integer}
        at: {type: number}
        user: {type: [string, "null"]}
        via: {enum: [socket, token, certificate]}
        token: {type: [string, "null"], description: Its id.}
        action: {type: string}
        subject: {type: string}
    Amounts:
      type: object
      description: Devices, hardware threads and bytes. In a cap, null is no bound.
      properties:
        gpu: {type: [number, "null"]}
        cpu: {type: [number, "null"]}
        mem: {type: [integer, "null"]}
    Standing:
      type: object
      properties:
        consumer: {type: string}
        group: {type: string}
        plan: {type: [string, "null"], description: The plan in force.}
        depth: {type: integer, description: 0 for the root.}
        share: {type: number}
        priority: {type: integer}
        capacity: {$ref: "#/components/schemas/Amounts"}
        own: {$ref: "#/components/schemas/Amounts"}
        kept: {$ref: "#/components/schemas/Amounts"}
        entitled: {$ref: "#/components/schemas/Amounts"}
        cap: {$ref: "#/components/schemas/Amounts"}
        elsewhere: {$ref: "#/components/schemas/Amounts"}
        used: {$ref: "#/components/schemas/Amounts"}
        lent: {$ref: "#/components/schemas/Amounts"}
        borrowed: {$ref: "#/components/schemas/Amounts"}
        unassigned_used: {$ref: "#/components/schemas/Amounts"}
        waiting: {$ref: "#/components/schemas/Amounts"}
    Revision:
      type: object
      properties:
        revision: {type: integer}
        applied_at: {type: number, description: Seconds since the epoch.}
        user: {type: string}
        origin: {enum: [up, apply, restore]}
        restores: {type: [integer, "null"]}
        path: {type: [string, "null"], description: Null for the defaults.}
    Entity:
      type: object
      required: [name, values]
      properties:
        name: {type: string}
        values: {type: object, additionalProperties: {type: [number, string, boolean]}}
        ages:
          type: object
          additionalProperties: {type: number}
          description: Seconds since each dynamic value was reported.
    Resource:
      type: object
      properties:
        name: {type: string}
        type: {enum: [boolean, numeric, string]}
        entity: {enum: [host, device, instance]}
        unit: {type: [string, "null"]}
        higher: {enum: [load, capacity, null]}
        interval: {type: [number, "null"], description: Seconds; null for a static resource.}
        expires: {type: [number, "null"], description: Seconds.}
        consumable: {type: boolean}
        administered: {type: boolean, description: Only the configuration may set it.}
        builtin: {type: boolean}
        description: {type: [string, "null"]}
    Plan:
      type: object
      required: [fits, outcome, reason, members]
      properties:
        fits: {type: boolean}
        outcome:
          enum: [starts, takes, waits, refused]
          description: It `starts` in idle room, and `takes` room that other work has to leave first.
        reason: {type: string}
        group: {type: [string, "null"]}
        members: {type: array, items: {type: object}, description: As a job's.}
        evicts: {type: array, items: {type: string}, description: "The jobs that it would evict, shrink or move."}
        hosts:
          type: array
          description: If it starts, the best of its hosts, and then the best of the rest. A lower score is better.
          items:
            type: object
            properties:
              host: {type: string}
              members: {type: integer}
              score: {type: number}
              terms: {type: object, additionalProperties: {type: number}}
        causes:
          type: array
          description: If the hosts lack room, how many fall short in each way.
          items: {type: object, properties: {cause: {type: string}, hosts: {type: integer}}}
        nearest: {type: object, properties: {host: {type: string}, miss: {type: string}}}
        change: {type: string, description: "One that would give it room, such as `with --gpus 4`."}
        fields:
          type: array
          items:
            type: object
            properties:
              field: {type: string}
              value: {type: string}
              meaning: {type: string}
              ruled_out: {type: integer, description: Hosts that would have room for a member without it.}
              effect: {type: [string, "null"], description: "What leaving it out would change, if anything."}
    Charge:
      type: object
      properties:
        gpu_hours: {type: number}
        owned_gpu_hours: {type: number}
        borrowed_gpu_hours: {type: number}
        cpu_hours: {type: number}
        mem_gib_hours: {type: number}
        cost: {type: [number, "null"], description: Null if nothing had a price.}
        unpriced_hours: {type: number}
        unpriced_gpu_hours: {type: number}
    UsageRow:
      allOf: [{$ref: "#/components/schemas/Charge"}]
      properties:
        requests: {type: integer}
        input_tokens: {type: integer}
        output_tokens: {type: integer}
        estimated_tokens: {type: integer}
        tier_cost: {type: [number, "null"], description: "With the next two, null unless the model `auto` had prices."}
        largest_cost: {type: [number, "null"]}
        saving_pct: {type: [number, "null"]}
    Attempt:
      allOf: [{$ref: "#/components/schemas/Charge"}]
      properties:
        job: {type: string}
        attempt: {type: integer}
        name: {type: string}
        consumer: {type: string}
        user: {type: [string, "null"]}
        group: {type: string}
        labels: {type: object, additionalProperties: {type: string}}
        started_at: {type: number}
        ended_at: {type: [number, "null"]}
        members: {type: integer}
        outcome: {enum: [running, done, failed, cancelled, evicted, lost]}
        exit_code: {type: [integer, "null"]}
    Request:
      type: object
      description: The flags of `tutti submit`, with amounts written as they are there.
      required: [command]
      additionalProperties: false
      properties:
        command: {type: array, minItems: 1, items: {type: string}}
        workdir: {type: string, default: /}
        umask: {type: integer}
        name: {type: string}
        consumer: {type: string, default: /default}
        namespace: {type: string, description: "Without a consumer, the end of one leaf's path."}
        spec:
          type: object
          description: >-
            The hardware, workload, policy and security sections of a request file, as
            `tutti fields --json-schema` describes them. A field and its flag may not both be given.
          examples: [{security: {isolation: {level: dedicated_host}}}]
        labels: {type: object, maxProperties: 32, additionalProperties: {type: string}}
        cpus: {type: [number, string]}
        mem: {type: string, examples: [16GiB]}
        gpus: {type: [number, string]}
        gpu_mem: {type: string}
        members: {type: integer, default: 1}
        resreq: {type: string}
        priority: {type: [integer, string], default: 0}
        time: {type: string, examples: [1h30m]}
        wait_limit: {type: string}
        after: {type: [string, array], items: {type: string}, description: "Ids, or names among `requests`."}
        array: {type: string, examples: ["0-99%8", "1,3,5-9:2"]}
        signal: {type: string, default: SIGTERM}
        preemptible: {type: boolean, default: true}
        requeue: {type: boolean, default: true}
        overlap: {type: boolean, default: true}
        image: {type: string}
        conda: {type: string}
    Job:
      type: object
      description: >-
        Times are seconds since the epoch. `started_at` and `members` are the latest attempt's. Only
        its user and admins get `request`.
      properties:
        requeued:
          type: array
          description: Its earlier attempts, if any, each with attempt, reason, started_at, ended_at and hosts.
          items: {type: object}
        id: {type: string}
        name: {type: string}
        consumer: {type: string}
        user: {type: [string, "null"], description: The Unix account that submitted it.}
        labels: {type: object, additionalProperties: {type: string}}
        group: {type: string}
        state: {enum: [waiting, running, stopping, done, failed, cancelled, refused]}
        reason: {type: string}
        exit_code: {type: [integer, "null"]}
        submitted_at: {type: number}
        started_at: {type: [number, "null"]}
        ended_at: {type: [number, "null"]}
        attempt: {type: integer, description: 0 until it first starts.}
        peer: {type: string, description: The cluster that it has overflowed to.}
        peer_job: {type: [string, "null"], description: Its id there.}
        origin: {type: string, description: The cluster that has sent it.}
        origin_job: {type: string, description: Its id there.}
        evictions: {type: integer, description: Those that ended an attempt.}
        swapped: {type: boolean, description: "It is running, but its GPU state is in host memory."}
        after: {type: array, items: {type: string}, description: "The ids that it comes after, if any."}
        array: {type: string, description: "Its array's id, if it is in one."}
        array_index: {type: integer}
        counts:
          type: object
          additionalProperties: {type: integer}
          description: Only for an array, which has no attempt or members. Its jobs, by state.
        members:
          type: array
          items:
            type: object
            properties:
              host: {type: string}
              cpus: {type: array, items: {type: integer}, description: Those that it is bound to.}
              gpus: {type: array, items: {type: integer}}
              mig: {type: integer, description: "The number of its MIG instance, if it has one."}
              numa_nodes: {type: array, items: {type: integer}, description: Those of its CPUs.}
        request: {$ref: "#/components/schemas/Request"}
        service: {type: string, description: "The service that it is an instance of, if any."}
    Service:
      type: object
      description: >-
        For tasks, the keys from `sessions` to `error` are there once its dispatcher has reported, which
        it does four times a second. A model server has `ready`, `pending` and `running`, which count
        requests, and the keys from `reason` on.
      properties:
        name: {type: string}
        user: {type: string}
        consumer: {type: string}
        protocol: {enum: [tasks, http]}
        state: {enum: [starting, up, removing, idle, updating, failing]}
        revision: {type: integer}
        deployed_at: {type: number}
        min: {type: integer}
        max: {type: integer}
        blocked: {type: array, items: {type: string}, description: Hosts.}
        dispatcher: {type: [string, "null"], description: Its address.}
        sessions: {type: integer}
        ready: {type: integer, description: Instances.}
        pending: {type: integer, description: Tasks.}
        running: {type: integer, description: "Tasks that instances have, begun or not."}
        memory: {type: integer, description: Bytes that its sessions hold.}
        boundary: {enum: [none, proactive, severe, critical, halt]}
        error: {type: [string, "null"], description: The last failure of any phase.}
        reason: {type: string}
        model: {type: string, description: The name that clients ask for.}
        follow: {type: [string, "null"]}
        model_version: {type: integer, description: Of the model that it follows.}
        wanted: {type: integer}
        up_to_date: {type: integer, description: Ready instances of the current revision.}
        failures: {type: integer, description: In a row.}
        failed_job: {type: [string, "null"]}
        revisions:
          type: array
          items:
            type: object
            properties:
              revision: {type: integer}
              deployed_at: {type: number}
              has_served: {type: boolean}
              model_version: {type: integer}
    ServiceInstance:
      type: object
      properties:
        job: {type: string}
        host: {type: [string, "null"]}
        revision: {type: integer}
        state: {enum: [waiting, starting, idle, busy, stopping, ready, down, draining, swapped]}
        phase: {type: [string, "null"]}
        tasks: {type: integer}
        values: {type: object, description: Those that it has published.}
        name: {type: string, description: This and the rest are a model server's.}
        port: {type: integer}
        preemptible: {type: boolean}
        requests: {type: integer}
    Session:
      type: object
      properties:
        service: {type: string}
        name: {type: string}
        user: {type: string}
        state: {enum: [open, suspended, failed, closed]}
        priority: {type: integer}
        recoverable: {type: boolean}
        attached: {type: boolean}
        peer: {type: string, description: The cluster that it has overflowed to.}
        overflowed: {type: integer, description: Tasks that have gone to a peer.}
        recalled: {type: integer, description: Those that were taken back to run again.}
        resreq: {type: [string, "null"]}
        submitted: {type: integer}
        pending: {type: integer}
        running: {type: integer}
        done: {type: integer}
        failed: {type: integer}
        collected: {type: integer, description: Results that are no longer kept.}
        memory: {type: integer}
