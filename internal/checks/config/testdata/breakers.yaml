defaults:
  callTimeout: 2s
  dryRun: true
overrides:
  payments:
    failureRate: 0.25
    openTimeout: 1m30s
    dryRun: false
  reports:
    callTimeout: 0
    maxConcurrent: 4
