module github.com/circuitbreaker/circuitbreaker/bench

go 1.26.0

require (
	github.com/eapache/go-resiliency v1.7.0
	github.com/failsafe-go/failsafe-go v0.9.8
	github.com/go-kratos/aegis v0.2.0
	github.com/jackc/pgx/v5 v5.13.0
	github.com/platinummonkey/go-concurrency-limits v1.0.2
	github.com/prometheus/client_golang v1.25.0
	github.com/redis/go-redis/v9 v9.24.0
	github.com/circuitbreaker/circuitbreaker v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakerotel v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakerprom v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/filestore v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/redisstore v0.0.0-00010101000000-000000000000
	github.com/sony/gobreaker/v2 v2.4.0
	github.com/zeromicro/go-zero v1.11.0
	go.opentelemetry.io/otel/sdk/metric v1.48.0
	google.golang.org/grpc v1.85.0
)

require (
	github.com/beorn7/perks v1.0.1 // indirect
	github.com/bits-and-blooms/bitset v1.24.4 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/fatih/color v1.19.0 // indirect
	github.com/go-logr/logr v1.4.4 // indirect
	github.com/go-logr/stdr v1.2.2 // indirect
	github.com/gofrs/flock v0.13.2 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/influxdata/tdigest v0.0.1 // indirect
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.3 // indirect
	github.com/mattn/go-colorable v0.1.15 // indirect
	github.com/mattn/go-isatty v0.0.24 // indirect
	github.com/munnerz/goautoneg v0.0.0-20191010083416-a7dc8b61c822 // indirect
	github.com/prometheus/client_model v0.6.3 // indirect
	github.com/prometheus/common v0.72.0 // indirect
	github.com/prometheus/procfs v0.22.0 // indirect
	github.com/spaolacci/murmur3 v1.1.0 // indirect
	go.opentelemetry.io/auto/sdk v1.2.2 // indirect
	go.opentelemetry.io/otel v1.48.0 // indirect
	go.opentelemetry.io/otel/log v1.48.0 // indirect
	go.opentelemetry.io/otel/metric v1.48.0 // indirect
	go.opentelemetry.io/otel/sdk v1.48.0 // indirect
	go.opentelemetry.io/otel/trace v1.48.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	go.uber.org/automaxprocs v1.6.0 // indirect
	golang.org/x/net v0.61.0 // indirect
	golang.org/x/sync v0.24.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.43.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260904194346-d0f1323225a4 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/circuitbreaker/circuitbreaker => ..

replace github.com/circuitbreaker/circuitbreaker/fleet/redisstore => ../fleet/redisstore

replace github.com/circuitbreaker/circuitbreaker/fleet/filestore => ../fleet/filestore

replace github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc => ../adapters/breakergrpc

replace github.com/circuitbreaker/circuitbreaker/adapters/breakerprom => ../adapters/breakerprom

replace github.com/circuitbreaker/circuitbreaker/adapters/breakerotel => ../adapters/breakerotel
