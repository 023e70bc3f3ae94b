package redistest

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// StartCluster starts a Cluster of three masters, and returns when each knows that all slots are served.
func StartCluster(t testing.TB) []*Server {
	t.Helper()
	const size, slots = 3, 16384
	nodes := make([]*Server, size)
	for i := range nodes {
		var busPort string
		node := start(t, func() []string {
			busPort = freePort(t)
			return []string{"--cluster-enabled", "yes", "--cluster-port", busPort, "--cluster-announce-ip", host}
		})
		node.Do("CLUSTER", "SET-CONFIG-EPOCH", strconv.Itoa(i+1))
		node.Do("CLUSTER", "ADDSLOTSRANGE", strconv.Itoa(slots*i/size), strconv.Itoa(slots*(i+1)/size-1))
		for _, earlier := range nodes[:i] {
			earlier.Do("CLUSTER", "MEET", host, node.port, busPort)
		}
		nodes[i] = node
	}
	for _, node := range nodes {
		node.await("cluster_state:ok", "CLUSTER", "INFO")
	}
	return nodes
}

// MasterName is the name under which the Sentinel of [StartSentinel] knows its master.
const MasterName = "fleet"

// StartSentinel starts a master, its replica and one Sentinel, which promotes the replica if the master is killed.
func StartSentinel(t testing.TB) (sentinel, master, replica *Server) {
	t.Helper()
	master = Start(t, "--repl-diskless-sync-delay", "0")
	replica = Start(t, "--replicaof", host, master.port)
	replica.await("master_link_status:up", "INFO", "replication")

	config := filepath.Join(t.TempDir(), "sentinel.conf")
	text := "sentinel monitor " + MasterName + " " + host + " " + master.port + " 1\n" +
		"sentinel down-after-milliseconds " + MasterName + " 2000\n" +
		"sentinel failover-timeout " + MasterName + " 5000\n"
	if err := os.WriteFile(config, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	sentinel = Start(t, config, "--sentinel")
	sentinel.await("master-link-status\nok", "SENTINEL", "REPLICAS", MasterName)
	return sentinel, master, replica
}
