"""The fleet of docker-compose.yml: who is in it, its set-up step and its feeder."""

from kernelmesh.sim.topology import node_names

NODES = node_names(20)
FEEDER, ADMIN = "feeder", "admin"
GRPC_PORT, METRICS_PORT = 7070, 9464
