#!/bin/bash
# Runs a command beside a real Slurm of two nodes, which listen on loopback alone. As root:
#
#   unshare --net --pid --fork --mount-proc --kill-child bash tests/slurm-local.sh COMMAND...
#
# The namespaces keep it off the network, and end every daemon when the command ends.
# Both nodes share this machine's cores, so it shows that things work, not how fast.
set -euo pipefail

home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
chmod 755 "$home"
mkdir "$home/state" "$home/first" "$home/second"
ip link set lo up
ip address add 127.0.0.2/8 dev lo # name lookups need an address besides 127.0.0.1

export SLURM_CONF=$home/slurm.conf
{
    echo ClusterName=test SlurmUser=root "SlurmctldHost=localhost(127.0.0.1)" SlurmctldPort=26817
    echo CommunicationParameters=NoCtldInAddrAny,NoInAddrAny AuthType=auth/munge "AuthInfo=socket=$home/munge"
    echo "StateSaveLocation=$home/state" "SlurmdSpoolDir=$home/%n" "TmpFS=$home/%n"
    echo "SlurmctldPidFile=$home/controller.pid" "SlurmdPidFile=$home/%n.pid" MailProg=/bin/true
    echo ProctrackType=proctrack/linuxproc TaskPlugin=task/affinity
    echo SelectType=select/cons_tres SelectTypeParameters=CR_Core
    echo SchedulerParameters=batch_sched_delay=0,sched_interval=1 ReturnToService=2 KillWait=3
} | tr ' ' '\n' >"$SLURM_CONF"
port=26818
for node in first second; do
    echo "NodeName=$node NodeHostname=localhost NodeAddr=127.0.0.1 Port=$((port++)) CPUs=2 CoresPerSocket=2"
done >>"$SLURM_CONF"
echo "PartitionName=test Nodes=first,second Default=YES State=UP" >>"$SLURM_CONF"

wait_for() {
    for _ in $(seq 300); do
        if "$@" 2>/dev/null; then return; fi
        sleep 0.1
    done
    tail "$home"/*.log >&2
    echo "Slurm did not start" >&2
    exit 1
}
both_idle() { [ "$(sinfo --noheader --states=idle --format=%D)" = 2 ]; }

mungekey --create --keyfile="$home/key"
munged --foreground --key-file="$home/key" --socket="$home/munge" --pid-file="$home/munge.pid" \
    --seed-file="$home/seed" &>"$home/munge.log" &
wait_for test -S "$home/munge"
slurmctld -D &>"$home/controller.log" &
slurmd -D -N first &>"$home/first.log" &
# The second node cannot see SLURM_TEST_HIDDEN, as a node cannot see a login node's own disk.
export SLURM_TEST_HIDDEN=$home/hidden
mkdir "$SLURM_TEST_HIDDEN"
unshare --mount sh -c 'mount -t tmpfs none "$SLURM_TEST_HIDDEN" && exec slurmd -D -N second' &>"$home/second.log" &
wait_for both_idle

export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo
export OMPI_MCA_mpi_yield_when_idle=1 # the nodes share their cores
"$@"
