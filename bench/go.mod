module github.com/circuitbreaker/circuitbreaker/bench

go 1.26.0

require (
	github.com/circuitbreaker/circuitbreaker v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakerotel v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/adapters/breakerprom v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/filestore v0.0.0-00010101000000-000000000000
	github.com/circuitbreaker/circuitbreaker/fleet/redisstore v0.0.0-00010101000000-000000000000
)

require (
	codeberg.org/go-fonts/liberation v0.5.0 // indirect
	codeberg.org/go-latex/latex v0.2.0 // indirect
	codeberg.org/go-pdf/fpdf v0.11.1 // indirect
	git.sr.ht/~sbinet/gg v0.7.0 // indirect
	github.com/ajstarks/svgo v0.0.0-20211024235047-1546f124cd8b // indirect
	github.com/bits-and-blooms/bitset v1.24.4 // indirect
	github.com/eapache/go-resiliency v1.7.0 // indirect
	github.com/failsafe-go/failsafe-go v0.9.8 // indirect
	github.com/go-kratos/aegis v0.2.0 // indirect
	github.com/golang/freetype v0.0.0-20170609003504-e2365dfdc4a0 // indirect
	github.com/influxdata/tdigest v0.0.1 // indirect
	github.com/sony/gobreaker/v2 v2.4.0 // indirect
	golang.org/x/image v0.30.0 // indirect
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.42.0 // indirect
	gonum.org/v1/plot v0.17.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260817212433-ac3dfec99bb1 // indirect
	google.golang.org/grpc v1.85.0 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace github.com/circuitbreaker/circuitbreaker => ..

replace github.com/circuitbreaker/circuitbreaker/fleet/redisstore => ../fleet/redisstore

replace github.com/circuitbreaker/circuitbreaker/fleet/filestore => ../fleet/filestore

replace github.com/circuitbreaker/circuitbreaker/adapters/breakergrpc => ../adapters/breakergrpc

replace github.com/circuitbreaker/circuitbreaker/adapters/breakerprom => ../adapters/breakerprom

replace github.com/circuitbreaker/circuitbreaker/adapters/breakerotel => ../adapters/breakerotel
