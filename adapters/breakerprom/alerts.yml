groups:
  - name: circuitbreaker
    rules:
      # An outage is refusing calls; or calls are refused and none succeeds, as in a dry run or when hung calls fill
      # MaxConcurrent; or a quarter of the calls fail. A breaker that is forced open has the next alert instead.
      - alert: CircuitBreakerOutage
        expr: |
          (
            circuitbreaker_outage > 0
            and rate(circuitbreaker_refusals_total[2m]) > 0
            unless circuitbreaker_forced + circuitbreaker_dry_run > 0
          )
          or
          (
            rate(circuitbreaker_refusals_total[2m]) > 0
            and ignoring (outcome) rate(circuitbreaker_calls_total{outcome="success"}[2m]) == 0
            unless (circuitbreaker_forced > 0 and circuitbreaker_outage > 0)
          )
          or
          (
            rate(circuitbreaker_calls_total{outcome="failure"}[2m])
            / ignoring (outcome)
            sum without (outcome) (rate(circuitbreaker_calls_total{outcome!="ignored"}[2m]))
            >= 0.25
          )
        for: 5m
        annotations:
          summary: "Calls to {{ $labels.name }} have been refused or failing for 5 minutes"

      - alert: CircuitBreakerForced
        expr: circuitbreaker_forced > 0
        for: 4h
        annotations:
          summary: "{{ $labels.name }} has been forced open or closed for 4 hours"
