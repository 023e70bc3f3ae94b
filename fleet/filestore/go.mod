module github.com/circuitbreaker/circuitbreaker/fleet/filestore

go 1.26.0

require (
	github.com/gofrs/flock v0.13.2
	github.com/circuitbreaker/circuitbreaker v0.0.0-00010101000000-000000000000
)

require golang.org/x/sys v0.49.0 // indirect

replace github.com/circuitbreaker/circuitbreaker => ../..
