version: "2"

run:
  timeout: 10m

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/ringfab/ringfab]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - gocyclo
    - nolintlint
    - reassign
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    errcheck:
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    gocritic:
      disabled-checks: [ifElseChain]
    gocyclo:
      min-complexity: 25
    govet:
      enable: [nilness, unusedwrite]
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-keys-type
        - name: dot-imports
        - name: error-return
        - name: error-strings
        - name: errorf
        - name: exported
          arguments: [disableStutteringCheck]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: var-declaration

    # Imports run downwards. A file must satisfy every rule that names it; tests may reach anywhere.
    depguard:
      rules:
        layer-1:
          list-mode: strict
          files:
            - "${config-path}/ring/**"
            - "${config-path}/op/**"
            - "${config-path}/internal/bswap/**"
            - "${config-path}/internal/mem/**"
            - "${config-path}/internal/list/**"
            - "${config-path}/internal/bytestream/**"
            - "!$test"
          allow:
            - $gostd
            - golang.org/x/sys
            - github.com/ringfab/ringfab/op$
            - github.com/ringfab/ringfab/internal/mem$
        layer-2:
          list-mode: strict
          files:
            - "${config-path}/internal/wire/**"
            - "${config-path}/internal/netif/**"
            - "${config-path}/internal/disk/**"
            - "${config-path}/internal/engine/**"
            - "${config-path}/mr/**"
            - "${config-path}/internal/cq/**"
            - "${config-path}/internal/xfer/**"
            - "${config-path}/internal/life/**"
            - "${config-path}/internal/progress/**"
            - "!$test"
          allow:
            - $gostd
            - golang.org/x/sys
            - github.com/ringfab/ringfab/ring$
            - github.com/ringfab/ringfab/op$
            - github.com/ringfab/ringfab/internal/bswap$
            - github.com/ringfab/ringfab/internal/mem$
            - github.com/ringfab/ringfab/internal/wire$
            - github.com/ringfab/ringfab/internal/netif$
            - github.com/ringfab/ringfab/internal/disk$
            - github.com/ringfab/ringfab/internal/engine$
            - github.com/ringfab/ringfab/mr$
            - github.com/ringfab/ringfab/internal/list$
            - github.com/ringfab/ringfab/internal/cq$
            - github.com/ringfab/ringfab/internal/xfer$
            - github.com/ringfab/ringfab/internal/life$
            - github.com/ringfab/ringfab/internal/progress$
        layers-3-and-4:
          list-mode: strict
          files:
            - "${config-path}/cm/**"
            - "${config-path}/msg/**"
            - "${config-path}/rma/**"
            - "${config-path}/internal/record/**"
            - "${config-path}/internal/stream/**"
            - "${config-path}/internal/conn/**"
            - "${config-path}/internal/endpoint/**"
            - "${config-path}/fabric/**"
            - "!$test"
          allow:
            - $gostd
            - golang.org/x/sys
            - github.com/ringfab/ringfab/ring$
            - github.com/ringfab/ringfab/op$
            - github.com/ringfab/ringfab/internal/bswap$
            - github.com/ringfab/ringfab/internal/mem$
            - github.com/ringfab/ringfab/internal/wire$
            - github.com/ringfab/ringfab/internal/netif$
            - github.com/ringfab/ringfab/internal/disk$
            - github.com/ringfab/ringfab/internal/engine$
            - github.com/ringfab/ringfab/mr$
            - github.com/ringfab/ringfab/internal/list$
            - github.com/ringfab/ringfab/internal/cq$
            - github.com/ringfab/ringfab/internal/xfer$
            - github.com/ringfab/ringfab/internal/life$
            - github.com/ringfab/ringfab/internal/progress$
            - github.com/ringfab/ringfab/cm$
            - github.com/ringfab/ringfab/msg$
            - github.com/ringfab/ringfab/rma$
            - github.com/ringfab/ringfab/internal/record$
            - github.com/ringfab/ringfab/internal/stream$
            - github.com/ringfab/ringfab/internal/conn$
            - github.com/ringfab/ringfab/internal/endpoint$
            - github.com/ringfab/ringfab/internal/bytestream$
        netconn:
          list-mode: strict
          files:
            - "${config-path}/netconn/**"
            - "!$test"
          allow:
            - $gostd
            - golang.org/x/sys
            - github.com/ringfab/ringfab/op$
            - github.com/ringfab/ringfab/mr$
            - github.com/ringfab/ringfab/cm$
            - github.com/ringfab/ringfab/msg$
            - github.com/ringfab/ringfab/rma$
            - github.com/ringfab/ringfab/fabric$
            - github.com/ringfab/ringfab/internal/bytestream$
            - github.com/ringfab/ringfab/internal/mem$
        job:
          list-mode: strict
          files:
            - "${config-path}/job/**"
            - "!$test"
          allow:
            - $gostd
            - golang.org/x/sys
            - github.com/ringfab/ringfab/op$
            - github.com/ringfab/ringfab/cm$
            - github.com/ringfab/ringfab/msg$
            - github.com/ringfab/ringfab/fabric$
            - github.com/ringfab/ringfab/job/internal/pmi$
        no-io:
          list-mode: lax
          files:
            - "${config-path}/mr/**"
            - "${config-path}/cm/**"
            - "${config-path}/msg/**"
            - "${config-path}/rma/**"
            - "!$test"
          deny:
            - pkg: github.com/ringfab/ringfab/ring$
              desc: protocol logic does no I/O
            - pkg: github.com/ringfab/ringfab/internal/engine$
              desc: protocol logic does no I/O
            - pkg: github.com/ringfab/ringfab/internal/record$
              desc: protocol logic does no I/O
            - pkg: github.com/ringfab/ringfab/internal/stream$
              desc: protocol logic does no I/O
            - pkg: github.com/ringfab/ringfab/internal/conn$
              desc: protocol logic does no I/O
        bytes-only:
          list-mode: lax
          files:
            - "${config-path}/internal/record/**"
            - "${config-path}/internal/stream/**"
            - "!$test"
          deny:
            - pkg: github.com/ringfab/ringfab/internal/xfer$
              desc: a stream knows nothing of operations
            - pkg: github.com/ringfab/ringfab/internal/cq$
              desc: a stream knows nothing of operations
        public-api-only:
          list-mode: lax
          files:
            - "${config-path}/bench/**"
            - "${config-path}/examples/**"
            - "${config-path}/promstats/**"
            - "${config-path}/rpc/**"
            - "!$test"
          deny:
            - pkg: github.com/ringfab/ringfab/internal
              desc: programs use the public API, as a user's would

  exclusions:
    rules:
      # Cleaning up has nobody to report to. Code that writes a file checks its Close.
      - linters: [errcheck]
        text: 'Error return value of `.*\.(Close|Free)` is not checked'
      # Only the public packages owe a comment on every export.
      - linters: [revive]
        path: (^|/)internal/
        text: "^exported: exported (method|const)"
