version: "2"
run:
  build-tags: [ops]
linters:
  default: standard
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, makezero, misspell, nilerr, nolintlint, revive, unconvert, unparam, usetesting, wastedassign]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
