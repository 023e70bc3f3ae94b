# Only timeouts are set. When to open and how to recover is left to each breaker.
defaults:
  callTimeout: 2s
overrides:
  cache:
    callTimeout: 250ms # a slow cache is worse than none
  payments:
    callTimeout: 10s # a charge that is cut short may still be made
