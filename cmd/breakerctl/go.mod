module github.com/circuitbreaker/circuitbreaker/cmd/breakerctl

go 1.26.0

require (
	github.com/circuitbreaker/circuitbreaker v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/filestore v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/redisstore v0.0.0-00010101000000-000000000000
)

replace github.com/circuitbreaker/circuitbreaker => ../..

replace github.com/circuitbreaker/circuitbreaker/fleet/redisstore => ../../fleet/redisstore

replace github.com/circuitbreaker/circuitbreaker/fleet/filestore => ../../fleet/filestore
