# Runs a job on two hosts: this network namespace and a second one, joined by a virtual cable.
# A stand-in for ssh enters the second namespace. Usage: two_hosts.sh FOLDER PYTHON JOB_FILE
set -euo pipefail
folder=$1 python=$2 job=$3

unshare --net --uts sleep 400 &
second=$!
trap 'kill $second' EXIT
while [ "$(readlink /proc/$second/ns/net)" = "$(readlink /proc/$$/ns/net)" ]; do sleep 0.05; done

ip link add link0 type veth peer name link0 netns $second
# Horovod's workers reach each other at whatever their host names resolve to.
plug_in='hostname $0; ip link set lo up; ip address add $0/24 dev link0; ip link set link0 up'
sh -ec "$plug_in" 10.77.0.1
nsenter --target $second --net --uts sh -ec "$plug_in" 10.77.0.2

mkdir "$folder/bin"
cat >"$folder/bin/ssh" <<END
#!/bin/bash
while [ "\$1" != 10.77.0.2 ]; do shift || exit 1; done
shift
while [ "\$1" = -o ]; do shift 2; done
echo "\$*" >>"$folder/ssh.log"
exec nsenter --target $second --net --uts env -i PATH=/usr/bin:/bin sh -c "\$*"
END
chmod +x "$folder/bin/ssh"

PATH=$folder/bin:$PATH "$python" -c '
import pathlib, sys
from flowdrift.training.job import Job
from flowdrift.training.launch import launch
launch(Job.model_validate_json(pathlib.Path(sys.argv[1]).read_bytes()))' "$job"

awk '$1 == "link0:" { print $2 }' /proc/net/dev >"$folder/received"
