// Package config tests package registry with the decoders that the root module does not import.
package config
