package main

import "testing"

func TestDurationsAreThoseOfASettingsFile(t *testing.T) {
	t.Parallel()
	s := folderSite(t)
	s.expect(0, "24h0m0s", "trip", "db", "1d", "--create", "--store-timeout=5min")
	s.expect(0, "360h0m0s", "trip", "db", " 2 Weeks 1d", "--store-timeout=60000 milliseconds")
}
