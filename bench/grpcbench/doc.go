// Package grpcbench times the gRPC interceptors, over stubs, beside failsafegrpc.
package grpcbench
