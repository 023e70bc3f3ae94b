module github.com/circuitbreaker/circuitbreaker/cmd/breakerctl

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/circuitbreaker/circuitbreaker v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/filestore v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/redisstore v0.0.0-00010101000000-000000000000
)

require (
	github.com/alecthomas/kong v1.17.0
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/gofrs/flock v0.13.2 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/circuitbreaker/circuitbreaker => ../..

replace github.com/circuitbreaker/circuitbreaker/fleet/redisstore => ../../fleet/redisstore

replace github.com/circuitbreaker/circuitbreaker/fleet/filestore => ../../fleet/filestore
