package redistest

import (
	"os"
	"path/filepath"
	"testing"
)

// StartShard starts a Cluster of one master, which serves all slots, and its replica.
func StartShard(t testing.TB) (master, replica *Server) {
	t.Helper()
	var busPort string
	args := func() []string {
		busPort = freePort(t)
		return []string{
			"--cluster-enabled", "yes", "--cluster-port", busPort, "--cluster-announce-ip", host,
			"--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1",
		}
	}
	master = start(t, args)
	master.Do("CLUSTER", "ADDSLOTSRANGE", "0", "16383")
	replica = start(t, args)
	master.Do("CLUSTER", "MEET", host, replica.port, busPort)
	id := master.Do("CLUSTER", "MYID")
	replica.await("OK", "CLUSTER", "REPLICATE", id)
	master.await("cluster_state:ok", "CLUSTER", "INFO")
	// A master lists its replica only once it has heard that the replica has received something.
	master.await("\n"+replica.port+"\n", "CLUSTER", "SLOTS")
	return master, replica
}

// StartIdleSentinel starts a Sentinel that knows no master.
func StartIdleSentinel(t testing.TB) *Server {
	t.Helper()
	config := filepath.Join(t.TempDir(), "sentinel.conf")
	if err := os.WriteFile(config, nil, 0o600); err != nil {
		t.Fatal(err)
	}
	return Start(t, config, "--sentinel")
}
