version: "2"
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - errorlint
    - funlen
    - lll
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
  settings:
    funlen:
      lines: 60
      statements: -1
    lll:
      line-length: 120
      tab-width: 4
    misspell:
      locale: ""
  exclusions:
    generated: strict
    presets:
      - std-error-handling
    rules:
      # A test is often a table, and reads best with one case on a line.
      - path: _test\.go$
        linters: [funlen, lll]
      # The help text of a flag is a struct tag, which cannot be wrapped.
      - source: '`.*help:".*`'
        linters: [lll]
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
