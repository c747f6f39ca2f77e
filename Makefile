GOLANGCI_LINT_VERSION := v2.12.2
REDIS_VERSION := 8
VALKEY_VERSION := 9
RABBITMQ_VERSION := 4.2

# A tool's directory carries its version, so that raising the version installs it again.
GOLANGCI_LINT := .tools/golangci-lint-$(GOLANGCI_LINT_VERSION)/golangci-lint
REDIS_SERVER := .tools/redis-$(REDIS_VERSION)/bin/redis-server
VALKEY_SERVER := .tools/valkey-$(VALKEY_VERSION)/bin/valkey-server
RABBITMQ_SERVER := .tools/rabbitmq-$(RABBITMQ_VERSION)/bin/rabbitmq-server

# The benchmarks are a module of their own, which ./... does not reach.
BENCH_MODULE := $(wildcard bench/go.mod)

# -race also checks pointer arithmetic, which doubles the cost of SQLite's generated code. Ours is still checked.
RACE := -race -gcflags='modernc.org/...=-d=checkptr=0'

# The tests of these packages start no server or worker, so they can run side by side.
UNIT_PACKAGES := ./cmd/onmessage/internal/cli/display ./cmd/onmessage/internal/cli/lines ./console/internal/... \
	./framework/internal/... ./handlers ./internal/envelope ./internal/httpguard ./internal/httpmessage ./internal/input ./internal/redischeck ./internal/wait \
	./internal/wire ./message ./pool ./selector ./transports ./transports/watermill/convert

# These need Redis at most, but for the console's tests in a browser.
QUICK_PACKAGES := ./transports/redisstream ./framework ./cmd/... ./worker/... ./console ./httpapi ./watermillbridge \
	./transports/sqlite ./transports/broker ./transports/transporttest ./docs $(UNIT_PACKAGES)

.PHONY: quick test test-servers lint bench chaos tools

# Run the tests to use while you work: no fault suite, no browser, no broker and no race detector.
quick:
	@scripts/install-test-packages redis
	go test -skip 'InABrowser$$' $(QUICK_PACKAGES)

# Run every test, after installing the servers and the browser if they are missing.
# All but the unit packages take turns, since each starts enough servers and workers to starve another's tests.
test:
	@scripts/install-test-packages
	go test $(RACE) $(UNIT_PACKAGES)
	go test $(RACE) -p 1 $$(go list ./... | grep -vxF "$$(go list $(UNIT_PACKAGES))")
	go test -run TestWatermillsRestartTest ./watermillbridge
ifneq ($(BENCH_MODULE),)
	cd bench && go vet ./... && go test ./...
endif

# Run the Redis and RabbitMQ transports' tests against the newer servers. RabbitMQ makes quorum queues, as hosted ones do.
test-servers: $(REDIS_SERVER) $(VALKEY_SERVER) $(RABBITMQ_SERVER)
	ONMESSAGE_TEST_REDIS_SERVER="$(CURDIR)/$(REDIS_SERVER)" go test $(RACE) -count=1 ./transports/redisstream/...
	ONMESSAGE_TEST_REDIS_SERVER="$(CURDIR)/$(VALKEY_SERVER)" go test $(RACE) -count=1 ./transports/redisstream/...
	ONMESSAGE_TEST_RABBITMQ_SERVER="$(CURDIR)/$(RABBITMQ_SERVER)" ONMESSAGE_TEST_RABBITMQ_CONFIG="default_queue_type = quorum" \
		go test $(RACE) -count=1 -run 'RabbitMQ|TestConformance$$/rabbitmq|KeepsOrder/rabbitmq' ./transports/watermill

lint: $(GOLANGCI_LINT)
	scripts/check-format
	go build ./...
	$(GOLANGCI_LINT) run ./...
ifneq ($(BENCH_MODULE),)
	cd bench && go build -o /dev/null ./... && ../$(GOLANGCI_LINT) run ./...
endif

# Compare with the peers. Flags go in ARGS: make bench ARGS=-h
bench:
	cd bench && go run . $(ARGS)

# The long run of the fault suite. A short one is part of make test.
chaos:
	ONMESSAGE_CHAOS=long go test -timeout 60m -count=1 -v ./internal/testrig/chaos/

tools: $(GOLANGCI_LINT) $(REDIS_SERVER) $(VALKEY_SERVER) $(RABBITMQ_SERVER)

$(GOLANGCI_LINT):
	GOBIN="$(CURDIR)/$(@D)" go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(GOLANGCI_LINT_VERSION)

$(REDIS_SERVER):
	@scripts/install-conda-server "$(CURDIR)/.tools/redis-$(REDIS_VERSION)" redis-server=$(REDIS_VERSION)

$(VALKEY_SERVER):
	@scripts/install-conda-server "$(CURDIR)/.tools/valkey-$(VALKEY_VERSION)" valkey-server=$(VALKEY_VERSION)

$(RABBITMQ_SERVER):
	@scripts/install-conda-server "$(CURDIR)/.tools/rabbitmq-$(RABBITMQ_VERSION)" rabbitmq-server=$(RABBITMQ_VERSION)
