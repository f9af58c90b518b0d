version: "2"

run:
  build-tags: [thirdparty, vm, release]

linters:
  default: standard
  enable:
    - containedctx
    - copyloopvar
    - durationcheck
    - errorlint
    - exhaustive
    - forcetypeassert
    - gocritic
    - intrange
    - misspell
    - modernize
    - nilerr
    - nilnil
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      # A configuration error starts with the name of its Go field.
      - linters: [staticcheck, revive]
        text: "(ST1005|error-strings)"
        source: '"(Machine|StateDir|Policy|Options|Reserved|ReservedCount|Timeout|Alignment|Memory|Devices|CPU|Classes|AdmissionGrace|StartGrace|SweepInterval)[:.[]'
      # A test's strings are short.
      - linters: [modernize]
        path: _test\.go
        text: stringsbuilder
      # A test's helper is clearer with its argument spelt out.
      - linters: [unparam]
        path: _test\.go
        text: always receives
      # A function in a table has the table's signature.
      - linters: [unparam]
        path: _test\.go
        text: '\$\d+ - result'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [github.com/berth/berth]
