# shellcheck shell=bash disable=SC2154 # tools/bench sets $scratch and $tar.
# Sets each container runtime to run `bash -c true` on the benchmark's image. One that does so gets a variable with its
# command, a word a line.

offer() {
        local variable=$1 IFS=$'\n'
        shift
        if "$@" </dev/null &>/dev/null; then
                export "$variable=$*"
        fi
}

install_packages peers
# A host that has Docker has a runc of its own, which Debian's would displace.
command -v runc >/dev/null || install_packages runc

mkdir "$scratch/bundle"
runc spec --bundle "$scratch/bundle"
python3 - "$scratch/bundle/config.json" "$scratch/root" <<'END'
import json, sys
config = json.load(open(sys.argv[1]))
config["root"] = {"path": sys.argv[2], "readonly": True}
config["process"].update(terminal=False, args=["bash", "-c", "true"])
config["mounts"] = [mount for mount in config["mounts"] if mount["type"] != "cgroup"]
json.dump(config, open(sys.argv[1], "w"))
END

container=(run --bundle "$scratch/bundle" "sbx-bench-$$")
crun=(crun --root "$scratch/crun" --cgroup-manager disabled "${container[@]}")
if [[ -d /sys/fs/cgroup/unified ]]; then
        # crun refuses a hybrid host, so it runs in a mount namespace where the v2 tree is covered.
        read -r holder < <(unshare --mount sh -c 'mount -t tmpfs none /sys/fs/cgroup/unified; echo $$; exec sleep infinity')
        daemons+=("$holder")
        crun=(nsenter --mount --target "$holder" "${crun[@]}")
fi
offer BENCH_CRUN "${crun[@]}"
offer BENCH_RUNC runc --root "$scratch/runc" "${container[@]}"
offer BENCH_RUNSC runsc --root "$scratch/runsc" --network none --ignore-cgroups "${container[@]}"
if pgrep -x dockerd >/dev/null && docker import "$tar" "sbx-bench-$$" &>/dev/null; then
        offer BENCH_DOCKER docker run --rm --network none "sbx-bench-$$" bash -c true
fi
