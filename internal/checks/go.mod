module github.com/circuitbreaker/circuitbreaker/internal/checks

go 1.26.0

require (
	connectrpc.com/connect v1.21.1
	github.com/XSAM/otelsql v0.44.0
	github.com/aws/aws-sdk-go-v2 v1.51.2
	github.com/aws/aws-sdk-go-v2/service/sqs v1.55.3
	github.com/aws/smithy-go v1.32.0
	github.com/caarlos0/env/v11 v11.4.2
	github.com/cenkalti/backoff/v5 v5.0.3
	github.com/failsafe-go/failsafe-go v0.9.8
	github.com/go-sql-driver/mysql v1.11.0
	github.com/hashicorp/go-retryablehttp v0.7.8
	github.com/jackc/pgx/v5 v5.13.0
	github.com/lib/pq v1.12.3
	github.com/openai/openai-go/v3 v3.0.0
	github.com/prometheus/client_golang v1.25.0
	github.com/redis/go-redis/v9 v9.24.0
	github.com/circuitbreaker/circuitbreaker v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakerotel v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakerprom v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakerredis v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/filestore v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/redisstore v0.0.0-00010101000000-000000000000
	github.com/sony/gobreaker/v2 v2.4.0
	go.opentelemetry.io/otel/sdk v1.48.0
	go.opentelemetry.io/otel/sdk/metric v1.48.0
	go.uber.org/goleak v1.3.0
	go.yaml.in/yaml/v3 v3.0.6
	go.yaml.in/yaml/v4 v4.0.0
	google.golang.org/grpc v1.85.0
	google.golang.org/protobuf v1.36.12
	gorm.io/driver/postgres v1.6.3
	gorm.io/gorm v1.31.2
)

require (
	filippo.io/edwards25519 v1.2.0 // indirect
	github.com/aws/aws-sdk-go-v2/internal/configsources v1.5.20 // indirect
	github.com/aws/aws-sdk-go-v2/internal/endpoints/v2 v2.8.20 // indirect
	github.com/beorn7/perks v1.0.1 // indirect
	github.com/bits-and-blooms/bitset v1.24.4 // indirect
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/go-logr/logr v1.4.4 // indirect
	github.com/go-logr/stdr v1.2.2 // indirect
	github.com/gofrs/flock v0.13.2 // indirect
	github.com/google/uuid v1.6.0 // indirect
	github.com/hashicorp/go-cleanhttp v0.5.2 // indirect
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.3 // indirect
	github.com/jinzhu/inflection v1.0.0 // indirect
	github.com/jinzhu/now v1.1.5 // indirect
	github.com/munnerz/goautoneg v0.0.0-20191010083416-a7dc8b61c822 // indirect
	github.com/prometheus/client_model v0.6.3 // indirect
	github.com/prometheus/common v0.72.0 // indirect
	github.com/prometheus/procfs v0.22.0 // indirect
	github.com/tidwall/gjson v1.14.4 // indirect
	github.com/tidwall/match v1.1.1 // indirect
	github.com/tidwall/pretty v1.2.1 // indirect
	github.com/tidwall/sjson v1.2.5 // indirect
	go.opentelemetry.io/auto/sdk v1.2.2 // indirect
	go.opentelemetry.io/otel v1.48.0 // indirect
	go.opentelemetry.io/otel/log v1.48.0 // indirect
	go.opentelemetry.io/otel/metric v1.48.0 // indirect
	go.opentelemetry.io/otel/trace v1.48.0 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.42.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260817212433-ac3dfec99bb1 // indirect
)

replace github.com/circuitbreaker/circuitbreaker => ../..

replace github.com/circuitbreaker/circuitbreaker/fleet/redisstore => ../../fleet/redisstore

replace github.com/circuitbreaker/circuitbreaker/fleet/filestore => ../../fleet/filestore

replace github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc => ../../adapters/breakergrpc

replace github.com/circuitbreaker/circuitbreaker/adapters/breakerprom => ../../adapters/breakerprom

replace github.com/circuitbreaker/circuitbreaker/adapters/breakerotel => ../../adapters/breakerotel

replace github.com/circuitbreaker/circuitbreaker/adapters/breakerredis => ../../adapters/breakerredis
