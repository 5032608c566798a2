//! Debian's Slurm on a booted system, as one node on loopback.

use super::{Host, until};

const CONFIG: &str = "\
ClusterName=lab
SlurmctldHost=gpuhost(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
GresTypes=gpu
PartitionName=all Nodes=gpuhost Default=YES State=UP
";

impl Host {
    /// Installs Slurm and task-spooler, and starts Slurm with a range of the boards, such as `2-3`.
    pub fn install_slurm(&self, boards: &str, config: &str) {
        self.install_tree("slurm", "/tmp/slurm");
        self.root("DEBIAN_FRONTEND=noninteractive dpkg -i --force-unsafe-io /tmp/slurm/*.deb && rm -r /tmp/slurm");
        let count = self.root(&format!("seq {} | wc -l", boards.replace('-', " ")));
        let node =
            format!("NodeName=gpuhost NodeAddr=127.0.0.1 CPUs=8 RealMemory=1000 Gres=gpu:{count}");
        self.write("/etc/slurm/slurm.conf", &format!("{CONFIG}{node}\n{config}"));
        self.write("/etc/slurm/gres.conf", &format!("Name=gpu File=/dev/nvidia[{boards}]\n"));
        self.write("/etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\nCgroupAutomount=no\n");
        self.make_nodes();
        self.root("for n in {4..7}; do mknod -m 666 /dev/nvidia$n c 195 $n; done");
        // Slurm looks addresses up with AI_ADDRCONFIG, for which 127.0.0.1 alone is no network.
        self.root("ip address add 127.0.0.2/8 dev lo");
        self.root("systemctl restart munge slurmctld slurmd");
        until(|| self.slurm_node(), |state| state == "idle");
    }

    pub fn slurm_node(&self) -> String {
        self.root("sinfo -h -o %T; true")
    }
}
