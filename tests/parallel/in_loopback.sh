#!/bin/sh
# Runs a command in a network namespace that has only loopback, since mpirun listens on every interface that it finds.
set -e
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
# Ranks talk over TCP, as they would between machines.
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo OMPI_MCA_oob_tcp_if_include=lo
exec unshare --map-root-user --net sh -ec 'PATH=$PATH:/sbin ip link set lo up; exec "$@"' sh "$@"
