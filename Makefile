# docs/contributing.md says what each target needs.

SOAK ?= 10m
SCRIPTS ?= 200
TESTFLAGS ?=

# $(call programs,EXTENSION,INTERPRETER) finds files by either, committed or not.
shebang := ^\#!
programs = $(sort $(shell git grep --untracked -l '' -- '*.$1'; \
	git grep --untracked -InE '$(shebang).*\b$2\b' | sed -n 's/:1:.*//p'))
python_files = $(call programs,py,python[0-9.]*)
shell_files = $(call programs,sh,(ba|da)?sh)

.PHONY: build test test-allocs test-simulation test-grpc test-compare test-release lint bench compare compare-bulk soak dist test-linux-6.1 test-big-endian \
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

test-compare:
	python3 -B -m unittest discover -s bench/compare -p '*_test.py'

test-release:
	scripts/test-release

lint:
	go vet ./...
	scripts/tool golangci-lint run ./...
	go vet -C test/grpc ./...
	scripts/tool -C test/grpc golangci-lint run ./...
	scripts/tool shellcheck -x $(shell_files)
	scripts/tool ruff check --no-cache $(python_files)
	scripts/tool ruff format --no-cache --check $(python_files)
	scripts/tool mypy --strict --python-version 3.11 --scripts-are-modules --cache-dir /dev/null $(filter-out %_test.py,$(python_files))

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
