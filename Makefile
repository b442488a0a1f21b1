# docs/contributing.md says what each target needs.

SOAK ?= 10m
SCRIPTS ?= 200
TESTFLAGS ?=

.PHONY: build test test-allocs test-simulation test-grpc test-release lint bench compare compare-bulk soak dist test-linux-6.1 test-big-endian \
	cross api api-check install-check clean

build:
	CGO_ENABLED=0 go build -trimpath -o bin/ringbench ./bench/ringbench

test:
	go test -race $(TESTFLAGS) ./...

# The race detector allocates, so these tests count only without it.
test-allocs:
	go test -run Alloc $(TESTFLAGS) ./...

test-simulation:
	go test -run Simulation $(TESTFLAGS) ./fabric -rapid.checks=$(SCRIPTS)

test-grpc:
	go test -C test/grpc -race $(TESTFLAGS) ./...

test-release:
	scripts/test-release

lint:
	go vet ./...
	scripts/tool golangci-lint run ./...
	go vet -C test/grpc ./...
	scripts/tool -C test/grpc golangci-lint run ./...

bench: build
	bin/ringbench

compare: build
	bench/compare/compare

compare-bulk: build
	bench/compare/compare --table bulk

soak:
	go run ./test/soak -duration $(SOAK)

dist:
	scripts/dist

test-linux-6.1:
	scripts/test-linux-6.1

test-big-endian:
	CGO_ENABLED=0 GOARCH=s390x go test -exec qemu-s390x ./internal/wire ./internal/bswap ./mr ./rma

cross:
	scripts/cross

api:
	scripts/api record

api-check:
	scripts/api check

install-check:
	scripts/install-check

clean:
	rm -rf bin dist
