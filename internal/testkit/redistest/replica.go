package redistest

// AddReplica adds a node to master's Cluster, and returns when it has caught up and all of nodes know it as a replica.
func AddReplica(master *Server, nodes []*Server) *Server {
	t := master.t
	t.Helper()
	var busPort string
	replica := start(t, func() []string {
		busPort = freePort(t)
		return []string{"--cluster-enabled", "yes", "--cluster-port", busPort, "--cluster-announce-ip", host}
	})
	for _, node := range nodes {
		node.Do("CLUSTER", "MEET", host, replica.port, busPort)
	}
	id := master.Do("CLUSTER", "MYID")
	master.Do("CONFIG", "SET", "repl-diskless-sync-delay", "0")
	replica.await("OK", "CLUSTER", "REPLICATE", id)
	replica.await("master_link_status:up", "INFO", "replication")
	replica.await("cluster_state:ok", "CLUSTER", "INFO")
	for _, node := range nodes {
		node.await("slave "+id, "CLUSTER", "NODES")
	}
	return replica
}

// Holding returns the node that has any keys. The test fails if none has.
func Holding(nodes []*Server) *Server {
	for _, node := range nodes {
		if node.Do("DBSIZE") != "0" {
			return node
		}
	}
	nodes[0].t.Fatal("no node has a key")
	return nil
}
