# What each test container runs. It says where it is, as it sees that from inside: at its start, and on SIGUSR1.
# On SIGHUP it writes to huge pages.
me=/probe/$NAME
partition=/sys/fs/cgroup/cpuset.cpus.partition

report() {
	{
		grep _allowed_list /proc/self/status
		echo "Pid: $$"
		echo "Own: $BERTH_EXCLUSIVE_CPUS"
		[ ! -e $partition ] || { read -r kind <$partition && echo "Partition: $kind"; }
		read -r mask </proc/irq/default_smp_affinity && echo "Interrupts: $mask"
		[ ! -c /dev/berth ] || echo "Device: yes"
		for address in $RNG $SERIAL; do echo "PCI: $(cd -P "/sys/bus/pci/devices/$address" && pwd)"; done
	} >"$me.new"
	mv "$me.new" "$me.$1"
}

# The pods share the host's processes, so a container's first act can be to look at its neighbour.
[ ! -e /probe/neighbour.c0.first ] ||
	grep Cpus_allowed_list "/proc/$(sed -n 's/^Pid: //p' /probe/neighbour.c0.first)/status" >"$me.neighbour"
echo $$ >>"$me.starts"
trap 'report now' USR1
trap 'hugepages; echo $? >"$me.hugepages"' HUP
trap 'exit 0' USR2
if [ "$1" = stubborn ]; then trap ': >"$me.terminated"' TERM; else trap 'exit 0' TERM; fi
report first
[ "$1" != init ] || exit 0
sleep 1d &
while :; do wait; done
